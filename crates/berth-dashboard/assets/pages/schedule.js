// A ClusterQueue's running and coming jobs on a time axis.

import { h } from "../dom.js";
import { amounts, byScarcity, clock, number, share, span } from "../format.js";
import { card, choice, circumstance, empty, heading, keyOfName, legend, link, pager, path, workloadLink } from "../parts.js";

const MINUTE = 60_000;
const STEPS = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440].map((minutes) => minutes * MINUTE);
const MOST_TICKS = 8;

/** The past gets at most half of the axis. @param {Bar[]} bars @param {number} now */
function axis(bars, now) {
  const times = bars.flatMap((bar) => [bar.start, bar.end]).flatMap((time) => (time ? [Date.parse(time)] : []));
  const [past, future] = [now - Math.min(now, ...times), Math.max(now, ...times) - now];
  const ahead = Math.max(future || past, MINUTE) * 1.04;
  const [from, until] = [now - Math.max(Math.min(past, ahead), ahead / 25), now + ahead];
  const step = STEPS.find((it) => (until - from) / it <= MOST_TICKS) ?? Math.ceil((until - from) / MOST_TICKS / (1440 * MINUTE)) * 1440 * MINUTE;
  const first = Math.ceil(from / step) * step;
  const ticks = Array.from({ length: Math.ceil((until - first) / step) }, (_, place) => first + place * step);
  return { from, until, ticks, withSeconds: step < MINUTE };
}

/** @param {Bar} bar */
const kindOf = (bar) => (bar.state !== "waiting" ? (bar.backfilled ? "backfilled" : "running") : bar.booked ? "booked" : "expected");

/** @param {Bar[]} running @param {Bar[]} waiting @param {number} now */
function gantt(running, waiting, now) {
  const bars = [...running, ...waiting];
  const { from, until, ticks, withSeconds } = axis(bars, now);
  const left = (/** @type {number} */ time) => `left:${share(time - from, until - from)}`;
  const resource = bars.flatMap((bar) => Object.keys(bar.asks)).sort(byScarcity)[0];
  const largest = Math.max(...bars.map((bar) => bar.asks[resource] ?? 0));
  const draw = (/** @type {Bar} */ bar) => {
    if (bar.state === "reserved") return h("span.unplanned", { style: left(now) }, `Has quota, and ${circumstance(bar, now)}`);
    if (!bar.start) return h("span.unplanned", { style: left(now) }, bar.booked ? "Booked, behind a job without a time limit" : "No start can be told");
    const [start, end] = [Date.parse(bar.start), bar.end ? Date.parse(bar.end) : until];
    const words = `${kindOf(bar)} from ${clock(start, now)}, ${bar.end ? `until ${clock(end, now)} at the latest` : "with no time limit"}`;
    const style = `${left(start)};width:${share(end - Math.max(start, from), until - from)};--size:${share(bar.asks[resource] ?? 0, largest)}`;
    return h("span.bar", { class: `${kindOf(bar)}${bar.end ? "" : " endless"}`, style, title: words, role: "img", "aria-label": words });
  };
  const row = (/** @type {Bar} */ bar) =>
    h("li", { key: keyOfName(bar) },
      h("div", {}, workloadLink(bar), ["backfilled", "booked"].includes(kindOf(bar)) && h("span.flavor", {}, kindOf(bar)),
        h("small", {}, `${amounts(bar.asks)} · ${bar.limitSeconds === null ? "no limit" : span(bar.limitSeconds)}`),
        bar.until && h("small", {}, `Under notice ${circumstance(bar, now)}`)),
      h("div.track", {}, draw(bar)));
  const booked = waiting.find((bar) => bar.booked)?.start;
  const rules = h("div.rules", { "aria-hidden": "true" },
    ticks.map((tick) => h("span", { style: left(tick) }, h("b", {}, clock(tick, now, withSeconds)))),
    h("span.now", { style: left(now) }, h("b", {}, "Now")),
    booked && h("span.booking", { style: left(Date.parse(booked)), class: Date.parse(booked) > from + 0.8 * (until - from) ? "late" : null }, h("b", {}, `Booked for ${clock(Date.parse(booked), now, withSeconds)}`)));
  return h("div.scroll", {}, h("div.gantt", {}, rules, h("ol", { "aria-label": "Running" }, running.map(row)), h("ol", { "aria-label": "Waiting" }, waiting.map(row))));
}

/** @type {Page} */
export const schedule = {
  section: "/schedule",
  isNamespaced: true,
  title: () => "Schedule",
  choices: ({ queue }) => ({ queue }),
  views: ({ query }) => ({ schedule: query }),
  /** @param {Timetable} data */
  render({ queue, queues, schedule: plan }, { query, now }) {
    const about = "When each job runs, if all take their whole time limit. A thicker bar asks for more.";
    if (!plan) return [heading("Schedule", about), h("section.card", {}, empty("There is no ClusterQueue yet", "Each one has a schedule here."))];
    const { running, reserved, waiting, backfills } = plan;
    const idle = empty(`Nothing ${query.get("namespace") ? `of namespace ${query.get("namespace")} ` : ""}runs or waits in this queue`,
      "Jobs with the label ", h("code", {}, "kueue.x-k8s.io/max-exec-time-seconds"), " are drawn up to their limit.");
    return [
      heading("Schedule", about, choice("ClusterQueue", "queue", queue, queues)),
      card(`${number(running.total - reserved)} running, ${reserved > 0 ? `${number(reserved)} in checks, ` : ""}${number(waiting.total)} waiting`,
        legend(["used", "Running"], ["backfilled", "Backfilled"], ["booked", "Booked"], ["expected", "Expected"]),
        running.total + waiting.total > 0 ? gantt(running.rows, waiting.rows, now) : idle, pager(running, query)),
      h("p.footnote", {},
        backfills ? "This queue backfills: a later job starts early only if it does not delay the booked one. " : ["With ", h("code", {}, "berth/backfill"), ", the first job that waits gets a booked start. "],
        waiting.total > waiting.rows.length && `Only the first ${waiting.rows.length} that wait are drawn. `,
        link(path("clusterqueues", queue), "See the waiting line")),
    ];
  },
};
