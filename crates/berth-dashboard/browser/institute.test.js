// What the pages say of unusual states and of the past, and how they look with long names.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { after, afterEach, before, test } from "node:test";
import { promisify } from "node:util";

import { A100, AUDITED, FORMER, PARENT, PRESENT, SPEECH, VISION, institute, small, vision } from "./institute.js";
import { GPU, KUEUE, LEVELS, groups, job, node, own, team } from "./objects.js";
import { BERTH, launch, sandbox, start, stopAll, until } from "./stage.js";
import { faults, landmarks, shows, visit } from "./visitor.js";

const [VICTIM, URGENT] = ["semantic-segmentation-finetune-2026", "panoptic-segmentation-release-candidate"];

let browser, cluster, page, origin;
const { main, card, follow, section } = landmarks(() => page);
const open = (path) => page.goto(`${origin}/${path}`);
const pathOf = ({ metadata }) => `workloads/${metadata.namespace}/${metadata.name}`;
const remove = (name) => cluster.api("DELETE", `/apis/batch/v1/namespaces/small/jobs/${name}?propagationPolicy=Background`);
const names = () => main().locator("tbody td:first-child .name");

/** The condition of the job's Workload, once it is true. */
const affirmed = (namespace, name, type) =>
  until(`${type} of ${name}`, async () => (await cluster.workloadOf(namespace, name)).status.conditions.find((it) => it.type === type && it.status === "True"));

before(async () => {
  [browser, cluster] = await Promise.all([launch(), sandbox(institute, [])]);
  origin = new URL(await cluster.link()).origin;
  const active = { type: "Active", status: "True", reason: "Active", message: "", lastTransitionTime: "2026-01-01T00:00:00Z" };
  await cluster.patch(`/apis/${KUEUE}/admissionchecks/security-scan/status`, { status: { conditions: [active] } });
  await Promise.all([vision(VICTIM), job(AUDITED, "audit", 1, { cpu: "1" })].map(cluster.submit));
  await Promise.all([affirmed(VISION, VICTIM, "Admitted"), affirmed(AUDITED, "audit", "QuotaReserved")]);
  await cluster.submit(vision(URGENT, { priority: "urgent" }));
  page = await visit(browser, await cluster.link());
  await shows(main(), "Quota");
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(async () => {
  await browser?.close();
  stopAll();
});

test("a job under notice counts as running, until a time in UTC, and one in checks does not", async () => {
  const { message } = await affirmed(VISION, VICTIM, "berth/Notice");
  const notice = new RegExp(`Under notice until (\\w+ \\d+ )?${message.slice(11, 19)}`);
  await shows(main(), "Running 1 1 of them under notice, 1 more in checks", /regulated-workloads ?, ClusterQueue at level 1 0 \+1 in checks/);
  await section("Workloads");
  await shows(main(), notice, /audit Job in \S+ Reserved .* waits for check security-scan/);
  await main().getByRole("link", { name: /^Running ?1$/ }).click();
  await shows(names(), new RegExp(`^${VICTIM}$`));
  await follow(VICTIM);
  await shows(page.locator("h1"), notice);
  for (const [path, expected] of [
    [`clusterqueues/${AUDITED}`, "Running 0 1 more in checks"],
    [`localqueues/${AUDITED}/${AUDITED}`, "Running 0 1 more in checks"],
    ["localqueues?q=regulated", "Active 0 +1 in checks"],
    [`schedule?queue=${AUDITED}`, /0 running, 1 in checks, 0 waiting .* Has quota, and waits for check security-scan/],
  ]) {
    await open(path);
    await shows(main(), expected);
  }
  assert.equal(await page.locator(".bar").count(), 0);
});

test("with long names, nothing is cut or off screen at 1280 px, and the tiles are of the flavors in use", async () => {
  const victim = pathOf(await cluster.workloadOf(VISION, VICTIM));
  for (const [name, path, ready] of [
    ["overview", "", new RegExp(`Waiting 1 workloads ${A100} · gpu 67%.* general-purpose-x86 · cpu .* Quota`)],
    ["workloads", "workloads", URGENT],
    ["workload", victim, /Timeline .* Preempted/],
    ["queue", `clusterqueues/${VISION}`, new RegExp(`${URGENT} .* Backlog`)],
    ["schedule", `schedule?queue=${VISION}`, URGENT],
    ["map", "topology", "rack-10"],
  ]) {
    await open(path);
    await shows(main(), ready);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
    const cut = await page.locator("html, .card, .scroll, .band span, .gantt li > :first-child, td small").evaluateAll((all) =>
      all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent));
    assert.deepEqual([name, cut], [name, []]);
  }
});

test("budgets agree with berth usage, on every page that they apply to, and stay with the cohort of their time", async () => {
  const words = ["usage", "--kubeconfig", cluster.kubeconfig, "--period", "day", "-c", SPEECH];
  assert.match((await promisify(execFile)(BERTH, words)).stdout, /112\.25/);
  await open(`localqueues/${SPEECH}/${SPEECH}`);
  await shows(card(`Budget of ClusterQueue ${SPEECH}`), "Budget 100 Spent 112.25 Over 12.25");
  await shows(card(`Budget of Cohort ${PRESENT}`), "Budget 200 Spent 0 Left 200");
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/budgets.png`, fullPage: true });
  await open(`?cohort=${FORMER}`);
  await shows(card(`Budget of Cohort ${FORMER}`), "Budget 300 Spent 112.25 Left 187.75");
  await shows(card(`Budget of Cohort ${PARENT}`), "Budget 5,000 Spent 11");
});

test("the map has racks in natural order, no room on cordoned and tainted nodes, and tells of pods that have ended", async () => {
  const workload = await cluster.workloadOf(VISION, VICTIM);
  await open(`topology?workload=${VISION}/${workload.metadata.name}`);
  await shows(main(), "16 of 40 gpu in use on 5 nodes, 8 free", /rack-2 .* rack-9 .* rack-10/);
  assert.deepEqual(await page.locator(".cell.down").evaluateAll((cells) => cells.map((cell) => cell.title.split(":")[0])), ["gpu-4", "gpu-5"]);
  const pod = await until("a running pod", async () => (await cluster.api("GET", `/api/v1/namespaces/${VISION}/pods`)).items.find((it) => it.status.phase === "Running"));
  await cluster.patch(`/api/v1/namespaces/${VISION}/pods/${pod.metadata.name}/status`, { status: { phase: "Succeeded" } });
  await shows(main(), "2 pods of the chosen job, of which 1 ended", "8 gpu are in use by pods that have ended", "8 free");
});

test("a stopped and an orphaned LocalQueue show their waiting jobs", async () => {
  for (const [queue, reason] of [["stopped", "LocalQueue stopped is inactive"], ["orphaned", "ClusterQueue absent doesn't exist"]]) {
    await cluster.submit(small(`in-${queue}`, { queue }));
    await open(`localqueues/small/${queue}`);
    await shows(main(), "Waiting 1 workloads");
    await shows(card("Waiting line"), `in-${queue}`, reason);
  }
  await open("");
  await shows(card("Quota"), /small ?, ClusterQueue at level 1 0 1 /);
  await open("what-if?of=ClusterQueue/small&set=general-purpose-x86|cpu|1||");
  await shows(main(), "against 3 workloads now");
});

test("a failed job is shown as failed, and its page links on when it is submitted again", async () => {
  const first = await cluster.submit(small("crash", { annotations: { "berth/sandbox-runtime": "1s", "berth/sandbox-exit-code": "1" } }));
  await affirmed("small", "crash", "Finished");
  await open(pathOf(first));
  await shows(page.locator("h1"), "crash Failed");
  await shows(card("Timeline"), /Admitted .* Failed/);
  await remove("crash");
  await shows(main(), "It may have been deleted", "See the Workloads of small");
  const second = await cluster.submit(small("crash", { queue: "stopped" }));
  await shows(main(), "Job crash was submitted again");
  await follow("Go to its new Workload");
  await shows(main(), "crash Waiting", second.metadata.name);
});

test("a dashboard that starts late shows the last run and its preemption, and a gap before", async () => {
  const victim = await cluster.submit(small("train"));
  for (const name of ["hotfix-a", "hotfix-b"]) {
    const { lastTransitionTime } = await affirmed("small", "train", "Admitted");
    await until("a run of some length", () => Date.now() >= Date.parse(lastTransitionTime) + 1000);
    await cluster.submit(small(name, { priority: "urgent", annotations: { "berth/sandbox-runtime": "1s" } }));
    await affirmed("small", name, "Finished");
  }
  await affirmed("small", "train", "Admitted");
  await open(pathOf(victim));
  await shows(card("Timeline"), /Admitted .* Preempted for hotfix-a.* Admitted .* Preempted for hotfix-b.* Admitted/);
  assert.doesNotMatch(await card("Timeline").innerText(), /Not known/);

  const ui = start("ui", "--kubeconfig", cluster.kubeconfig);
  const late = await visit(browser, (await ui.link()).replace("/#", `/${pathOf(victim)}#`));
  await shows(card("Timeline", late), /Created .* Not known .* counts 1 more eviction. Admitted .* Preempted for hotfix-b by .* Admitted/);
  await card("Timeline", late).locator(".band .running").first().waitFor();
  if (process.env.SCREENSHOTS) await late.screenshot({ path: `${process.env.SCREENSHOTS}/late.png` });
  await late.getByRole("link", { name: "Overview" }).click();
  await shows(card("Recent decisions", late), /train was preempted for hotfix-b at least /);
  await late.context().close();
  ui.child.kill();
});

test("search takes a kind, a namespace or a pod, and puts an exact match first", async () => {
  await cluster.submit(small("train-large", { queue: "stopped" }));
  const pods = async () => (await cluster.api("GET", `/api/v1/namespaces/${VISION}/pods`)).items[0];
  for (const [search, expected] of [
    ["train&sort=name&order=desc", /^train train-large$/],
    ["Job/train", /^train train-large$/],
    ["jobs/train", /^train train-large$/],
    ["train-large-kjtpl", /^train-large train$/],
    ["small/train-large", /^train-large$/],
    [(await until("a pod", pods)).metadata.name, new RegExp(`^${VICTIM}$`)],
  ]) {
    await open(`workloads?q=${search}`);
    await shows(names(), expected);
  }
});

test("a namespace filter that a link has set is named on other pages, and can be lifted", async () => {
  await open("localqueues/small/stopped");
  await main().getByRole("link", { name: /^Waiting/ }).click();
  await section("ClusterQueues");
  await follow(VISION);
  await shows(page.getByRole("note"), "Only namespace small is shown");
  await shows(card("Waiting line"), "Nothing of namespace small is waiting");
  await follow("Show all namespaces");
  await shows(card("Waiting line"), URGENT);
});

test("the schedule and the what-if keep the queue that they first showed", async () => {
  for (const [path, parameter] of [["schedule", "queue"], ["what-if", "of"]]) {
    await open(path);
    const shown = await page.locator(`select[name=${parameter}]`).inputValue();
    await page.waitForURL((url) => url.searchParams.get(parameter) === shown);
  }
});

test("after Back, the what-if form agrees with its answer", async () => {
  await cluster.submit(small("next"));
  await open("what-if?of=ClusterQueue/small");
  const field = page.getByLabel("Nominal quota of cpu");
  for (const [quota, expected] of [["2", /Starts .* next .* Stops/], ["1", /Would wait \d(?!.*next)/]]) {
    await field.fill(quota);
    await field.press("Enter");
    await shows(main(), expected);
  }
  await page.goBack();
  await shows(card("Starts"), "next");
  assert.equal(await field.inputValue(), "2");
});

test("a what-if names a stop that is no preemption, and says when it has not come to rest", async () => {
  // A manager at work leaves no such stop to predict, so a real answer is amended, and given to every poll.
  const query = "what-if?of=ClusterQueue/small&set=general-purpose-x86|cpu|2||";
  const authorization = `Bearer ${await page.evaluate(() => localStorage.getItem("berth-credential"))}`;
  const json = await (await page.request.get(`${origin}/api/${query}`, { headers: { authorization } })).json();
  const { outcome } = json.whole;
  Object.assign(outcome, { unsettled: true, protectedUntil: "2026-01-01T10:00:00Z", preempted: 1, preempt: [{ ...outcome.admit[0], by: null, reason: "ClusterQueueStopped" }] });
  await page.route(/api\/what-if/, (route) => route.fulfill({ json }));
  await open(query);
  await shows(card("Stops"), "Evicted: its ClusterQueue is drained");
  await shows(page.getByRole("alert"), "had not come to rest", "A minimum runtime ends at Jan 1 10:00:00");
  await page.unrouteAll({ behavior: "wait" });
});

test("the usage chart has the quota of each time", async () => {
  await open("clusterqueues/small");
  const heights = async () => new Set((await card("Usage").locator("path.dashed").getAttribute("d")).match(/(?<=[ V])[\d.]+/g)).size;
  assert.equal(await heights(), 1);
  await cluster.patch(`/apis/${KUEUE}/clusterqueues/small`, { spec: { resourceGroups: groups("cpu", { "general-purpose-x86": { nominalQuota: 2 } }) } });
  await until("a step in the quota", async () => (await heights()) === 2);
});

test("Back returns to the same place in a list", async () => {
  await page.setViewportSize({ width: 1280, height: 300 });
  await open("workloads");
  await names().last().scrollIntoViewIfNeeded();
  await page.evaluate(() => addEventListener("click", () => (window.place = scrollY), { capture: true }));
  await names().last().click();
  await shows(card("Timeline"), "Created");
  assert.ok(await page.evaluate(() => window.place > 0 && scrollY === 0));
  await page.goBack();
  await until("its place", () => page.evaluate(() => document.querySelector("h1").textContent === "Workloads" && scrollY === window.place));
});

test("the map lists a job that was moved off a node in maintenance", async () => {
  const addNode = (name) => cluster.api("POST", "/api/v1/nodes", node(name, { gpu: "spare", [LEVELS[0]]: "spare", [LEVELS[1]]: "spare" }, 8));
  const [queue, localQueue] = team("repairs", { resourceGroups: groups(GPU, { spare: { nominalQuota: 8 } }) });
  await addNode("spare-1");
  await cluster.api("POST", "/api/v1/namespaces", { apiVersion: "v1", kind: "Namespace", metadata: { name: "repairs" } });
  await cluster.api("POST", `/apis/${KUEUE}/resourceflavors`, own("ResourceFlavor", "spare", { spec: { nodeLabels: { gpu: "spare" }, topologyName: "datacenter" } }));
  await cluster.api("POST", `/apis/${KUEUE}/clusterqueues`, queue);
  await cluster.api("POST", `/apis/${KUEUE}/namespaces/repairs/localqueues`, localQueue);
  await cluster.submit(job("repairs", "finetune", 1, { [GPU]: "8" }));
  await affirmed("repairs", "finetune", "Admitted");
  await addNode("spare-2");
  await cluster.patch("/api/v1/nodes/spare-1", { metadata: { annotations: { "berth/maintenance": "from: 2026-01-01T00:00:00Z" } } });
  await open("topology?flavor=spare");
  await shows(card("Moves"), /finetune.* Moved at .* Maintenance/);
  await shows(main(), "8 of 16 gpu in use on 2 nodes, 0 free");
});
