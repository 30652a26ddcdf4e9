// Keeps links to what the visitor may not open out of a page.

import { h } from "./dom.js";
import { route } from "./routes.js";

/** @param {string} href @param {Session} session @param {Context} context */
function mayOpen(href, { closed }, context) {
  const { pathname, searchParams: query } = new URL(href, location.href);
  const { page, parts } = route(pathname);
  if (!page) return true;
  const [[view, parameters]] = Object.entries(page.views({ ...context, parts, query }));
  const namespace = parameters.get("namespace") || context.query.get("namespace") || "";
  return !closed[Object.hasOwn(closed, namespace) ? namespace : ""].includes(view);
}

/**
 * A name stays as text. What is only there to lead somewhere, such as a button, goes.
 * @param {Child} child @param {Session} session @param {Context} context
 * @returns {Child}
 */
export function withoutClosedLinks(child, session, context) {
  if (Array.isArray(child)) return child.map((it) => withoutClosedLinks(it, session, context));
  if (!child || typeof child !== "object") return child;
  const { href, ...props } = child.props;
  const children = child.children.map((it) => withoutClosedLinks(it, session, context));
  if (typeof href !== "string" || !href.startsWith("/") || mayOpen(href, session, context)) return { ...child, children };
  return /\b(button|section)\b/.test(String(props.class)) ? null : h("span", props, children);
}
