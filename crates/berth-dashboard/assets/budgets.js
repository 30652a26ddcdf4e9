// The budgets that apply to a queue or a cohort.

import { chart } from "./charts.js";
import { h } from "./dom.js";
import { amount, brief, clock, counted, day, exactAmount, unitOf } from "./format.js";
import { card, empty, legend } from "./parts.js";

/** @param {Budget} budget @param {number} now */
function burnDown({ kind, name, period, resource, flavor, total, spent, unpromised, days, ...bounds }, now) {
  const [from, until] = [Date.parse(bounds.from), Date.parse(bounds.until)];
  /** @type {[number, number][]} */
  const points = [[from, total]];
  let rest = total;
  // The ledger has one sum for each day, so nothing is drawn in between.
  for (const it of days) points.push([Date.parse(it.from), rest], [Math.min(now, Date.parse(it.until)), (rest -= it.spent)]);
  points.push([now, rest]);
  const time = (/** @type {number} */ at) => (period === "day" || from % 86_400_000 !== 0 ? clock(at, now, false) : day(at));
  const unit = `${resource === "berth/cost" ? "money" : `${brief(resource)}-hours`}${flavor ? ` on ${flavor}` : ""}`;
  /** @type {[string, number][]} */
  const figures = [["Budget", total], ["Spent", spent], spent > total ? ["Over", spent - total] : ["Left", total - spent], ["Not promised to running jobs", unpromised]];
  return card(`Budget of ${kind} ${name}`, legend(["used", "Left, day by day"], ["dashed", "Even pace"]),
    h("p.padded.faint", {}, `${period === "day" ? "Today" : `This ${period}`}, in ${unit}`),
    h("dl.facts", {}, figures.map(([term, value]) => h("div", { class: term === "Over" ? "over" : null }, h("dt", {}, term), h("dd", {}, value > 0 && value < 0.005 ? "<0.01" : exactAmount(resource, value))))),
    chart(`Burn-down of ${resource}`, { from, until, time, value: (value) => amount(resource, value), unit: total > 0 && total < 1 ? 10 ** Math.floor(Math.log10(total)) : unitOf(resource, total) },
      [{ kind: "dots", points }, { kind: "dashed", points: [[from, total], [until, 0]], slopes: true }]));
}

/** @param {Budgets} budgets @param {number} now */
export const budgetCards = ({ rows, hidden }, now) => [
  rows.map((budget) => burnDown(budget, now)),
  hidden > 0 && card("Other budgets", null, empty(`${counted(hidden, "budget")} above this one`, "Jobs here count against the budgets of a ClusterQueue or a cohort that you may not list.")),
  rows.length + hidden === 0 && card("Budget", null, empty("No budget applies", "The annotation ", h("code", {}, "berth/budget-per-month"), " sets one.")),
];
