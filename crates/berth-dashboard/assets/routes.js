// Which page each path shows.

import { capacity } from "./pages/capacity.js";
import { clusterQueues, cohorts, flavors, localQueues, workloads } from "./pages/lists.js";
import { overview } from "./pages/overview.js";
import { pastJobs, report } from "./pages/past.js";
import { clusterQueue, localQueue } from "./pages/queue.js";
import { schedule } from "./pages/schedule.js";
import { topology } from "./pages/topology.js";
import { whatIf } from "./pages/what-if.js";
import { workload } from "./pages/workload.js";

/** @type {Record<string, Page>} */
const PAGES = {
  "": overview,
  workloads,
  "workloads/*/*": workload,
  capacity,
  schedule,
  topology,
  "what-if": whatIf,
  history: pastJobs,
  report,
  clusterqueues: clusterQueues,
  "clusterqueues/*": clusterQueue,
  localqueues: localQueues,
  "localqueues/*/*": localQueue,
  cohorts,
  flavors,
};

/** @param {string} pathname @returns {{page?: Page, parts: string[]}} */
export function route(pathname) {
  const [root = "", ...parts] = pathname.split("/").filter(Boolean);
  const pattern = root + "/*".repeat(parts.length);
  try {
    return { page: Object.hasOwn(PAGES, pattern) ? PAGES[pattern] : undefined, parts: parts.map(decodeURIComponent) };
  } catch {
    return { parts: [] };
  }
}
