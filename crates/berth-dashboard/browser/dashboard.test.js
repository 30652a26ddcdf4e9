// The dashboard in Chromium, served by `berth sandbox`, `berth ui` and the manager.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { after, afterEach, before, test } from "node:test";
import { promisify } from "node:util";

import { KUEUE, batch, job, training } from "./objects.js";
import { BERTH, launch, manager, sandbox, save, start, stopAll, until } from "./stage.js";
import { faults, landmarks, shows, signIn, visit } from "./visitor.js";

const MARKUP = `<img src=x onerror="document.title='run'"><script>document.title='run'</script><b>bold</b>`;

let browser, cluster, page, origin, served;
const { main, card, follow, section } = landmarks(() => page);
const visitor = (url) => visit(browser, url);
const berth = async (...words) => (await promisify(execFile)(BERTH, words)).stdout;

/** `ada` is a batch user of namespace `batch`, and `root` may do anything. */
const may = (user, { namespace, resource }) =>
  user === "root" || (user === "ada" && namespace === "batch" && ["workloads", "localqueues", "events"].includes(resource));

before(async () => {
  [browser, cluster] = await Promise.all([launch(), sandbox()]);
  origin = new URL(await cluster.link()).origin;
  [page, served] = await Promise.all([cluster.link().then(visitor), manager(cluster, may)]);
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(async () => {
  await browser?.close();
  served?.cutOff();
  stopAll();
});

test("the overview has the cohort tree with its loans, and the latest decisions", async () => {
  await shows(card("Quota"), /company .* product .* ads .* search .* research .* speech .* vision/, /level 3 2 0 h100 ?gpu 64 48 16 –/, /level 2 2 0 h100 ?gpu 18 88 – 16/);
  await shows(card("Recent decisions"), /segment started in vision/);
  assert.equal(new URL(page.url()).hash, "", "the token leaves the address bar");
  await follow("research");
  await shows(main(), "Cohort research");
  assert.doesNotMatch(await card("Quota").innerText(), /product/);
});

test("a queue has its line in order with reasons and estimates, its history, its share and its budget", async () => {
  await page.goto(`${origin}/clusterqueues/speech`);
  await shows(card("Waiting line"), /1 foundation .* At the latest in (3h 5\dm|4h) .*Booked .* 2 distill/, "insufficient unused quota");
  await page.getByRole("img", { name: /^Usage of h100/ }).waitFor();
  await shows(main(), /History covers the last .* at most 24 hours/);
  await section("ClusterQueues");
  await follow("vision");
  await shows(card("Fair share"), /vision [1-9]\d* speech 0/);
  await shows(card("Budget of ClusterQueue vision"), "This month, in gpu-hours Budget 20,000");
  await section("LocalQueues");
  await follow("batch");
  await shows(main(), "LocalQueue in batch", /1 migration .* 2 cleanup/);
});

test("a deleted job is found in the history, and the report has its team", async () => {
  await cluster.submit(job("interns", "bygone", 1, { cpu: "1" }));
  await page.goto(`${origin}/history?q=bygone`);
  await shows(card("History"), /bygone Job in interns .* Running/);
  await cluster.api("DELETE", "/apis/batch/v1/namespaces/interns/jobs/bygone?propagationPolicy=Background");
  await shows(card("History"), /bygone Job in interns .* Deleted/);
  await page.goto(`${origin}/history?user=${encodeURIComponent(MARKUP)}`);
  await shows(card("History"), "Nothing matches");
  await page.goto(`${origin}/report`);
  await shows(card("By team"), "vision");
});

test("a submitted job goes from waiting to running, and the page is never loaded again", async () => {
  await page.goto(`${origin}/workloads?namespace=interns`);
  await shows(main(), "There are no Workloads here");
  await page.evaluate(() => (window.isSameDocument = true));
  await cluster.submit(job("interns", "first", 1, { cpu: "2" }));
  await cluster.submit(job("interns", "second", 2, { cpu: "1" }));
  await shows(main(), /second Job in interns Waiting/);
  await follow("second");
  await shows(card("Explanation"), "job/second is waiting", "2 held in ClusterQueue interns by job/first", "If an administrator added 2 cpu");
  await cluster.api("DELETE", "/apis/batch/v1/namespaces/interns/jobs/first?propagationPolicy=Background");
  await shows(page.locator("h1"), "second Running");
  await shows(card("Timeline"), /Created .* Admitted in interns/);
  await shows(card("Events"), "Admitted");
  await page.getByText("YAML").click();
  await shows(page.locator("pre"), "kind: Workload", "clusterQueue: interns");
  assert.ok(await page.evaluate(() => window.isSameDocument));
});

test("the schedule shows a backfilled job ending before the booked one starts", async () => {
  await page.goto(`${origin}/schedule?queue=speech`);
  await shows(main(), /evaluate ?backfilled/, /foundation ?booked/);
  const [filler, booked, later] = await Promise.all([/^backfilled/, /^booked/, /^expected/].map((name) => page.getByRole("img", { name }).boundingBox()));
  assert.ok(filler.x + filler.width < booked.x && booked.x + booked.width <= later.x + 1);
});

test("the map marks the nodes of a job's pods, and opens a block and a rack", async () => {
  const { metadata } = await cluster.workloadOf("vision", "segment");
  await page.goto(`${origin}/workloads/vision/${metadata.name}`);
  await follow("Show its pods");
  await shows(main(), "122 of 192 gpu in use on 24 nodes", "4 pods of the chosen job");
  const marked = await page.locator(".cell.chosen").evaluateAll((cells) => cells.map((cell) => cell.title.split(":")[0]));
  const hosts = async () => {
    const { items } = await cluster.api("GET", "/api/v1/namespaces/vision/pods?labelSelector=job-name%3Dsegment");
    return items.length === 4 && items.every((pod) => pod.spec.nodeName) && items.map((pod) => pod.spec.nodeName).sort();
  };
  assert.deepEqual(marked, await until("its pods", hosts));
  await follow("block-b");
  await shows(main(), "on 12 nodes");
  await follow("rack-4");
  await shows(main(), "on 4 nodes", "gpu-13");
});

test("a what-if admits and preempts as berth plan does, and writes nothing", async () => {
  const stored = async () => (await cluster.api("GET", `/apis/${KUEUE}/clusterqueues/batch`)).spec;
  const spec = await stored();
  const snapshot = save("snapshot.json", {});
  await berth("snapshot", "--kubeconfig", cluster.kubeconfig, snapshot);
  await section("What-if");
  await page.getByLabel("Quota of", { exact: true }).selectOption("ClusterQueue/batch");
  async function attempt(quota) {
    await page.getByLabel("Nominal quota of cpu in general").fill(quota);
    await page.keyboard.press("Enter");
  }
  for (const [quota, expected] of [["12", /Would start 2 .* Would stop 0/], ["6", /Would stop 1 .* for migration, by priority/]]) {
    await attempt(quota);
    await shows(main(), expected);
    const plan = JSON.parse(await berth("plan", "-o", "json", "-f", snapshot, "-f", save("change.json", batch(quota)[0])));
    const named = (title) => card(title).locator("td:first-child a").evaluateAll((links) => links.map((link) => link.title));
    assert.deepEqual([await named("Starts"), await named("Stops")], [plan.outcome.start, plan.outcome.stop].map((list) => list.map((it) => it.workload)));
  }
  await attempt("plenty");
  await shows(page.getByRole("alert"), `nominalQuota of cpu in flavor general: "plenty" is not a quantity`);
  await attempt("-1");
  await shows(page.getByRole("alert"), /ClusterQueue batch: .*nominalQuota/);
  assert.deepEqual(await stored(), spec);
});

test("a victim and its preemptor name each other", async () => {
  await cluster.submit(training("ads", "hotfix", 1, 32, { flavor: "l4", priority: "urgent" }));
  await section("Overview");
  await shows(card("Recent decisions"), "ranker was preempted for hotfix");
  await follow("hotfix");
  await shows(card("It has preempted"), "ranker");
  await card("It has preempted").getByRole("link").click();
  await shows(card("Timeline"), /Admitted .* Preempted for hotfix/);
});

test("lists are searched, filtered and sorted, by keyboard too", async () => {
  const names = () => main().locator("tbody td:first-child .name");
  await section("Workloads");
  await shows(main(), "Every queued job");
  await page.keyboard.press("/");
  await page.keyboard.type("SPEECH");
  await page.waitForURL(/q=SPEECH/);
  await main().getByRole("link", { name: /^Running/ }).press("Enter");
  await main().getByRole("link", { name: "Name", exact: true }).press("Enter");
  await shows(names(), /^diarize evaluate transcribe$/);
  await page.keyboard.press("Enter");
  await shows(names(), /^transcribe evaluate diarize$/);
  await page.goBack();
  await shows(names(), /^diarize evaluate transcribe$/);
  for (const [path, expected] of [
    ["clusterqueues?q=research&sort=waiting&order=desc", /^speech vision$/],
    ["localqueues?q=s&state=active", /^ads interns search speech vision$/],
    ["cohorts", /^company product research$/],
    ["flavors?state=plain", /^general l4$/],
  ]) {
    await page.goto(`${origin}/${path}`);
    await shows(names(), expected);
  }
});

test("what is absent or malformed is named", async () => {
  for (const [path, message] of [
    ["workloads/batch/absent", "There is no Workload batch/absent"],
    ["workloads?offset=-1", "offset: must be a whole number"],
    ["flavors?sort=colour", `sort: this list has no column "colour"`],
    ["workloads?offset=18446744073709551615", "None of"],
    ["no/such/%ff", "There is nothing at this address"],
  ]) {
    await page.goto(`${origin}/${path}`);
    await shows(main(), message);
  }
});

test("markup in a condition's message stays text", async () => {
  const { name } = (await cluster.submit(job("interns", "odd", 1, { cpu: "1" }))).metadata;
  const condition = { type: "Finished", status: "True", reason: "Failed", message: MARKUP, lastTransitionTime: `${new Date().toISOString().slice(0, 19)}Z` };
  const check = { name: "scan", state: "Rejected", message: MARKUP, lastTransitionTime: condition.lastTransitionTime };
  const patch = { apiVersion: KUEUE, kind: "Workload", metadata: { name }, status: { conditions: [condition], admissionChecks: [check] } };
  const headers = { "content-type": "application/apply-patch+yaml" };
  await cluster.api("PATCH", `/apis/${KUEUE}/namespaces/interns/workloads/${name}/status?fieldManager=test&force=true`, patch, headers);
  const response = await page.goto(`${origin}/workloads/interns/${name}`);
  for (const title of ["Conditions", "Admission checks", "Timeline", "Explanation"]) await shows(card(title), MARKUP);
  await shows(page.locator("h1"), `odd Failed ${MARKUP}`);
  assert.equal(await main().locator("img, script, b").count(), 0);
  assert.equal(await page.title(), `${name} · Berth`);
  assert.match(response.headers()["content-security-policy"], /^default-src 'none'; script-src 'self'; style-src 'self';/);
});

test("the theme follows the system until one is chosen", async () => {
  const isDark = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await page.getByLabel("Theme").selectOption("light");
  assert.equal(await isDark(), false);
});

test("berth ui lets one browser in by each link, checks Host and Origin, and is missed when it goes", async () => {
  const ui = start("ui", "--kubeconfig", cluster.kubeconfig);
  const link = await ui.link();
  const owner = await visitor(link);
  await shows(card("Quota", owner), "company");
  const latecomer = await visitor(link);
  await shows(main(latecomer), "This link has been used already");
  await latecomer.goto(await ui.link(1));
  await shows(card("Quota", latecomer), "company");

  const authorization = `Bearer ${await owner.evaluate(() => localStorage.getItem("berth-credential"))}`;
  const status = async (headers, method = "GET") =>
    (await once(http.request(new URL("/api/overview", link), { method, headers }).end(), "response"))[0].resume().statusCode;
  const attempts = [{ authorization }, {}, { authorization, host: "example.com" }, { authorization, origin: "http://example.com" }];
  assert.deepEqual(await Promise.all([...attempts.map((it) => status(it)), status({ authorization }, "DELETE")]), [200, 401, 403, 403, 405]);

  ui.child.kill();
  await shows(owner.getByRole("alert"), "The connection is lost");
  await shows(card("Quota", owner), "company");
  await Promise.all([owner, latecomer].map((tab) => tab.context().close()));
});

test("the manager keeps a restricted user out of other namespaces", async () => {
  const ada = await visitor(served.origin);
  await signIn(ada, "guess");
  await shows(ada.getByRole("alert"), "The cluster does not know this token");
  await signIn(ada, "ada-token");
  await shows(main(ada), "Workloads are those of namespace batch", "report started");
  assert.doesNotMatch(await ada.content(), /vision|speech|segment/);
  await section("Workloads", ada);
  await follow("cleanup", ada);
  await shows(card("Explanation", ada), "job/cleanup is waiting", "by job/report");
  await shows(card("Events", ada), "WaitingForQuota");

  const { name } = (await cluster.workloadOf("vision", "segment")).metadata;
  await ada.goto(`${served.origin}/workloads/vision/${name}`);
  await shows(main(ada), "Not allowed", "You may not list workloads in namespace vision");
  const ask = async (user, view) => (await ada.request.get(`${served.origin}/api/${view}`, { headers: { authorization: `Bearer ${user}-token` } })).status();
  const foreign = ["overview", "workloads", "workload", "explanation", "yaml", "events", "localqueues"].map((view) => `${view}?namespace=vision&name=${name}`);
  const wide = ["clusterqueues", "clusterqueue", "cohorts", "flavors", "schedule", "topology", "what-if"].map((view) => `${view}?namespace=batch&name=batch`);
  for (const view of [...foreign, ...wide, "overview", "workloads", "localqueue?namespace=vision&name=vision"]) {
    // The administrator asks first, so that an answer lies ready.
    assert.deepEqual([view, await ask("root", view), await ask("ada", view)], [view, 200, 403]);
  }

  await ada.goto(`${served.origin}/workloads?namespace=batch`);
  await ada.getByRole("button", { name: "Sign out" }).click();
  await signIn(ada, "root-token");
  await shows(card("Quota", ada), "company");
  assert.equal(new URL(ada.url()).search, "", "the next visitor does not inherit the filter");

  served.cutOff();
  await shows(ada.getByRole("alert"), /API server/);
});
