// One Workload.

import { h } from "../dom.js";
import { age, amounts, counted, number, span } from "../format.js";
import { address, ago, card, circumstance, empty, happened, heading, icon, keyOfName, link, path, pill, table, warning, workloadCell } from "../parts.js";
import { timeline } from "../timeline.js";

/** @type {Record<string, string>} */
const CHECKS = { Ready: "finished", Pending: "waiting", Retry: "preempted", Rejected: "failed" };

/** The Workload that the page last showed. Another one may take its name. */
let shown = { key: "", uid: "" };

/** @param {Life["workload"]} it */
function hasReplacedAnother(it) {
  if (shown.key !== keyOfName(it)) shown = { key: keyOfName(it), uid: it.uid };
  return shown.uid !== it.uid;
}

/** @param {Name} successor */
const resubmission = (successor) => [`${successor.kind} ${successor.title} was submitted again. `, link(path("workloads", successor.namespace, successor.name), "Go to its new Workload")];

/** @param {Absence} absence @param {string[]} parts */
const absent = ({ absence, successor }, [namespace, name]) => [
  heading(name, `Workload in ${namespace}`),
  h("section.card", {}, empty(successor ? "Deleted" : "Not found", !successor && absence, " ",
    successor ? resubmission(successor) : link(address("/workloads", { namespace }), `See the Workloads of ${namespace}`),
    " · ", link(address("/history", { namespace }), "Look in the history"))),
];

/**
 * @template T
 * @param {Reading<T>} reading
 * @param {(data: T) => Child} show
 */
const once = ({ data, fault }, show) => (data ? show(data) : fault ? empty("Not shown", fault.message) : empty("Loading…"));

/** @param {Explanation} explanation */
const words = ({ paragraphs }) =>
  h("div.explanation", {}, paragraphs.map((lines) => h("div", {}, lines.map(({ depth, text }) => h(`p.depth${depth}`, {}, text)))));

/** @param {Life} life @param {number} now */
function victims({ victims: { total, rows }, remembered }, now) {
  /** @type {Column<WorkloadEvent>[]} */
  const columns = [
    { title: "Workload", cell: (it) => workloadCell(it.workload) },
    { title: "ClusterQueue", cell: (it) => it.clusterQueue },
    { title: "When", numeric: true, cell: (it) => happened(it, now) },
  ];
  return card("It has preempted", `Among the last ${number(remembered)} changes`, rows.length > 0 && table(columns, rows, (it) => keyOfName(it.workload) + it.at),
    total > rows.length && h("p.padded.faint", {}, `${counted(total - rows.length, "other workload")} not named here.`));
}

/** @param {Life["workload"]} subject @param {Reading<Occurrence[]>} events @param {number} now */
function records({ conditions, checks }, events, now) {
  const message = (/** @type {string} */ text) => h("div.message", {}, text);
  /** @type {Column<Check>[]} */
  const ofChecks = [
    { title: "Check", cell: (it) => h("span.name", {}, it.name) },
    { title: "State", cell: (it) => pill(CHECKS[it.state], it.state) },
    { title: "Message", cell: (it) => message(it.message) },
    { title: "Changed", numeric: true, cell: (it) => ago(it.lastTransitionTime, now) },
  ];
  /** @type {Column<Condition>[]} */
  const ofConditions = [
    { title: "Condition", cell: (it) => [h("span.name", {}, it.type), h("small", {}, `${it.status} · ${it.reason}`)] },
    { title: "Message", cell: (it) => message(it.message) },
    { title: "Changed", numeric: true, cell: (it) => ago(it.lastTransitionTime, now) },
  ];
  /** @type {Column<Occurrence>[]} */
  const ofEvents = [
    { title: "Event", cell: (it) => (it.type === "Warning" ? pill("warning", it.reason) : h("span.name", {}, it.reason)) },
    { title: "Message", cell: (it) => message(it.note) },
    { title: "When", numeric: true, cell: (it) => it.at && ago(it.at, now) },
  ];
  const listed = (/** @type {Occurrence[]} */ all) =>
    all.length > 0 ? table(ofEvents, all, (it) => `${it.at} ${it.reason}`) : empty("No events", "A cluster keeps them for about an hour.");
  return [
    checks.length > 0 && card("Admission checks", null, table(ofChecks, checks, (it) => it.name)),
    h("div.halves.wide", {},
      card("Conditions", null, conditions.length > 0 ? table(ofConditions, conditions, (it) => it.type) : empty("No condition yet", "The manager has not written a verdict.")),
      card("Events", null, once(events, listed))),
  ];
}

/** @param {Life["workload"]} it @param {number} now */
function facts(it, now) {
  const entries = [
    ["LocalQueue", it.hasLocalQueue ? link(path("localqueues", it.namespace, it.localQueue), it.localQueue) : `${it.localQueue} (missing)`],
    ["ClusterQueue", it.clusterQueue ? link(path("clusterqueues", it.clusterQueue), it.clusterQueue) : "–"],
    ["Asks", `${amounts(it.asks) || "nothing"} in ${counted(it.pods, "pod")}`],
    ["Flavor", it.flavors.join(", ") || "–"],
    ["Priority", number(it.priority)],
    ["Time limit", it.limitSeconds === null ? "None" : span(it.limitSeconds)],
    ["Age", age(it.created, now)],
  ];
  return h("dl.card.facts", {}, entries.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))));
}

/** @type {Page} */
export const workload = {
  section: "/workloads",
  title: ({ parts }) => parts[1],
  views({ parts: [namespace, name] }) {
    const key = new URLSearchParams({ namespace, name });
    return { workload: key, explanation: key, events: key, yaml: key };
  },
  /** @param {Life | Absence} life */
  render(life, { parts, now }, { explanation, events, yaml }) {
    if ("absence" in life) return absent(life, parts);
    const it = life.workload;
    const map = it.placedIn && h("a.button", { href: address("/topology", { flavor: it.placedIn, workload: keyOfName(it) }) }, icon("topology"), "Show its pods");
    const source = (/** @type {{text: string, cut: boolean}} */ { text, cut }) => h("pre", { tabindex: 0 }, text, cut && "\n# The rest is cut off.");
    return [
      heading([it.title, pill(it.state), h("small", {}, circumstance(it, now))], `${it.kind} in ${it.namespace} · Workload ${it.name}`, map),
      life.successor && warning(resubmission(life.successor)),
      hasReplacedAnother(it) && warning("The Workload that this page showed was deleted. This is a new one of the same name."),
      facts(it, now),
      h("div.split", {}, card("Explanation", h("code", {}, "berth explain"), once(explanation, words)), timeline(life, now)),
      life.victims.total > 0 && victims(life, now),
      records(it, events, now),
      h("details.card", {}, h("summary", {}, "YAML"), once(yaml, source)),
    ];
  },
};
