// One Workload.

import { h } from "../dom.js";
import { age, amounts, clock, counted, number, span } from "../format.js";
import { address, admission, ago, capital, card, empty, heading, icon, keyOfName, link, path, pill, preemption, table, workloadCell } from "../parts.js";

/** @typedef {{at: number, what: string, detail: Child}} Step */

/** @type {Record<string, string>} */
const MILESTONES = { QuotaReserved: "reserved", Admitted: "admitted", Evicted: "evicted", Finished: "finished" };
/** The shape of each step, and the phase that it begins. @type {Record<string, string[]>} */
const STEPS = {
  created: ["created", "waiting"],
  reserved: ["reserved", "reserved"],
  admitted: ["running", "running"],
  preempted: ["preempted", "waiting"],
  evicted: ["preempted", "waiting"],
  finished: ["finished"],
};
/** @type {Record<string, string>} */
const CHECKS = { Ready: "finished", Pending: "waiting", Retry: "preempted", Rejected: "failed" };

/** The conditions fill in what the journal has forgotten. @param {Life} life @returns {Step[]} */
function steps({ workload: { created, localQueue, conditions }, happenings }) {
  const detail = (/** @type {WorkloadEvent} */ it) => (it.what === "preempted" ? preemption(it.by, it.reason) : it.what === "admitted" ? admission(it) : it.message);
  const seen = happenings.toReversed().map((it) => ({ at: Date.parse(it.at), what: it.what, detail: detail(it) }));
  const stored = conditions.filter((it) => it.status === "True" && Object.hasOwn(MILESTONES, it.type))
    .map((it) => ({ at: Date.parse(it.lastTransitionTime), what: MILESTONES[it.type], detail: it.message }));
  const all = [{ at: Date.parse(created), what: "created", detail: `in LocalQueue ${localQueue}` }, ...stored.filter((it) => !seen.some(({ at }) => at === it.at)), ...seen];
  return all.sort((left, right) => left.at - right.at);
}

/** @param {Life} life @param {number} now */
function timeline(life, now) {
  const all = steps(life);
  const phases = all.map(({ at, what }, place) => ({ phase: STEPS[what][1], seconds: ((all[place + 1]?.at ?? now) - at) / 1000 })).filter((it) => it.phase && it.seconds > 0);
  const band = phases.map(({ phase, seconds }) => h("span", { class: phase, style: `flex-grow:${Math.ceil(seconds)}`, title: `${capital(phase)} for ${span(seconds)}` }, icon(phase), span(seconds)));
  const entry = (/** @type {Step} */ { at, what, detail }) =>
    h("li", {}, h(`span.mark.${STEPS[what][0]}`, {}, icon(STEPS[what][0])), h("div", {}, h("strong", {}, capital(what)), h("small", {}, detail)), h("time", {}, clock(at, now)));
  return card("Timeline", null, band.length > 0 && h("div.band", {}, band), h("ol.feed.life", {}, all.map(entry)));
}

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
    { title: "When", numeric: true, cell: (it) => ago(it.at, now) },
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
    h("div.halves", {},
      card("Conditions", null, conditions.length > 0 ? table(ofConditions, conditions, (it) => it.type) : empty("No condition yet", "The manager has not written a verdict.")),
      card("Events", null, once(events, listed))),
  ];
}

/** @param {Life["workload"]} it @param {number} now */
function facts(it, now) {
  const entries = [
    ["LocalQueue", link(path("localqueues", it.namespace, it.localQueue), it.localQueue)],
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
  /** @param {Life} life */
  render(life, { now }, { explanation, events, yaml }) {
    const it = life.workload;
    const map = it.placedIn && h("a.button", { href: address("/topology", { flavor: it.placedIn, workload: keyOfName(it) }) }, icon("topology"), "Show its pods");
    const source = (/** @type {{text: string, cut: boolean}} */ { text, cut }) => h("pre", { tabindex: 0 }, text, cut && "\n# The rest is cut off.");
    return [
      heading([it.title, pill(it.state)], `${it.kind} in ${it.namespace} · Workload ${it.name}`, map),
      facts(it, now),
      h("div.split", {}, card("Explanation", h("code", {}, "berth explain"), once(explanation, words)), timeline(life, now)),
      life.victims.total > 0 && victims(life, now),
      records(it, events, now),
      h("details.card", {}, h("summary", {}, "YAML"), once(yaml, source)),
    ];
  },
};
