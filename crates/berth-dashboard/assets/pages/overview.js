// The cohort tree, and what has just happened.

import { budgetCards } from "../budgets.js";
import { h } from "../dom.js";
import { amount, brief, byScarcity, number, percent } from "../format.js";
import { QUOTA_HEADS, QUOTA_LEGEND, admission, card, countOf, empty, figure, happened, heading, icon, link, memberLink, meter, pager } from "../parts.js";
import { pill, preemption, quotaCells, runningCell, table, workloadLink } from "../parts.js";
import { LOCAL_QUEUE_COLUMNS } from "./lists.js";

const DEEPEST = 8;

/** @param {Branch} branch */
function member({ kind, name, depth, inactive, running, reserved, waiting, quotas }) {
  const rowspan = Math.max(1, quotas.length);
  const lead = [
    h("th", { scope: "rowgroup", rowspan },
      h("span.member", { style: `--depth:${Math.min(depth, DEEPEST)}`, title: kind }, icon(kind === "Cohort" ? "cohort" : "queue"),
        memberLink(kind, name), h("span.unseen", {}, `, ${kind} at level ${depth + 1}`), inactive && pill("warning", inactive))),
    h("td.numeric", { rowspan, class: running ? null : "faint" }, runningCell({ running, reserved })),
    h("td.numeric", { rowspan, class: waiting ? null : "faint" }, number(waiting)),
  ];
  const sorted = quotas.toSorted((left, right) => byScarcity(left.resource, right.resource));
  const lines = sorted.length > 0 ? sorted.map(quotaCells) : [h("td.faint", { colspan: 6 }, "No quota")];
  return h("tbody", { key: `${kind}/${name}`, class: kind.toLowerCase() }, lines.map((cells, place) => h("tr", {}, place === 0 && lead, cells)));
}

/** @param {Part<Branch>} tree @param {URLSearchParams} query */
function quotaTree(tree, query) {
  if (tree.total === 0) {
    return card("Quota", null, empty("There is no ClusterQueue yet", "A ClusterQueue holds the quota that jobs queue for. Make one with ", h("code", {}, "berth create clusterqueue"), "."));
  }
  const heads = [h("th", { scope: "col" }, "Cohort or queue"), ["Running", "Waiting"].map((title) => h("th.numeric", { scope: "col" }, title)), QUOTA_HEADS];
  return card("Quota", QUOTA_LEGEND, h("div.scroll", {}, h("table.quotas", {}, h("thead", {}, h("tr", {}, heads)), tree.rows.map(member))), pager(tree, query));
}

/** @param {WorkloadEvent[]} happenings @param {number} now */
function recent(happenings, now) {
  const entry = (/** @type {WorkloadEvent} */ it) => {
    const isPreempted = it.what === "preempted";
    const shape = isPreempted ? "preempted" : "running";
    return h("li", { key: `${it.workload.namespace}/${it.workload.name} ${it.what} ${it.at}` }, h(`span.mark.${shape}`, {}, icon(shape)),
      h("div", {}, workloadLink(it.workload), isPreempted ? " was preempted" : " started",
        h("small", {}, isPreempted ? preemption(it.by, it.reason) : admission(it))), happened(it, now));
  };
  const nothing = empty("Nothing has started yet", "Admissions and preemptions appear here as they happen.");
  return card("Recent decisions", null, happenings.length > 0 ? h("ol.feed", {}, happenings.map(entry)) : nothing);
}

/** @param {[number, string][]} parts Each a count and what it counts. */
const note = (...parts) => parts.filter(([count]) => count > 0).map(([count, words]) => `${number(count)} ${words}`).join(", ") || "workloads";

/** @param {Counts} counts */
const states = ({ running = 0, underNotice = 0, waiting = 0, reserved = 0, stopping = 0, deactivated = 0 }) => [
  figure([icon("running"), "Running"], number(countOf({ running, underNotice }, "running")), note([underNotice, "of them under notice"], [reserved, "more in checks"], [stopping, "more stopping"]), "/workloads?state=running"),
  figure([icon("waiting"), "Waiting"], number(waiting), deactivated ? `and ${number(deactivated)} deactivated` : "workloads", "/workloads?state=waiting"),
];

/** @param {Quota} total */
const usage = (total) =>
  figure(`${total.flavor} · ${brief(total.resource)}`,
    [percent(total.used, total.nominal), h("small", {}, `${amount(total.resource, total.used)} of ${amount(total.resource, total.nominal)}`)], meter(total));

/** @type {Page} */
export const overview = {
  section: "/",
  title: ({ query }) => (query.get("cohort") ? `Cohort ${query.get("cohort")}` : "Overview"),
  views: ({ query }) => ({ overview: query }),
  /** @param {Overview} data */
  render({ counts, recent: happenings, totals = [], tree, localQueues, budgets }, context) {
    const { query, now } = context;
    const [cohort, namespace] = [query.get("cohort") && tree?.rows[0], query.get("namespace")];
    const about = cohort ? ["This cohort and all below it. ", link("/", "Show every cohort")] : "Who holds which quota, and what has just been decided.";
    const own = localQueues && card("LocalQueues", null, localQueues.total > 0
      ? [table(LOCAL_QUEUE_COLUMNS, localQueues.rows, (row) => `${row.namespace}/${row.name}`), pager(localQueues, query)]
      : empty("There is no LocalQueue here", "Jobs need one in their namespace. Ask an administrator for it."));
    return [
      heading(overview.title(context), [about, namespace && ` Workloads are those of namespace ${namespace}.`]),
      h("div.figures", {}, !cohort && counts && states(counts), totals.map(usage)),
      h("div.split.wide", {}, tree ? quotaTree(tree, query) : own, !cohort && happenings && recent(happenings, now)),
      budgets && h("div.halves", {}, budgetCards(budgets, now)),
    ];
  },
};
