// The state of a tab. Every choice is in the URL, so any view can be bookmarked and shared.

import { withoutClosedLinks } from "./access.js";
import { h, render } from "./dom.js";
import { clock } from "./format.js";
import { call, follow, isPassing, keepCredential, server } from "./live.js";
import { amended } from "./parts.js";
import { route } from "./routes.js";
import { namespaceFilter, placeholder, shell, signIn } from "./shell.js";

const TYPING = 200;
const RETRY = 1000;
const THEME = "berth-theme";

/** @type {Reading<Session>} */
let visitor = {};
/** @type {Record<string, Reading<unknown>>} */
let readings = {};
let polling = new AbortController();
let shownPath = "";
let heardAt = 0;
let typing = 0;
/** Where to scroll once the page that the history has led to is drawn. @type {number | undefined} */
let placeToRestore;

function here() {
  const { page, parts } = route(location.pathname);
  return { page, context: { parts, query: new URLSearchParams(location.search), now: Date.now() + server.skew } };
}

/** @param {Reading<unknown>} reading */
function trouble({ data, fault }) {
  const since = `This is the cluster as it was at ${clock(heardAt, Date.now())}. Trying again…`;
  if (data && fault) return `${fault.status === 0 ? "The connection is lost." : fault.message} ${since}`;
  if (fault?.status === 0) return "The connection is lost. Trying again…";
  return server.isCutOff ? "The dashboard has lost the API server, so this may be out of date. Trying again…" : undefined;
}

function draw() {
  const [root, { page, context }] = [document.getElementById("app") ?? document.body, here()];
  const theme = (document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system");
  const title = page?.title(context) ?? "No such page";
  document.title = `${title} · Berth`;
  if (visitor.fault?.status === 401) return render(root, signIn(visitor.fault));
  const main = visitor.data ? (Object.values(readings)[0] ?? {}) : visitor;
  const fault = page ? main.fault : { status: 404, message: "There is nothing at this address." };
  const content = page && main.data ? page.render(main.data, context, readings) : placeholder(title, fault);
  const state = { session: visitor.data, section: page?.section, namespace: context.query.get("namespace") ?? "", theme, trouble: trouble(main) };
  const filter = page?.isNamespaced && visitor.data && namespaceFilter(visitor.data, context.query);
  const whole = shell(state, h("div.page", { key: location.pathname }, filter, content));
  render(root, visitor.data ? withoutClosedLinks(whole, visitor.data, context) : whole);
}

/** Puts what the server has chosen in the address, so that it stays. @param {Record<string, string | undefined>} choices */
function pin(choices) {
  const { query } = here().context;
  const missing = Object.entries(choices).filter(([name, value]) => value && !query.get(name));
  if (missing.length === 0) return;
  missing.forEach(([name, value]) => query.set(name, String(value)));
  history.replaceState(history.state, "", `?${query}`);
  open();
}

/** Drops what was typed, so that the fields say what the address says. @param {string} selector */
function resetFields(selector) {
  for (const field of document.querySelectorAll(selector)) {
    if (field instanceof HTMLInputElement) field.value = field.defaultValue;
  }
}

/** Starts to follow what the address asks for. */
function open() {
  const { page, context } = here();
  const home = visitor.data?.seesAll ? undefined : visitor.data?.namespaces[0];
  if (home && !context.query.has("namespace")) {
    context.query.set("namespace", home);
    history.replaceState(null, "", `?${context.query}`);
  }
  polling.abort();
  polling = new AbortController();
  // Within a page, what is shown stays until its replacement has come.
  const before = shownPath === location.pathname ? readings : {};
  [shownPath, readings] = [location.pathname, {}];
  for (const [view, query] of Object.entries(page && visitor.data ? page.views(context) : {})) {
    readings[view] = before[view] ?? {};
    follow(`${view}?${query}`, polling.signal, (reading) => {
      if (reading.fault?.status === 401) return leave(reading.fault);
      if (!reading.fault) heardAt = Date.now();
      readings[view] = reading;
      draw();
      if (!reading.data || view !== Object.keys(readings)[0]) return;
      if (placeToRestore !== undefined) scrollTo(0, placeToRestore);
      placeToRestore = undefined;
      pin(page?.choices?.(reading.data) ?? {});
    });
  }
  draw();
}

/** @param {Fault} fault */
function leave(fault) {
  visitor = { fault };
  shownPath = "";
  open();
}

async function enter() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  let refusal;
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    const { data, fault } = await call("session", "POST", token);
    if (data) keepCredential("session", data.token);
    refusal = fault;
  }
  visitor = await call("session");
  if (visitor.fault?.status === 401 && refusal?.status === 401) visitor = { fault: refusal };
  if (visitor.fault && isPassing(visitor.fault)) setTimeout(enter, RETRY);
  open();
}

/** @param {string} href */
function go(href, replaces = false) {
  const [url, namespace] = [new URL(href, location.href), here().context.query.get("namespace")];
  const isElsewhere = url.pathname !== location.pathname;
  if (namespace && !href.startsWith("?") && !url.searchParams.has("namespace")) url.searchParams.set("namespace", namespace);
  clearTimeout(typing);
  placeToRestore = undefined;
  history.replaceState({ place: scrollY }, "");
  history[replaces ? "replaceState" : "pushState"](null, "", url);
  open();
  resetFields(".page form input");
  if (isElsewhere) {
    document.getElementById("main")?.focus();
    scrollTo(0, 0);
  }
}

/** @param {HTMLInputElement | HTMLSelectElement} field */
function adopt(field) {
  const dropped = (field.dataset.resets ?? "").split(" ").map((name) => [name, ""]);
  const { query } = here().context;
  if (field.value.trim() === (query.get(field.name) ?? "")) return;
  go(amended(query, { ...Object.fromEntries(dropped), [field.name]: field.value.trim() }), field.type === "search");
}

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element ? event.target.closest("a[href], button[name=sign-out]") : null;
  const href = target?.getAttribute("href");
  if (target instanceof HTMLButtonElement) {
    keepCredential(null);
    history.replaceState(null, "", "/");
    leave({ status: 401, message: "", credential: "token" });
  } else if (href && !href.startsWith("#") && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(href);
  }
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  if ("parameter" in target.dataset) adopt(target);
  if (target.name === "theme") localStorage.setItem(THEME, target.value);
  draw();
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "search") {
    clearTimeout(typing);
    typing = setTimeout(adopt, TYPING, target);
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!(event.target instanceof HTMLFormElement)) return;
  const [form, { page, context }] = [new FormData(event.target), here()];
  if (event.target.name === "sign-in") {
    keepCredential("cluster", String(form.get("token")).trim());
    enter();
  } else if (page?.submit) {
    go(`?${page.submit(form, context)}`);
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener("popstate", () => {
  if (location.hash.startsWith("#token=")) return enter();
  clearTimeout(typing);
  placeToRestore = history.state?.place;
  open();
  resetFields(".shell input");
});
draw();
enter();
