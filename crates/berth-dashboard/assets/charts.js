// Charts over time. Labels are HTML, so that a drawing can stretch to any width.

import { h } from "./dom.js";

/** @typedef {{kind: "area" | "line" | "dashed" | "dots", points: [number, number][], slopes?: boolean}} Trace */
/** @typedef {{from: number, until: number, time: (time: number) => string, value: (value: number) => string, unit?: number}} Axes */

/** The least round number that is no smaller, and whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(2, ([1, 2, 4, 6, 8, 10].find((step) => step * power >= value) ?? 10) * power);
}

/**
 * A trace holds each value until the next, unless it `slopes`.
 * @param {string} description For those who cannot see it.
 * @param {Axes} axes
 * @param {Trace[]} traces
 */
export function chart(description, { from, until, time, value, unit = 1 }, traces) {
  const top = roundUp(Math.max(0, ...traces.flatMap((trace) => trace.points.map((point) => point[1]))) / unit) * unit;
  const x = (/** @type {number} */ at) => (100 * Math.min(1, Math.max(0, (at - from) / Math.max(1, until - from)))).toFixed(2);
  const y = (/** @type {number} */ height) => (100 - (100 * Math.max(0, height)) / top).toFixed(2);
  const draw = (/** @type {Trace} */ { kind, points, slopes }) => {
    if (kind === "dots") return h("path.dots", { d: points.map(([at, height]) => `M${x(at)} ${y(height)}h0`).join("") });
    const steps = points.map(([at, height], place) => (place > 0 && !slopes ? `H${x(at)}V${y(height)}` : `${place > 0 ? "L" : "M"}${x(at)} ${y(height)}`));
    const d = steps.join("") + (slopes ? "" : "H100");
    return [kind === "area" && h("path.fill", { d: `${d}V100H${x(points[0][0])}z` }), h("path", { class: kind, d })];
  };
  return h("div.chart", { role: "img", "aria-label": description },
    h("div.values", {}, [top, top / 2, 0].map((height) => h("span", {}, value(height)))),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }), traces.filter((trace) => trace.points.length > 0).map(draw)),
    h("div.times", {}, [from, (from + until) / 2, until].map((at) => h("span", {}, time(at)))));
}
