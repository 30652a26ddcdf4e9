// A person at a browser.

import assert from "node:assert/strict";

import { PATIENCE, until } from "./stage.js";

/** Errors of scripts, breaches of the policy and requests elsewhere. Each fails its test. */
export const faults = [];

/** A tab with no credentials, far from UTC. */
export async function visit(browser, url) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1280, height: 800 }, timezoneId: "Asia/Kolkata" });
  context.setDefaultTimeout(PATIENCE);
  const tab = await context.newPage();
  tab.on("pageerror", (error) => faults.push(error.stack));
  tab.on("console", (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()));
  tab.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
  await tab.goto(url);
  return tab;
}

/** Waits until the text of `place`, with single spaces, has each of `patterns`. */
export async function shows(place, ...patterns) {
  let text;
  const has = (pattern) => (pattern instanceof RegExp ? pattern.test(text) : text.includes(pattern));
  const read = async () => (text = (await place.allInnerTexts()).join(" ").replace(/\s+/g, " "));
  await until(patterns, async () => (await read()) && patterns.every(has)).catch((error) => assert.fail(`${error.message} in: ${text}`));
}

export async function signIn(tab, token) {
  await tab.getByLabel("Token").fill(token);
  await tab.keyboard.press("Enter");
}

/** The ways around a page. Without a tab, each uses the one that `usual` returns. */
export function landmarks(usual) {
  const main = (tab = usual()) => tab.locator("main");
  return {
    main,
    card: (name, tab = usual()) => tab.getByRole("region", { name, exact: true }),
    follow: (name, tab = usual()) => main(tab).getByRole("link", { name, exact: true }).first().click(),
    section: (name, tab = usual()) => tab.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click(),
  };
}
