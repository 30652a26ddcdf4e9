// A reader of one namespace, at a dashboard that started late on a real API server.
// crates/berth/tests/dashboard.rs sets that up, and runs this file.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { launch } from "./stage.js";
import { faults, landmarks, shows, signIn, visit } from "./visitor.js";

let browser, page;
const { main, card, follow, section } = landmarks(() => page);

before(async () => {
  browser = await launch();
  page = await visit(browser, process.env.DASHBOARD);
  await signIn(page, process.env.TOKEN);
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser?.close());

test("the timeline has the run and the preemption that only the conditions record", async () => {
  await section("Workloads");
  await follow("victim");
  await shows(card("Timeline"), /Created .* Admitted .* Preempted for hotfix by .* Admitted/);
  await card("Timeline").locator(".band .running").first().waitFor();
  await follow("hotfix");
  await shows(card("It has preempted"), "victim");
});

test("no link leads to what the reader may not open, and a budget above is only counted", async () => {
  await section("LocalQueues");
  await follow("team");
  await shows(main(), "feeding team", "1 budget above this one");
  await shows(page.getByRole("navigation", { name: "Sections" }), /^Overview Workloads Capacity History Report LocalQueues$/);
  const paths = await page.locator("a[href^='/']").evaluateAll((links) => links.map((link) => link.pathname.split("/")[1]));
  assert.deepEqual([...new Set(paths)].sort(), ["", "capacity", "history", "localqueues", "report", "workloads"]);
});
