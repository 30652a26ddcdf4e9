// A Workload's life. A time of which nothing is known is drawn as a gap.

import { h } from "./dom.js";
import { clock, counted, span } from "./format.js";
import { admission, capital, card, icon, preemption } from "./parts.js";

/** @typedef {{at: number, title: string, shape: string, state: Stage | null, detail: Child, isApproximate?: boolean}} Entry */

/** @type {Record<string, string>} */
const SHAPES = { reserved: "reserved", admitted: "running", preempted: "preempted", evicted: "preempted", stopped: "stopping" };

/** @param {Step} step @returns {Entry} */
function entryOf(step) {
  const { what, state, isApproximate } = step;
  // The state after its end tells whether it has failed or timed out.
  const name = what === "finished" ? (state ?? what) : what;
  const detail = what === "preempted" ? preemption(step.by, step.reason) : what === "admitted" ? admission(step) : step.message;
  return { at: Date.parse(step.at), title: capital(name), shape: SHAPES[name] ?? name, state: what === "finished" ? "finished" : state, detail, isApproximate };
}

/** @param {Life} life @param {number} now */
export function timeline({ workload: { created, localQueue }, timeline: { steps, firstState, unknownEvictions } }, now) {
  /** @type {Entry[]} */
  const all = [{ at: Date.parse(created), title: "Created", shape: "created", state: firstState, detail: `in LocalQueue ${localQueue}` }, ...steps.map(entryOf)];
  const phases = all.map(({ at, state }, place) => ({ state, seconds: ((all[place + 1]?.at ?? now) - at) / 1000 }));
  const band = phases.filter(({ state, seconds }) => state !== "finished" && seconds > 0).map(({ state, seconds }) =>
    h("span", { class: state ?? "unknown", style: `flex-grow:${Math.ceil(seconds)}`, title: `${capital(state ?? "not known")} for ${span(seconds)}` }, icon(state ?? "unknown"), span(seconds)));
  const gap = (/** @type {number} */ evictions) =>
    h("li", {}, h("span.mark.unknown", {}, icon("unknown")), h("div", {}, h("strong", {}, "Not known"),
      h("small", {}, "The dashboard has no record of this time.", evictions > 0 && ` The Workload counts ${counted(evictions, "more eviction")}.`)));
  const item = (/** @type {Entry} */ { at, title, shape, state, detail, isApproximate }, /** @type {number} */ place) => [
    h("li", {}, h(`span.mark.${shape}`, {}, icon(shape)), h("div", {}, h("strong", {}, title), h("small", {}, detail)), h("time", {}, isApproximate && "by ", clock(at, now))),
    state === null && gap(place === 0 ? unknownEvictions : 0),
  ];
  return card("Timeline", null, band.length > 0 && h("div.band", {}, band), h("ol.feed.life", {}, all.map(item)));
}
