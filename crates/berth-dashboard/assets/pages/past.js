// Past jobs, and the report for a period.

import { h } from "../dom.js";
import { brief, clock, exactAmount, number, percent, span } from "../format.js";
import { amended, capital, card, choice, empty, figure, heading, link, pill, table, warning } from "../parts.js";

const STATES = ["finished", "failed", "timedOut", "deleted", "running", "waiting", "deactivated", "unknown"];
const FILTERS = { q: "", user: "", queue: "", state: "", after: "" };
const OFF = h("section.card", {}, empty("No history is kept", "Start the manager or ", h("code", {}, "berth ui"), " with ", h("code", {}, "--history"), "."));

/** @param {Gap[]} gaps @param {number} now */
const gapWarning = ([latest, ...earlier], now) =>
  latest && warning(`Jobs may be missing from ${clock(Date.parse(latest.from), now)} to ${clock(Date.parse(latest.until), now)}, when ${latest.cause}.`,
    earlier.length > 0 && ` There are ${number(earlier.length)} earlier gaps.`);

/** @param {string} label @param {string} name @param {string} value */
const field = (label, name, value, type = "search") =>
  h("label.field", {}, h("span", {}, label), h("input", { type, name, value, "data-parameter": true, "data-resets": "after", "aria-label": label }));

/** @param {PastRun} run @param {number} now */
function runLine({ start, end, nodes, cost, stopped }, now) {
  const parts = [
    `${clock(Date.parse(start), now)} for ${span(((end ? Date.parse(end) : now) - Date.parse(start)) / 1000)}`,
    nodes.length > 0 && `on ${nodes.join(", ")}`,
    cost !== null && `cost ${cost.toFixed(2)}`,
    stopped && `${stopped.reason}${stopped.by ? ` for ${stopped.by}` : ""}`,
  ];
  return h("small", {}, parts.filter(Boolean).join(" · "));
}

/** @type {Page} */
export const pastJobs = {
  section: "/history",
  isNamespaced: true,
  title: () => "History",
  views: ({ query }) => ({ history: query }),
  /** @param {PastJobs} data */
  render({ isOff, jobs, gaps, next }, { query, now }) {
    const top = heading("History", "Every job that was queued, the latest first.");
    if (isOff) return [top, OFF];
    /** @type {Column<PastJob>[]} */
    const columns = [
      { title: "Job", cell: (job) => [h("strong", {}, job.name), h("small", {}, `${job.kind} in ${job.namespace}`)] },
      { title: "User", cell: (job) => (job.user ? link(amended(query, { user: job.user, after: "" }), job.user) : "–") },
      { title: "Queue", cell: (job) => [job.localQueue, h("small", {}, job.clusterQueue)] },
      { title: "State", cell: (job) => [pill(job.state), h("small.message", {}, job.cause)] },
      { title: "Asked", cell: (job) => Object.entries(job.requests).map(([name, value]) => `${value} ${brief(name)}`).join(", ") },
      { title: "Submitted", cell: (job) => h("div.nowrap", {}, clock(Date.parse(job.submitted), now)) },
      { title: "Runs", cell: (job) => (job.runs.length > 0 ? job.runs.map((run) => runLine(run, now)) : "–") },
    ];
    const text = (/** @type {string} */ name) => query.get(name) ?? "";
    const isFiltered = Object.keys(FILTERS).some(text);
    return [top, gapWarning(gaps, now),
      h("section.card", { "aria-label": "History" },
        h("div.toolbar", {}, field("Exact name", "q", text("q")), field("User", "user", text("user")), field("Queue", "queue", text("queue")),
          choice("State", "state", text("state"), [["", "All"], ...STATES.map((it) => [it, capital(it)])], "after")),
        jobs.length > 0 ? table(columns, jobs, (job) => job.uid)
          : empty(isFiltered ? "Nothing matches" : "No job yet", isFiltered && link(amended(query, FILTERS), "Clear the filters")),
        (next || text("after")) && h("nav.pager", { "aria-label": "Pages" },
          text("after") && h("a.button", { href: amended(query, { after: "" }) }, "Latest"),
          next && h("a.button", { href: amended(query, { after: next }) }, "Earlier")))];
  },
};

/** @param {string} title @param {string} subject @param {Part<ReportRow>} part @param {string} resource */
function breakdown(title, subject, { total, rows }, resource) {
  /** @type {Column<ReportRow>[]} */
  const columns = [
    { title: subject, cell: ([name]) => name || "Unknown" },
    { title: `${brief(resource)}-hours`, numeric: true, cell: ([, it]) => exactAmount(resource, it.hours) },
    { title: "Lost to preemption", numeric: true, cell: ([, it]) => exactAmount(resource, it.lostHours) },
    { title: "Cost", numeric: true, cell: ([, it]) => it.cost?.toFixed(2) ?? "–" },
    { title: "Jobs started", numeric: true, cell: ([, it]) => number(it.jobs) },
    { title: "Mean wait", numeric: true, cell: ([, it]) => (it.jobs > 0 ? span(it.waitSeconds / it.jobs) : "–") },
    { title: "Longest wait", numeric: true, cell: ([, it]) => (it.jobs > 0 ? span(it.longestWaitSeconds) : "–") },
  ];
  const shown = subject === "Flavor" ? columns.slice(0, 4) : columns;
  return card(title, total > rows.length && `The first ${rows.length} of ${number(total)}`, table(shown, rows, ([name]) => name));
}

/** @type {Page} */
export const report = {
  section: "/report",
  isNamespaced: true,
  title: () => "Report",
  views: ({ query }) => ({ report: query }),
  /** @param {PeriodReport} data */
  render({ isOff, from, to, resource, resources, gaps, all, teams, users, flavors }, { now }) {
    const top = heading("Report", "Usage, cost and waits for a period. Days are those of each queue's time zone.");
    if (isOff) return [top, OFF];
    const total = all.rows[0]?.[1];
    return [top, gapWarning(gaps, now),
      h("section.card", {}, h("div.toolbar", {}, field("From", "from", from, "date"), field("To", "to", to, "date"),
        resources.length > 0 && choice("Resource", "resource", resource, resources))),
      total ? [
        h("div.figures", {},
          figure(`${brief(resource)}-hours`, exactAmount(resource, total.hours), "In this period"),
          figure("Lost to preemption", exactAmount(resource, total.lostHours), `${percent(total.lostHours, total.hours)} of the hours`),
          figure("Cost", total.cost?.toFixed(2) ?? "–", total.cost === null ? "No flavor has a price" : "Of all resources"),
          figure("Mean wait", total.jobs > 0 ? span(total.waitSeconds / total.jobs) : "–", `Of ${number(total.jobs)} started`)),
        breakdown("By team", "ClusterQueue", teams, resource), breakdown("By user", "User", users, resource), breakdown("By flavor", "Flavor", flavors, resource),
      ] : h("section.card", {}, empty("Nothing ran in this period"))];
  },
};
