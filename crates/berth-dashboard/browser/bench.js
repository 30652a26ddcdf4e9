// `berth ui` on a large, changing cluster that a mock API server describes. See docs/dashboard.md.

import { readFileSync } from "node:fs";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { GPU, KUEUE, LEVELS, company, groups, node, own, team } from "./objects.js";
import { launch, listen, save, start, stopAll, until } from "./stage.js";

const [WORKLOADS, NODES, QUEUES, TABS, CHANGES_PER_SECOND, SECONDS] = [50_000, 10_000, 50, 20, 20, 20];
const began = `${new Date(Date.now() - 600_000).toISOString().slice(0, 19)}Z`;
const range = (length, make) => Array.from({ length }, (_, place) => make(place));
let version = 0;

function stored(object) {
  const { namespace, name } = object.metadata;
  return { ...object, metadata: { ...object.metadata, uid: `${namespace}/${name}`, creationTimestamp: began, resourceVersion: String(++version) } };
}

/** The first ones fill a node each, and the rest wait. */
function workload(place, priority = 0) {
  const [queue, limits] = [`team-${place % QUEUES}`, { [GPU]: "8" }];
  const podSets = [{ name: "main", count: place < NODES ? 1 : 1 + (place % 7), template: { spec: { containers: [{ name: "main", resources: { limits } }] } } }];
  const slices = [{ domainCount: 1, valuesPerLevel: [{ universal: `node-${place}` }], podCounts: { universal: 1 } }];
  const assignment = { name: "main", count: 1, flavors: { [GPU]: "h100" }, resourceUsage: limits, topologyAssignment: { levels: [LEVELS[2]], slices } };
  const conditions = ["QuotaReserved", "Admitted"].map((type) => ({ type, status: "True", reason: type, message: "", lastTransitionTime: began }));
  const status = place < NODES ? { conditions, admission: { clusterQueue: queue, podSetAssignments: [assignment] } } : {};
  const spec = { queueName: queue, priority, podSets, maximumExecutionTimeSeconds: 3600 * (1 + (place % 3)) };
  return stored(own("Workload", `job-${place}`, { spec, status }, { namespace: queue }));
}

const resourceGroups = groups(GPU, { h100: { nominalQuota: (8 * NODES) / QUEUES } });
const teams = range(QUEUES, (place) => team(`team-${place}`, { cohortName: `lab-${place % 5}`, resourceGroups }));
const collections = {
  topologies: [stored(company[1])],
  resourceflavors: [stored(company[2])],
  clusterqueues: teams.map(([queue]) => stored(queue)),
  localqueues: teams.map(([, queue]) => stored(queue)),
  namespaces: range(QUEUES, (place) => stored({ metadata: { name: `team-${place}` } })),
  nodes: range(NODES, (place) =>
    stored(node(`node-${place}`, { gpu: "h100", [LEVELS[0]]: `block-${Math.floor(place / 400)}`, [LEVELS[1]]: `rack-${Math.floor(place / 20)}` }, 8))),
  workloads: range(WORKLOADS, workload),
};

let watcher;
const { kubeconfig } = await listen(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://mock");
  if (searchParams.has("watch")) {
    response.flushHeaders();
    if (pathname === `/apis/${KUEUE}/workloads`) watcher = response;
  } else {
    const items = searchParams.has("labelSelector") ? [] : (collections[pathname.split("/").pop()] ?? []);
    response.end(JSON.stringify({ metadata: { resourceVersion: String(version) }, items }));
  }
});

const ui = start("ui", "--kubeconfig", kubeconfig, "--config", save("configuration.json", { ...company[0], fairSharing: undefined }));
const link = new URL(await ui.link());
const call = (path, token, method) => fetch(`${link.origin}/api/${path}`, { method, headers: { authorization: `Bearer ${token}` } });
const { token } = await (await call("session", link.hash.split("=")[1], "POST")).json();
const fromProc = (file) => readFileSync(`/proc/${ui.child.pid}/${file}`, "utf8");
const cpuSeconds = () => fromProc("stat").split(" ").slice(13, 15).reduce((sum, ticks) => sum + ticks / 100, 0);
const memory = () => `${Math.round(fromProc("status").match(/VmRSS:\s+(\d+)/)[1] / 1024)} MiB`;
await until("the first list", async () => (await call("session", token)).ok, 600_000);
console.log(`Loaded ${WORKLOADS} workloads and ${NODES} nodes in ${cpuSeconds().toFixed(1)} s of CPU, and ${memory()}`);

async function ask(view, since = "") {
  const from = performance.now();
  const response = await call(`${view}&since=${since}`, token);
  const text = await response.text();
  if (!response.ok) throw new Error(`${view}: ${text}`);
  return { milliseconds: Math.round(performance.now() - from), bytes: text.length, tag: JSON.parse(text).tag };
}
const last = `namespace=team-${(WORKLOADS - 1) % QUEUES}&name=job-${WORKLOADS - 1}`;
const views = ["overview?", "workloads?", "workloads?q=job-4&sort=priority", "topology?", "topology?in=block-1", "clusterqueue?name=team-0",
  "schedule?queue=team-0", `what-if?of=ClusterQueue/team-0&set=h100|${GPU}|3200||`, `workload?${last}`, `explanation?${last}`];
const first = {};
for (const view of views) {
  const { milliseconds, bytes } = await ask(view);
  first[view] = { milliseconds, bytes };
  // The rest that the dashboard takes after work is not part of the next figure.
  await sleep(3 * milliseconds);
}
console.table(first);

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
await page.goto((await ui.link(1)).replace("/#", "/topology#"));
await page.locator(".cell").first().waitFor();
const redrawn = await page.evaluate(async () => {
  const from = performance.now();
  document.querySelector("[name=theme]").dispatchEvent(new Event("change", { bubbles: true }));
  return performance.now() - from;
});
console.log(`The map has ${await page.locator(".cell").count()} squares, and is drawn again in ${Math.round(redrawn)} ms`);
await browser.close();

const stalled = net.connect(Number(link.port), link.hostname).pause();
stalled.write(`GET /api/topology HTTP/1.1\r\nHost: ${link.host}\r\nAuthorization: Bearer ${token}\r\n\r\n`.repeat(1000));
const churn = setInterval(() => watcher.write(`${JSON.stringify({ type: "MODIFIED", object: workload(NODES + (version % 1000), version % 5) })}\n`), 1000 / CHANGES_PER_SECOND);
const [cpuBefore, from, polls] = [cpuSeconds(), Date.now(), []];
await Promise.all(range(TABS, async (tab) => {
  for (let known; Date.now() < from + SECONDS * 1000; await sleep(1000)) {
    const reply = await ask(views[tab % views.length], known);
    if (known) polls.push(reply);
    known = reply.tag;
  }
}));
const cores = (cpuSeconds() - cpuBefore) / ((Date.now() - from) / 1000);
const median = (field) => polls.map((poll) => poll[field]).sort((left, right) => left - right)[Math.floor(polls.length / 2)];
console.log(`${TABS} tabs and a stalled reader, at ${CHANGES_PER_SECOND} changes a second: ${cores.toFixed(2)} cores and ${memory()}`);
console.log(`The median of their ${polls.length} later polls: ${median("milliseconds")} ms and ${median("bytes")} bytes`);
clearInterval(churn);
stalled.destroy();
stopAll();
process.exit();
