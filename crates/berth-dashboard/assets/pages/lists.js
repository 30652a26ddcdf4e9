// The lists. The server searches, filters, sorts and pages them.

import { h } from "../dom.js";
import { age, amounts, number, percent } from "../format.js";
import { address, amended, capital, circumstance, countOf, empty, heading, link, memberLink, meter, pager, path, pill, runningCell, table, workloadCell } from "../parts.js";

/** @type {Stage[]} */
const STAGES = ["running", "waiting", "underNotice", "reserved", "stopping", "deactivated", "timedOut", "finished", "failed"];
const FILTERS = { q: "", state: "", clusterQueue: "", localQueue: "" };
const ACTIVITY = [["active", "Active"], ["inactive", "Inactive"]];

/**
 * @template {{namespace: string, name: string}} T
 * @param {{title: string, about: string, first: string, isNamespaced?: boolean, columns: (now: number) => Column<T>[], states: (data: any) => string[][]}} list
 * @returns {Page}
 */
function listing({ title, about, first, isNamespaced, columns, states }) {
  const view = title.toLowerCase();
  return {
    section: `/${view}`,
    isNamespaced,
    title: () => title,
    views: ({ query }) => ({ [view]: query }),
    /** @param {Part<T>} data */
    render(data, { query, now }) {
      const tab = (/** @type {string[]} */ [state, text, count]) =>
        h("a", { key: state, href: amended(query, { state }), "aria-current": (query.get("state") ?? "") === state && "true" }, text, count && h("b", {}, count));
      const chips = ["clusterQueue", "localQueue"].filter((name) => query.get(name))
        .map((name) => h("a.button", { href: amended(query, { [name]: "" }), title: "Remove this filter" }, `${capital(name)} ${query.get(name)} ×`));
      const search = h("input", { type: "search", name: "q", value: query.get("q") ?? "", placeholder: "Search  ( / )", "aria-label": "Search", "data-parameter": true });
      const nothing = Object.keys(FILTERS).some((name) => query.get(name))
        ? empty("Nothing matches", link(amended(query, FILTERS), "Clear the search and the filters"))
        : empty(`There are no ${title} here`, first);
      return [
        heading(title, about),
        h("section.card", { "aria-label": title },
          h("div.toolbar", {}, search, h("nav.tabs", { "aria-label": "Filter" }, [["", "All"], ...states(data)].map(tab)), chips),
          data.total > 0 ? table(columns(now), data.rows, (row) => `${row.namespace}/${row.name}`, query) : nothing,
          pager(data, query)),
      ];
    },
  };
}

/** @type {Column<Listed>[]} */
const ACTIVITY_COLUMNS = [
  { title: "State", sort: "state", cell: (row) => (row.state === "active" ? pill("finished", "Active") : pill("warning", row.reason ?? "Inactive")) },
  { title: "Running", sort: "running", numeric: true, cell: runningCell },
  { title: "Waiting", sort: "waiting", numeric: true, cell: (row) => number(row.waiting) },
];

/** @param {string} kind @returns {Column<Listed>[]} */
const memberColumns = (kind) => [
  { title: "Name", sort: "name", cell: (row) => memberLink(kind, row.name) },
  { title: kind === "Cohort" ? "Parent" : "Cohort", sort: "parent", cell: (row) => (row.parent ? link(address("/", { cohort: row.parent }), row.parent) : "–") },
  ...ACTIVITY_COLUMNS,
  { title: "Fair share", sort: "share", numeric: true, cell: (row) => (row.share === null ? "–" : row.share > 1e18 ? "∞" : number(row.share)) },
  { title: "Fullest quota", sort: "fullness", numeric: true, cell: ({ fullness }) =>
    h("span.gauge", {}, meter({ flavor: "", resource: "", nominal: 1, used: fullness, borrowed: Math.max(0, fullness - 1), lent: 0 }), percent(fullness, 1)) },
];

/** @type {Column<Listed>[]} */
export const LOCAL_QUEUE_COLUMNS = [
  { title: "Name", sort: "name", cell: (row) => h("a.name", { href: path("localqueues", row.namespace, row.name) }, row.name) },
  { title: "Namespace", sort: "namespace", cell: (row) => row.namespace },
  { title: "ClusterQueue", sort: "clusterQueue", cell: (row) => link(path("clusterqueues", row.clusterQueue), row.clusterQueue) },
  ...ACTIVITY_COLUMNS,
];

export const workloads = listing({
  title: "Workloads",
  isNamespaced: true,
  about: "Every queued job, the newest first.",
  first: "A job gets one when it has the label kueue.x-k8s.io/queue-name.",
  states: (/** @type {{counts: Counts}} */ { counts }) =>
    STAGES.filter((stage, place) => place < 2 || counts[stage]).map((stage) => [stage, capital(stage), number(countOf(counts, stage))]),
  /** @returns {Column<Row>[]} */
  columns: (now) => [
    { title: "Name", sort: "name", cell: workloadCell },
    { title: "State", sort: "state", cell: (row) => [pill(row.state), !row.until && h("span.faint.nowrap", {}, ` ${age(row.since, now)}`), h("small.brief", {}, circumstance(row, now))] },
    { title: "Queue", sort: "queue", cell: (row) => [link(path("localqueues", row.namespace, row.localQueue), row.localQueue), h("small", {}, row.clusterQueue !== row.localQueue && row.clusterQueue)] },
    { title: "Asks", cell: (row) => [amounts(row.asks), h("small", {}, row.flavors.join(", "))] },
    { title: "Pods", numeric: true, cell: (row) => number(row.pods) },
    { title: "Priority", sort: "priority", numeric: true, cell: (row) => number(row.priority) },
    { title: "Created", sort: "created", numeric: true, cell: (row) => `${age(row.created, now)} ago` },
  ],
});

export const localQueues = listing({
  title: "LocalQueues",
  isNamespaced: true,
  about: "Where each namespace submits its jobs.",
  first: "Make one with berth create localqueue.",
  states: () => ACTIVITY,
  columns: () => LOCAL_QUEUE_COLUMNS,
});

export const clusterQueues = listing({
  title: "ClusterQueues",
  about: "The pools of quota.",
  first: "Make one with berth create clusterqueue.",
  states: () => ACTIVITY,
  columns: () => memberColumns("ClusterQueue"),
});

export const cohorts = listing({
  title: "Cohorts",
  about: "The groups within which idle quota is lent.",
  first: "ClusterQueues with the same spec.cohortName form one.",
  states: () => ACTIVITY,
  columns: () => memberColumns("Cohort"),
});

export const flavors = listing({
  title: "Flavors",
  about: "The kinds of node that quota is counted in.",
  first: "Make one with berth create resourceflavor.",
  states: () => [["placed", "With a topology"], ["plain", "Without"]],
  /** @returns {Column<Listed>[]} */
  columns: () => [
    { title: "Name", sort: "name", cell: (row) => h("span.name", {}, row.name) },
    { title: "Node labels", sort: "labels", cell: (row) => (row.labels ? h("code", {}, row.labels) : "Any node") },
    { title: "Taints", sort: "taints", cell: (row) => (row.taints ? h("code", {}, row.taints) : "–") },
    { title: "Topology", sort: "topology", cell: (row) => (row.topology ? link(address("/topology", { flavor: row.name }), row.topology) : "–") },
  ],
});
