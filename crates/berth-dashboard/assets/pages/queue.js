// One ClusterQueue or LocalQueue.

import { budgetCards } from "../budgets.js";
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { age, amount, amounts, brief, byScarcity, clock, counted, number, share, span, unitOf } from "../format.js";
import { QUOTA_HEADS, QUOTA_LEGEND, address, card, choice, empty, figure, heading, icon, keyOfName, legend, link } from "../parts.js";
import { memberLink, pager, path, pill, quotaCells, table, warning, workloadCell } from "../parts.js";

/** @param {Place} place @param {number} now */
function estimate({ estimate: { likely, noLaterThan }, booked }, now) {
  const when = (/** @type {string} */ time) => (Date.parse(time) <= now ? "now" : `in ${span((Date.parse(time) - now) / 1000)}`);
  const known = [likely !== "unknown" && `Likely ${when(likely)}`, noLaterThan !== "unknown" && `At the latest ${when(noLaterThan)}`].filter(Boolean);
  return h("div.nowrap", {}, known[0] || h("span.faint", {}, "Unknown"), h("small", {}, known[1]), booked && pill("reserved", "Booked"));
}

/** @param {Queue} queue @param {Context} context */
function line({ line: part, waiting, namespace }, { query, now }) {
  /** @type {Column<Place>[]} */
  const columns = [
    { title: "#", numeric: true, cell: (row) => (row.position === null ? "–" : number(row.position)) },
    { title: "Workload", cell: workloadCell },
    { title: "Asks", cell: (row) => h("div", {}, amounts(row.asks), h("small.nowrap", {}, `${counted(row.pods, "pod")}, priority ${row.priority}`)) },
    { title: "Waited", cell: (row) => h("div.nowrap", {}, age(row.since, now)) },
    { title: "Starts", cell: (row) => estimate(row, now) },
    { title: "Reason", cell: (row) => h("div.message", {}, row.reason) },
  ];
  const idle = waiting > 0 && !namespace && query.get("namespace")
    ? empty(`Nothing of namespace ${query.get("namespace")} is waiting`, `Other namespaces have ${counted(waiting, "workload")} in this line.`)
    : empty("Nothing is waiting", "A job that cannot start at once appears here, with its reason.");
  const nothing = part.hidden ? empty("Not allowed", part.hidden) : idle;
  return card("Waiting line", "In the order in which they are tried", part.total > 0 ? table(columns, part.rows, keyOfName) : nothing, pager(part, query, 25));
}

/** @param {Queue} queue @param {Context} context */
function past({ history: { span: kept, series } }, { query, now }) {
  if (!series?.samples.length) return card("Over time", null, empty("No history yet", "The first sample is taken within seconds."));
  const { samples } = series;
  const from = Math.max(samples[0].at * 1000, now - kept * 1000);
  const axes = { from, until: now, time: (/** @type {number} */ at) => clock(at, now, now - from < 600_000), value: number };
  const trace = (/** @type {(sample: Sample) => number} */ value, among = samples) =>
    among.map((sample) => /** @type {[number, number]} */ ([sample.at * 1000, value(sample)]));

  const names = series.quotas.toSorted((left, right) => byScarcity(left[1], right[1])).map((it) => it.join(" "));
  const chosen = names.find((name) => name === query.get("usage")) ?? names[0];
  const place = series.quotas.findIndex((it) => it.join(" ") === chosen);
  const resource = series.quotas[place]?.[1] ?? "";
  const nominal = trace((sample) => sample.nominal[place], samples.filter((sample) => sample.nominal[place] !== undefined));
  const used = trace((sample) => sample.used[place] ?? 0);
  const unit = unitOf(resource, Math.max(...[...used, ...nominal].map((point) => point[1])));
  const usage = chosen
    ? chart(`Usage of ${chosen} over time`, { ...axes, unit, value: (value) => amount(resource, value) },
      [{ kind: "area", points: used }, { kind: "dashed", points: nominal }])
    : empty("Nothing used yet");

  const admitting = samples.filter((sample) => sample.waits.count > 0 && sample.at * 1000 >= from);
  const total = (/** @type {"count" | "sum"} */ field) => admitting.reduce((sum, sample) => sum + sample.waits[field], 0);
  const longest = Math.max(0, ...admitting.map((sample) => sample.waits.longest));
  const waits = admitting.length > 0
    ? chart("The mean wait of the workloads admitted at each time", { ...axes, value: span, unit: longest > 7200 ? 3600 : longest > 120 ? 60 : 1 },
      [{ kind: "dots", points: trace(({ waits: { sum, count } }) => sum / count, admitting) }])
    : empty("Nothing admitted yet");
  const backlog = chart("Waiting and running workloads over time", axes, [{ kind: "area", points: trace((it) => it.waiting) }, { kind: "dashed", points: trace((it) => it.running) }]);
  const picker = chosen && choice("Quota", "usage", chosen, names.map((name) => [name, `${name.split(" ")[0]} · ${brief(name.split(" ")[1])}`]));
  return [
    h("div.thirds", {},
      card("Usage", [nominal.length > 0 && legend(["dashed", "Nominal"]), picker], usage),
      card("Backlog", legend(["used", "Waiting"], ["dashed", "Running"]), backlog),
      card("Wait times", admitting.length > 0 && `Mean ${span(total("sum") / total("count"))}, longest ${span(longest)}`, waits)),
    h("p.footnote", {}, `History covers the last ${span((now - from) / 1000)}. It is kept for at most ${kept / 3600} hours, and over a restart only with a database.`,
      series.gaps.map(([first, last]) => ` Nothing was sampled from ${clock(first * 1000, now)} to ${clock(last * 1000, now)}.`)),
  ];
}

/** @param {Queue} queue */
function quota({ quotas, namespace }) {
  const sorted = quotas.toSorted((left, right) => byScarcity(left.resource, right.resource));
  if (sorted.length === 0) return card("Quota", null, empty("No quota", "Its ClusterQueue is missing, or has no resource groups."));
  if (!namespace) {
    const rows = sorted.map((it) => h("tr", {}, quotaCells(it)));
    return card("Quota", QUOTA_LEGEND, h("div.scroll", {}, h("table.quotas", {}, h("thead", {}, h("tr", {}, QUOTA_HEADS)), h("tbody", {}, rows))));
  }
  /** @type {Column<Quota>[]} */
  const columns = [
    { title: "Flavor", cell: (it) => it.flavor },
    { title: "Resource", cell: (it) => it.resource },
    { title: "Used", numeric: true, cell: (it) => amount(it.resource, it.used) },
  ];
  return card("Quota", null, table(columns, sorted, (it) => `${it.flavor} ${it.resource}`));
}

/** @param {Queue} queue */
function fairShare({ name, namespace, peers, consumed, weight }) {
  const most = Math.max(1, ...peers.map((peer) => peer.share).filter((value) => value < 1e18));
  const bar = (/** @type {Queue["peers"][0]} */ peer) =>
    h("li", { "aria-current": peer.name === name && "true" }, memberLink(peer.kind, peer.name),
      h("span.meter", {}, h("i.used", { style: `width:${share(peer.share, most)}` })), h("span.numeric", {}, peer.share < 1e18 ? number(peer.share) : "∞"));
  const among = [h("ul.shares", {}, peers.map(bar)), h("p.padded.faint", {}, "Thousandths of the cohort that each borrows, over its weight. The lowest goes first.")];
  const recent = consumed && h("p.padded", {}, `Recent usage, fading with time: ${amounts(consumed) || "none"}. The LocalQueue with the least goes first.`);
  const setting = namespace ? "admissionFairSharing in the Configuration" : "fairSharing in the Configuration, and a cohort";
  return card("Fair share", `Weight ${number(weight)}`, peers.length > 0 ? among : recent || empty("Fair sharing does not apply", `It takes ${setting}.`));
}

/** @param {Queue} queue @param {Context} context */
function render(queue, context) {
  const { name, namespace, clusterQueue: parent = "", cohort, budgets } = queue;
  const members = (/** @type {string} */ state) => address("/workloads", namespace ? { namespace, localQueue: name, state } : { clusterQueue: name, state });
  const about = namespace
    ? [`LocalQueue in ${namespace}, feeding `, link(path("clusterqueues", parent), parent)]
    : ["ClusterQueue", cohort && [" in cohort ", link(address("/", { cohort }), cohort)], ` · ${queue.strategy}`];
  const tools = !namespace && [
    h("a.button", { href: address("/schedule", { queue: name }) }, icon("schedule"), "Schedule"),
    h("a.button", { href: address("/what-if", { of: `ClusterQueue/${name}` }) }, icon("trial"), "Try another quota"),
  ];
  return [
    heading(name, about, tools),
    queue.inactive && warning(queue.inactive),
    h("div.lead", {},
      figure([icon("running"), "Running"], number(queue.running), queue.reserved > 0 ? `${number(queue.reserved)} more in checks` : "workloads", members("running")),
      figure([icon("waiting"), "Waiting"], number(queue.waiting), "workloads", members("waiting")), quota(queue)),
    line(queue, context),
    past(queue, context),
    h("div.halves", {}, fairShare(queue), budgetCards(budgets, context.now)),
  ];
}

/** @type {Page} */
export const clusterQueue = {
  section: "/clusterqueues",
  isNamespaced: true,
  title: ({ parts }) => parts[0],
  views: ({ parts: [name], query }) => ({ clusterqueue: new URLSearchParams({ name, namespace: query.get("namespace") ?? "", offset: query.get("offset") ?? "" }) }),
  render,
};

/** @type {Page} */
export const localQueue = {
  section: "/localqueues",
  title: ({ parts }) => parts[1],
  views: ({ parts: [namespace, name], query }) => ({ localqueue: new URLSearchParams({ name, namespace, offset: query.get("offset") ?? "" }) }),
  render,
};
