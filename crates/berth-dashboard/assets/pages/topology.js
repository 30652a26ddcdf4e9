// A flavor's domains, by how full they are.

import { h } from "../dom.js";
import { amount, brief, clock, counted, percent, share } from "../format.js";
import { amended, card, choice, empty, heading, keyOfName, legend, link, pager, table, workloadLink } from "../parts.js";

/** Up to so many are drawn large. */
const ROOMY_NODES = 64;

/** @param {Site} site @param {URLSearchParams} query */
function map({ resource, levels, within, depth, sum, domains }, query) {
  const load = (/** @type {Domain} */ { used, capacity, free, unusable }) =>
    `${amount(resource, used)} of ${amount(resource, capacity)}${unusable > 0 ? ` (${amount(resource, free)} free)` : ""}`;
  const into = (/** @type {string[]} */ path) => path.length < levels.length && amended(query, { in: path.join("/") });

  /** @param {Domain} domain @param {string[]} path */
  function cell(domain, path) {
    const { name, used, capacity, pods, unusable, nodes } = domain;
    const words = [`${name}: ${load(domain)} ${brief(resource)}`, pods && `${counted(pods, "pod")} of the chosen job`, unusable && `${counted(unusable, "node")} cordoned, tainted, in maintenance or not ready`].filter(Boolean).join(", ");
    const props = { key: name, class: `${pods ? "chosen" : ""} ${unusable === nodes ? "down" : ""}`, style: `--full:${share(used, capacity)}`, title: words, "aria-label": words };
    const box = h("span.box", {}, pods > 0 ? h("b", {}, pods) : unusable === nodes && "×");
    const href = into(path);
    return h(href ? "a.cell" : "span.cell", { ...props, href, role: !href && "img" }, box, depth === 1 && h("span", {}, name, h("small", {}, load(domain))));
  }

  /** @param {Domain[]} all @param {string[]} above @returns {Child} */
  function level(all, above) {
    if (!all[0]?.children) return h("div.cells", { class: depth === 1 ? "named" : null }, all.map((it) => cell(it, [...above, it.name])));
    const group = (/** @type {Domain} */ it) =>
      h("div.domain", { key: it.name },
        h("header", {}, h("a.name", { href: into([...above, it.name]) }, it.name), h("span.faint", { title: load(it) }, percent(it.used, it.capacity))),
        level(it.children ?? [], [...above, it.name]));
    return h(above.length === within.length ? "div.domains" : "div.racks", {}, all.map(group));
  }
  return h("div.map", { class: sum.nodes <= ROOMY_NODES ? "roomy" : null }, level(domains.rows, within));
}

/** @param {Mover[]} movers @param {number} now */
function moves(movers, now) {
  /** @type {Column<Mover>[]} */
  const columns = [
    { title: "Workload", cell: workloadLink },
    { title: "When", cell: (it) => `${it.isDone ? "Moved at" : "Moving since"} ${clock(Date.parse(it.since), now)}` },
    { title: "For", cell: (it) => (it.gang ? workloadLink(it.gang) : it.isForGang ? "A job that is gone" : "Maintenance") },
  ];
  return card("Moves", "The latest, of jobs that still run", table(columns, movers, keyOfName));
}

/** @type {Page} */
export const topology = {
  section: "/topology",
  title: () => "Topology",
  views: ({ query }) => ({ topology: query }),
  /** @param {Site} site */
  render(site, { query, now }) {
    const { flavor, flavors, resource, resources, workload, workloads, levels, within, depth, sum, ended, domains } = site;
    if (flavors.length === 0) {
      const help = ["Make a Topology, and name it in a ResourceFlavor's ", h("code", {}, "spec.topologyName"), ". Its blocks, racks and nodes then appear here."];
      return [heading("Topology", "Where the pods are."), h("section.card", {}, empty("No flavor has a topology", help))];
    }
    const jobs = workloads.map((it) => [keyOfName(it), `${it.namespace}/${it.title}`]);
    const trail = [flavor, ...within].map((name, place) => [place > 0 && " / ", place < within.length ? link(amended(query, { in: within.slice(0, place).join("/") }), name) : name]);
    const unit = brief(levels[within.length + depth - 1]).replace("hostname", "node");
    const summary = `${amount(resource, sum.used)} of ${amount(resource, sum.capacity)} ${brief(resource)} in use on ${counted(sum.nodes, "node")}, ${amount(resource, sum.free)} free`;
    const notes = [
      sum.unusable > 0 && `What is idle on the ${counted(sum.unusable, "node")} marked as cordoned, tainted, in maintenance or not ready is not free. `,
      ended.amount > 0 && `In this flavor, ${amount(resource, ended.amount)} ${brief(resource)} are in use by pods that have ended. Their places are kept until their jobs end.`,
    ];
    return [
      heading("Topology", [trail, ` · each square is one ${unit}`, workload && ` · ${counted(sum.pods, "pod")} of the chosen job`, ended.chosen > 0 && `, of which ${ended.chosen} ended`],
        choice("Flavor", "flavor", flavor, flavors, "in workload resource"),
        choice("Resource", "resource", resource, resources),
        choice(query.get("namespace") ? `Mark a job of ${query.get("namespace")}` : "Mark a job", "workload", workload ?? "", [["", "None"], ...jobs, ...(workload && !jobs.some(([key]) => key === workload) ? [workload] : [])])),
      card(summary, legend(["used", "In use"], ["idle", "Free"], ["chosen", "The job's pods"], ["down", "Unusable"]),
        domains.total > 0 ? map(site, query) : empty("No node is here", "A node needs the flavor's labels, and one for each level: ", h("code", {}, levels.join(", "))),
        pager(domains, query, domains.limit)),
      site.moves.length > 0 && moves(site.moves, now),
      notes.some(Boolean) && h("p.footnote", {}, notes),
    ];
  },
};
