// What pages are made of.

import { h } from "./dom.js";
import { age, amount, brief, clock, number, share, span } from "./format.js";

const RING = "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11";
/** @type {Record<string, string>} */
const ICONS = {
  running: "M5 3.5v9l7.5-4.5z",
  waiting: `${RING}M8 5v3l2 1.5`,
  reserved: "M4.5 2.5h7v11L8 10.5l-3.5 3z",
  underNotice: "M8 2.5l6 11H2zM8 7v3M8 11.8v.1",
  stopping: "M4 4h8v8H4z",
  deactivated: "M5.5 3.5v9M10.5 3.5v9",
  timedOut: "M4 2.5h8L4 13.5h8z",
  failed: "M4 4l8 8M12 4l-8 8",
  finished: "M3 8.5l3.5 3.5L13 4.5",
  preempted: "M6 3L2.5 6.5L6 10M2.5 6.5H10a3.25 3.25 0 0 1 0 6.5H8",
  created: "M8 3v10M3 8h10",
  warning: "M8 2.5l6 11H2zM8 7v3M8 11.8v.1",
  unknown: "M5.5 5.5a2.5 2.5 0 1 1 3.6 2.2C8.4 8.1 8 8.6 8 9.5M8 12.4v.1",
  overview: "M2.5 2.5h4.5v4.5H2.5zM9 2.5h4.5v4.5H9zM2.5 9H7v4.5H2.5zM9 9h4.5v4.5H9z",
  list: "M2.5 4h11M2.5 8h11M2.5 12h7",
  schedule: "M2.5 4h6M5.5 8h8M4 12h6",
  topology: "M2.5 3h11v4h-11zM2.5 9h11v4h-11zM5 5h.1M5 11h.1",
  report: "M3.5 13.5V8M8 13.5v-11M12.5 13.5V6",
  deleted: "M3 4.5h10M6 2.5h4M4.5 4.5l.5 9h6l.5-9",
  trial: "M6 2.5h4M6.5 2.5v4L3 13.5h10L9.5 6.5v-4",
  queue: "M8 2.5L14 5.5L8 8.5L2 5.5zM2 10l6 3l6-3",
  local: "M2.5 9l2-5.5h7l2 5.5v4h-11zM2.5 9H6l.7 1.5h2.6L10 9h3.5",
  cohort: "M6 2.5h4v3.5H6zM2 10h4v3.5H2zM10 10h4v3.5h-4zM8 6v2M4 10V8h8v2",
  flavor: "M4.5 4.5h7v7h-7zM6.5 2v2.5M9.5 2v2.5M6.5 11.5V14M9.5 11.5V14M2 6.5h2.5M2 9.5h2.5M11.5 6.5H14M11.5 9.5H14",
};

/** @param {string} name */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/^([a-z]+)(Out|Notice)$/, (_, first, second) => `${first} ${second.toLowerCase()}`);

/** A state as a shape and a word, so that colour only repeats it. @param {string} state */
export const pill = (state, text = capital(state)) => h(`span.pill.${state}`, {}, icon(state), text);

/** A job under notice still runs. @param {Counts} counts @param {Stage} stage */
export const countOf = (counts, stage) => (counts[stage] ?? 0) + (stage === "running" ? (counts.underNotice ?? 0) : 0);

/** What a Workload's state leaves unsaid. @param {Row} row @param {number} now */
export function circumstance({ state, until, cause }, now) {
  if (until) return `until ${clock(Date.parse(until), now)}`;
  if (state === "reserved") return cause ? `waits for ${cause.includes(",") ? "checks" : "check"} ${cause}` : "waits for its placement";
  return cause;
}

/** @param {string} href @param {Child[]} content */
export const link = (href, ...content) => h("a", { href }, content);

/** @param {string} root @param {string[]} names */
export const path = (root, ...names) => `/${[root, ...names.map(encodeURIComponent)].join("/")}`;

/** @param {string} page @param {Record<string, string>} parameters */
export const address = (page, parameters) => `${page}?${new URLSearchParams(parameters)}`;

/** This page with other parameters, from its first row. @param {URLSearchParams} query @param {Record<string, string>} changes */
export function amended(query, changes) {
  const next = new URLSearchParams(query);
  for (const [name, value] of Object.entries({ offset: "", ...changes })) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return `?${next}`;
}

/** @param {Name} workload */
export const workloadLink = ({ namespace, name, title }) => h("a.name", { href: path("workloads", namespace, name), title: `${namespace}/${name}` }, title);

/** @param {Name} workload */
export const workloadCell = (workload) => [workloadLink(workload), h("small", {}, `${workload.kind} in ${workload.namespace}`)];

/** @param {string} kind @param {string} name */
export const memberLink = (kind, name) => h("a.name", { href: kind === "Cohort" ? address("/", { cohort: name }) : path("clusterqueues", name) }, name);

/** @param {string} time @param {number} now */
export const ago = (time, now) => h("time", { datetime: time, title: time }, `${age(time, now)} ago`);

/** @param {WorkloadEvent} workloadEvent @param {number} now */
export const happened = ({ at, isApproximate }, now) => h("time", { datetime: at, title: at }, `${isApproximate ? "at least " : ""}${age(at, now)} ago`);

/** @param {Child} title @param {Child} about @param {Child[]} actions */
export const heading = (title, about, ...actions) =>
  h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div.actions", {}, actions));

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const card = (title, aside, ...content) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), content);

/** @param {string} title @param {Child[]} help */
export const empty = (title, ...help) => h("div.empty", {}, h("strong", {}, title), h("p", {}, help));

/** @param {Child[]} content */
export const warning = (...content) => h("p.warning", { role: "alert" }, icon("warning"), h("span", {}, content));

/** @param {Child} label @param {Child} value @param {Child} [note] @param {string} [href] */
export const figure = (label, value, note, href) =>
  h(href ? "a.figure" : "div.figure", { href }, h("span.label", {}, label), h("strong", {}, value), h("div.note", {}, note));

/** @param {[string, string][]} entries Each a class and its meaning. */
export const legend = (...entries) => h("span.legend", {}, entries.map(([kind, text]) => h("span", {}, h("i", { class: `swatch ${kind}` }), text)));

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {URLSearchParams} [query] With it, the columns sort.
 */
export function table(columns, rows, keyOf, query) {
  const head = (/** @type {Column<T>} */ { title, sort, numeric }) => {
    const order = sort && query?.get("sort") === sort ? (query.get("order") === "desc" ? "descending" : "ascending") : null;
    const descends = order ? order === "ascending" : numeric;
    const content = sort && query ? link(amended(query, { sort, order: descends ? "desc" : "" }), title) : title;
    return h("th", { scope: "col", class: numeric ? "numeric" : null, "aria-sort": order }, content);
  };
  const cells = (/** @type {T} */ row) => columns.map((column) => h("td", { class: column.numeric ? "numeric" : null }, column.cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, body)));
}

/** @param {Name} row */
export const keyOfName = (row) => `${row.namespace}/${row.name}`;

/** @param {Part<unknown>} part @param {URLSearchParams} query */
export function pager({ total, rows }, query, limit = 50) {
  const offset = Number(query.get("offset"));
  if (total <= limit && !offset) return null;
  const step = (/** @type {string} */ text, /** @type {boolean} */ exists, /** @type {number} */ to) =>
    h("a.button", { href: exists && amended(query, { offset: to > 0 ? String(to) : "" }), "aria-disabled": !exists && "true" }, text);
  const range = rows.length > 0 ? `${number(offset + 1)}–${number(offset + rows.length)}` : "None";
  return h("nav.pager", { "aria-label": "Pages" }, h("span", {}, `${range} of ${number(total)}`),
    step("Previous", offset > 0, Math.min(offset, total) - limit), step("Next", offset + limit < total, offset + limit));
}

/**
 * It sets the parameter `name`, and drops those that `resets` names.
 * @param {string} label @param {string} name @param {string} value @param {(string | string[])[]} options Values, or values with their texts.
 */
export const choice = (label, name, value, options, resets = "") =>
  h("label.field", {}, h("span", {}, label),
    h("select", { name, value, "data-parameter": true, "data-resets": resets, "aria-label": label },
      options.map((it) => (typeof it === "string" ? h("option", { value: it }, it) : h("option", { value: it[0] }, it[1])))));

export const QUOTA_LEGEND = legend(["used", "Used"], ["borrowed", "Borrowed"], ["lent", "Lent"], ["idle", "Idle"]);

/** Its length is the nominal quota with what is borrowed. @param {Quota} quota */
export function meter({ nominal, used, borrowed, lent }) {
  const whole = Math.max(nominal + borrowed, used);
  const part = (/** @type {string} */ kind, /** @type {number} */ value) => h("i", { class: kind, style: `width:${share(value, whole)}` });
  return h("span.meter", { "aria-hidden": "true" }, part("used", used - borrowed), part("borrowed", borrowed), part("lent", lent));
}

/** @param {Quota} quota @returns {Child[]} */
export const quotaCells = (quota) => [
  h("td", {}, h("span.flavor", {}, quota.flavor), h("span", { title: quota.resource }, brief(quota.resource))),
  h("td.wide", {}, meter(quota)),
  [quota.used, quota.nominal, quota.borrowed, quota.lent].map((value, place) =>
    h("td.numeric", { class: value ? null : "faint" }, value || place < 2 ? amount(quota.resource, value) : "–")),
];

export const QUOTA_HEADS = [
  h("th", { scope: "col" }, "Flavor"),
  h("th", { scope: "col" }, h("span.unseen", {}, "Usage")),
  ["Used", "Nominal", "Borrowed", "Lent"].map((title) => h("th.numeric", { scope: "col" }, title)),
];

/** @type {Record<string, string>} */
const GROUNDS = {
  InClusterQueue: "by priority",
  InCohortReclamation: "to take back lent quota",
  InCohortFairSharing: "for fair sharing",
  ConfigurablePreemption: "by a preemption rule",
  InCohortReclaimWhileBorrowing: "by priority, in the cohort",
};

/** @param {Name | null} by @param {string} reason */
export const preemption = (by, reason) => ["for ", by ? workloadLink(by) : "a job that is gone or out of sight", reason && `, ${GROUNDS[reason] ?? reason}`];

/** @type {Record<string, string>} */
const EVICTIONS = {
  ClusterQueueStopped: "its ClusterQueue is drained",
  LocalQueueStopped: "its LocalQueue is drained",
  BudgetExhausted: "a budget is used up",
  NodeMaintenance: "one of its nodes is due for maintenance",
  DeactivatedDueToMaximumExecutionTimeExceeded: "it is past its time limit",
};

/** Why a job is stopped, by a preemption or otherwise. @param {Name | null} by @param {string} reason */
export const stop = (by, reason) => (by || Object.hasOwn(GROUNDS, reason) ? ["Preempted ", preemption(by, reason)] : `Evicted: ${EVICTIONS[reason] ?? reason}`);

/** @param {{running: number, reserved: number}} counts */
export const runningCell = ({ running, reserved }) => [number(running), reserved > 0 && h("small", {}, `+${number(reserved)} in checks`)];

/** @param {WorkloadEvent} workloadEvent */
export const admission = ({ clusterQueue, waited }) => `in ${clusterQueue}${waited === null ? "" : waited ? `, after waiting ${span(waited)}` : ", at once"}`;
