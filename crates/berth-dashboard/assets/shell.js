// What surrounds every page, and what stands in for one.

import { h } from "./dom.js";
import { amended, choice, empty, heading, icon, link, warning } from "./parts.js";

const NAVIGATION = [
  [["/", "Overview", "overview"], ["/workloads", "Workloads", "list"], ["/capacity", "Capacity", "flavor"], ["/schedule", "Schedule", "schedule"],
    ["/topology", "Topology", "topology"], ["/what-if", "What-if", "trial"]],
  [["/history", "History", "waiting"], ["/report", "Report", "report"]],
  [["/clusterqueues", "ClusterQueues", "queue"], ["/localqueues", "LocalQueues", "local"], ["/cohorts", "Cohorts", "cohort"],
    ["/flavors", "Flavors", "flavor"]],
];
const brand = h("a.brand", { href: "/" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Berth");

/** One who may not see all can type a namespace that was not offered. @param {Session} session @param {string} namespace */
function scope({ seesAll, namespaces }, namespace) {
  const known = [...new Set([...namespaces, namespace])].filter(Boolean);
  if (seesAll && known.length < 200) return choice("Namespace", "namespace", namespace, [["", "All namespaces"], ...known]);
  return h("label.field", {}, h("span", {}, "Namespace"),
    h("input", { name: "namespace", value: namespace, list: "namespaces", "data-parameter": true, autocomplete: "off", "aria-label": "Namespace" }),
    h("datalist", { id: "namespaces" }, known.map((name) => h("option", { value: name }))));
}

/**
 * @param {{session?: Session, section?: string, namespace: string, theme: string, trouble?: string}} state
 * @param {Child} content
 */
export function shell({ session, section, namespace, theme, trouble }, content) {
  const entry = (/** @type {string[]} */ [href, text, shape]) => h("a.section", { href, "aria-current": href === section && "page" }, icon(shape), text);
  const themes = ["System", "Light", "Dark"].map((name) => h("option", { value: name.toLowerCase() }, name));
  return h("div.shell", { key: "shell" },
    h("a.skip", { href: "#main" }, "Skip to the content"),
    h("aside", {}, brand,
      h("nav", { "aria-label": "Sections" }, NAVIGATION.map((group) => h("div", {}, group.map(entry)))),
      h("div.settings", {},
        session && scope(session, namespace),
        h("label.field", {}, h("span", {}, "Theme"), h("select", { name: "theme", value: theme, "aria-label": "Theme" }, themes)),
        session?.user && h("p.user", {}, h("span", { title: session.user }, session.user), h("button", { name: "sign-out" }, "Sign out")),
        h("p.pulse", { class: trouble ? "lost" : null }, trouble ? "Not live" : "Live · read-only"),
        h("small", {}, "Times are in UTC"))),
    h("main", { id: "main", tabindex: -1, class: trouble ? "stale" : null }, h("div.notice", {}, trouble && warning(trouble)), content));
}

/** The filter goes along from page to page, so each page that it narrows says so. @param {Session} session @param {URLSearchParams} query */
export const namespaceFilter = ({ seesAll }, query) =>
  query.get("namespace") && h("p.filter", { role: "note" }, "Only namespace ", h("strong", {}, query.get("namespace")), " is shown. ",
    seesAll && link(amended(query, { namespace: "" }), "Show all namespaces"));

/** @param {Fault} fault */
export function signIn({ credential, message }) {
  const byToken = h("form", { name: "sign-in" },
    h("p", {}, "Paste a Kubernetes token. You will see what it may read, and nothing can be changed from here."),
    h("label.field", {}, h("span", {}, "Token"), h("input", { name: "token", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" })),
    h("button.primary", {}, "Sign in"),
    h("p.faint", {}, "For a ServiceAccount: ", h("code", {}, "kubectl create token NAME")));
  const byLink = h("p", {}, "Open the newest link that ", h("code", {}, "berth ui"), " or ", h("code", {}, "berth sandbox"), " has printed. Each link works once.");
  return h("main.door", {}, h("div.card", {}, brand, h("h1", {}, "Sign in"), message && warning(message), credential === "token" ? byToken : byLink));
}

/** @param {string} title @param {Fault} [fault] */
export function placeholder(title, fault) {
  /** @type {Record<number, string>} */
  const verdicts = { 0: "No connection", 403: "Not allowed", 404: "Not found", 503: "One moment" };
  const help = fault?.status === 403 ? ` ${fault.message.includes("in namespace") ? "Choose another namespace, or ask" : "Ask"} an administrator for the right.` : [" ", link("/", "Go to the overview")];
  const content = fault ? empty(verdicts[fault.status] ?? "This cannot be shown", fault.message, fault.status !== 503 && help) : empty("Loading…");
  return [heading(title, null), h("section.card", { "aria-busy": !fault && "true" }, content)];
}
