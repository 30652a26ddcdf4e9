// What one namespace's queues have free, and where its jobs stand.

import { h } from "../dom.js";
import { capital, card, empty, heading, table } from "../parts.js";

/** @param {Sheet} sheet */
function section({ title, columns, rows, notes }) {
  /** @type {Column<string[]>[]} */
  const shown = columns.map((name, index) => ({ title: name === "GPUS" ? "GPUs" : capital(name.toLowerCase()), cell: (row) => row[index] }));
  return card(title, false, [rows.length > 0 && table(shown, rows, (row) => row.slice(0, 2).join(" ")), notes.map((note) => h("p.faint", {}, note))]);
}

/** @type {Page} */
export const capacity = {
  section: "/capacity",
  isNamespaced: true,
  title: () => "Capacity",
  views: ({ query }) => ({ capacity: query }),
  /** @param {{sheets: Sheet[]}} data */
  render: ({ sheets }) => [
    heading("Capacity", "What this namespace's queues have free, and where its jobs stand."),
    sheets.length > 0 ? sheets.map(section) : h("section.card", {}, empty("Choose a namespace")),
  ],
};
