// Trying another quota.

import { h } from "../dom.js";
import { amounts, clock, counted, number } from "../format.js";
import { amended, card, choice, empty, figure, heading, icon, keyOfName, stop, table, warning, workloadCell, workloadLink } from "../parts.js";

/** @typedef {{id: string, flavor: string, resource: string, stored: string[], tried: string[]}} Line */

const FIELDS = ["Nominal quota", "Borrowing limit", "Lending limit"];

/** @param {Trial} trial @param {URLSearchParams} query */
function form({ of, flavors }, query) {
  const lines = flavors.flatMap(({ name: flavor, resources }) =>
    resources.map(({ name: resource, nominalQuota, borrowingLimit = "", lendingLimit = "" }) => {
      const [id, stored] = [`${flavor}|${resource}`, [nominalQuota, borrowingLimit, lendingLimit]];
      return { id, flavor, resource, stored, tried: query.getAll("set").find((it) => it.startsWith(`${id}|`))?.split("|").slice(2) ?? stored };
    }));
  const input = (/** @type {Line} */ { id, flavor, resource, stored, tried }, /** @type {number} */ place) => [
    h("input", { name: `tried ${id}`, value: tried[place] ?? "", required: place === 0, placeholder: place > 0 && "none", autocomplete: "off",
      class: tried[place] === stored[place] ? null : "changed", "aria-label": `${FIELDS[place]} of ${resource} in ${flavor}` }),
    h("input", { type: "hidden", name: `stored ${id}`, value: stored[place] }),
    tried[place] !== stored[place] && h("span.faint", {}, ` now ${stored[place] || "none"}`),
  ];
  /** @type {Column<Line>[]} */
  const columns = [
    { title: "Flavor", cell: (it) => h("span.name", {}, it.flavor) },
    { title: "Resource", cell: (it) => it.resource },
    ...FIELDS.map((title, place) => ({ title, cell: (/** @type {Line} */ it) => input(it, place) })),
  ];
  return h("form.trial", { key: of }, h("input", { type: "hidden", name: "of", value: of }), table(columns, lines, (it) => it.id),
    h("div.toolbar", {}, h("button.primary", {}, "Try it"), h("a.button", { href: amended(query, { set: "" }) }, "Start over")));
}

/** @type {Column<Adjustment>[]} */
const ADJUSTMENTS = [
  { title: "Workload", cell: workloadLink },
  { title: "What", cell: (it) => (it.keeps === null ? "Moved to other nodes" : `Runs on with ${counted(it.keeps, "pod")}`) },
  { title: "For", cell: (it) => (it.by ? workloadLink(it.by) : it.keeps === null && "Maintenance") },
];

/** @param {Outcome} result @param {number} now */
function outcome({ admitted, preempted, waiting, waitingBefore, admit, preempt, adjust, adjusted, unsettled, uncertain, protectedUntil }, now) {
  /** @type {(title: string, total: number, rows: Verdict[], last: Column<Verdict>, nothing: string) => Child} */
  const list = (title, total, rows, last, nothing) => {
    /** @type {Column<Verdict>[]} */
    const columns = [
      { title: "Workload", cell: workloadCell },
      { title: "Asks", cell: (it) => amounts(it.asks) },
      { ...last, cell: (it) => [last.cell(it), it.anyway && h("small", {}, "Also without the change")] },
    ];
    return card(title, total > rows.length && `The first ${rows.length} of ${number(total)}`, total > 0 ? table(columns, rows, keyOfName) : empty(nothing));
  };
  const place = (/** @type {Verdict} */ it) => [`${it.clusterQueue}, on ${it.on.join(" and ")}`, it.checks.length > 0 && h("small", {}, `After passing ${it.checks.join(", ")}`)];
  return [
    unsettled && warning("The scheduler had not come to rest when the trial ended, so more jobs would start or stop than are shown."),
    uncertain > 0 && warning(`${counted(uncertain, "workload")} may fare otherwise, depending on which of the stopped jobs' pods end first.`),
    protectedUntil && warning(`A minimum runtime ends at ${clock(Date.parse(protectedUntil), now)}. From then on, more jobs may be preempted than are shown.`),
    h("div.figures", { role: "status" },
      figure([icon("running"), "Would start"], number(admitted), "once those that stop have left"),
      figure([icon("preempted"), "Would stop"], number(preempted), "preempted or evicted"),
      figure([icon("waiting"), "Would wait"], number(waiting), `against ${counted(waitingBefore, "workload")} now, in all queues`)),
    h("div.halves", {},
      list("Starts", admitted, admit, { title: "Where", cell: place }, "Nothing more would start"),
      list("Stops", preempted, preempt, { title: "Why", cell: (it) => stop(it.by, it.reason) }, "Nothing would stop")),
    adjusted > 0 && card("Moves and shrinks", adjusted > adjust.length && `The first ${adjust.length} of ${number(adjusted)}`, table(ADJUSTMENTS, adjust, keyOfName)),
  ];
}

/** The last answer stays while the next is on its way, and must not pass for that. @param {Trial} trial @param {Context} context */
function answer({ of, tried, problem, outcome: result }, { query, now }) {
  if (!query.get("set")) return h("section.card", {}, empty("No change tried yet", "Edit a quota above and choose Try it. The answer then follows the cluster."));
  const isCurrent = (query.get("of") ?? of) === of && String(tried) === String(query.getAll("set").filter(Boolean));
  if (isCurrent && problem) return warning(problem);
  return isCurrent && result ? outcome(result, now) : h("section.card", { "aria-busy": "true" }, empty("Trying it…"));
}

/** @type {Page} */
export const whatIf = {
  section: "/what-if",
  title: () => "What-if",
  choices: ({ of }) => ({ of }),
  views: ({ query }) => ({ "what-if": query }),
  submit(fields, { query }) {
    const next = new URLSearchParams(amended(query, { of: String(fields.get("of")), set: "" }));
    const ids = [...new Set(fields.keys())].filter((name) => name.startsWith("tried ")).map((name) => name.slice("tried ".length));
    const values = (/** @type {string} */ side, /** @type {string} */ id) => fields.getAll(`${side} ${id}`).map((it) => String(it).trim()).join("|");
    const changed = ids.filter((id) => values("tried", id) !== values("stored", id));
    // With no change, the answer is what would happen anyway.
    (changed.length > 0 ? changed : ids.slice(0, 1)).forEach((id) => next.append("set", `${id}|${values("tried", id)}`));
    return next;
  },
  /** @param {Trial} trial */
  render(trial, context) {
    const about = "Change a quota, and see which jobs would start and stop. Nothing is written to the cluster.";
    if (!trial.of) return [heading("What-if", about), h("section.card", {}, empty("There is no ClusterQueue yet", "Once there is one, its quota can be tried here."))];
    const options = [...trial.queues.map((name) => [`ClusterQueue/${name}`, name]), ...trial.cohorts.map((name) => [`Cohort/${name}`, `${name} (cohort)`])];
    return [
      heading("What-if", about, choice("Quota of", "of", trial.of, options, "set")),
      card(trial.of.replace("/", " "), null, form(trial, context.query)),
      answer(trial, context),
    ];
  },
};
