// The processes that tests and benchmarks run against, all on loopback.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

import { KUEUE, company, waves } from "./objects.js";

export const PATIENCE = Number(process.env.PATIENCE ?? 60) * 1000;
export const BERTH = process.env.BERTH ?? fileURLToPath(new URL("../../../target/debug/berth", import.meta.url));

const folder = mkdtempSync(join(tmpdir(), "berth-dashboard-"));
const children = [];
process.on("exit", () => {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true });
});

export function save(name, value) {
  writeFileSync(join(folder, name), JSON.stringify(value));
  return join(folder, name);
}

/** The first value of `attempt` that is not empty. */
export async function until(what, attempt, patience = PATIENCE) {
  for (const deadline = Date.now() + patience; Date.now() < deadline; await sleep(100)) {
    const value = await attempt();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export function start(...words) {
  const child = spawn(BERTH, words, { stdio: ["ignore", "pipe", "pipe"] });
  let output = "";
  [child.stdout, child.stderr].forEach((stream) => stream.on("data", (text) => (output += text)));
  children.push(child);
  const printed = (pattern, place = 0) =>
    until(pattern, () => {
      if (child.exitCode !== null) throw new Error(`berth ${words[0]} has ended: ${output}`);
      return [...output.matchAll(pattern)][place]?.[1];
    });
  return { child, printed, link: (place) => printed(/^Dashboard.*: (\S+)\n/gm, place) };
}

export const stopAll = () => children.forEach((child) => child.kill("SIGKILL"));

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"], timeout: PATIENCE });
}

/** `berth sandbox` with those objects, once the jobs are decided. */
export async function sandbox(objects = company, jobs = waves) {
  const kubeconfig = join(folder, "kubeconfig");
  const berth = start("sandbox", "-f", save("company.json", { apiVersion: "v1", kind: "List", items: objects }), "--kubeconfig", kubeconfig);
  await berth.link();
  const config = await until("the kubeconfig", () => existsSync(kubeconfig) && readFileSync(kubeconfig, "utf8"));
  const [server, authority, token] = [/server: (\S+)/, /authority-data: (\S+)/, /token: "(.+)"/].map((pattern) => config.match(pattern)[1]);
  const ca = Buffer.from(authority, "base64");

  async function send(method, path, body, headers = { "content-type": "application/json" }) {
    const request = https.request(server + path, { method, ca, headers: { ...headers, authorization: `Bearer ${token}` } });
    return (await once(request.end(body && JSON.stringify(body)), "response"))[0];
  }
  async function api(...request) {
    const response = await send(...request);
    const body = await json(response);
    if (response.statusCode >= 300) throw new Error(body.message);
    return body;
  }
  const patch = (path, fields) => api("PATCH", path, fields, { "content-type": "application/merge-patch+json" });
  /** Its Workload, once that has a verdict. */
  const workloadOf = (namespace, name) =>
    until(`a verdict on ${name}`, async () => {
      const { items } = await api("GET", `/apis/${KUEUE}/namespaces/${namespace}/workloads`);
      return items.find((it) => it.metadata.ownerReferences[0].name === name && it.status?.conditions?.length);
    });
  async function submit(job) {
    await api("POST", `/apis/batch/v1/namespaces/${job.metadata.namespace}/jobs`, job);
    return workloadOf(job.metadata.namespace, job.metadata.name);
  }
  for (const wave of jobs) {
    await Promise.all(wave.map(submit));
    // Ages have whole seconds.
    await sleep(1000);
  }
  return { ...berth, kubeconfig, send, api, patch, submit, workloadOf };
}

/** Serves `handle`, and returns a kubeconfig that leads there. */
export async function listen(handle) {
  const server = http.createServer((request, response) => handle(request, response).catch(() => response.destroy()));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const clusters = [{ name: "mock", cluster: { server: `http://127.0.0.1:${server.address().port}` } }];
  const contexts = [{ name: "mock", context: { cluster: "mock" } }];
  const kubeconfig = save(`kubeconfig-${server.address().port}`, { apiVersion: "v1", kind: "Config", "current-context": "mock", clusters, contexts });
  return { kubeconfig, close: () => server.close().closeAllConnections() };
}

/**
 * A second manager, which serves the dashboard. The sandbox has no reviews, so a stand-in before it answers them:
 * the token `NAME-token` is NAME's, and `may` decides. As under Kueue's role, events can be watched but not listed.
 */
export async function manager(cluster, may) {
  const front = await listen(async (request, response) => {
    const { method, url, headers } = request;
    if (url.includes("reviews")) {
      const { token, user, resourceAttributes } = (await json(request)).spec;
      const status = token ? { authenticated: token.endsWith("-token"), user: { username: token.split("-")[0] } } : { allowed: may(user, resourceAttributes) };
      response.end(JSON.stringify({ status }));
    } else if (method !== "GET" || url.includes("/secrets") || (url.includes("/events?") && !url.includes("watch"))) {
      response.writeHead(403).end("{}");
    } else {
      const reply = await cluster.send(method, url, undefined, { accept: headers.accept ?? "application/json" });
      response.writeHead(reply.statusCode).flushHeaders();
      reply.on("error", () => response.destroy()).pipe(response.on("close", () => reply.destroy()));
    }
  });
  const spare = http.createServer();
  await once(spare.listen(0, "127.0.0.1"), "listening");
  const webhook = { host: "127.0.0.1", port: spare.address().port };
  await once(spare.close(), "close");
  const off = { health: { healthProbeBindAddress: "0" }, metrics: { bindAddress: "0" }, featureGates: { VisibilityOnDemand: false } };
  const configuration = save("configuration.json", { ...company[0], ...off, webhook });
  const berth = start("--config", configuration, "--kubeconfig", front.kubeconfig, "--dashboard-bind-address=127.0.0.1:0");
  return { origin: `https://${await berth.printed(/serving the dashboard.*?(127\.0\.0\.1:\d+)/g)}`, cutOff: front.close };
}
