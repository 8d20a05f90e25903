// Drives a page in Chromium. `tests/end_to_end/page.rs` makes the page, and describes it in CASE.

import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const given = JSON.parse(process.env.CASE);
const { browserPath, pagePath, changedPagePath, emptyPagePath, names, deadLine } = given;
const address = pathToFileURL(pagePath).href;

let browser, page, faults;

before(async () => {
  browser = await chromium.launch({ executablePath: browserPath, timeout: 200_000 });
});
after(() => browser.close());

beforeEach(async () => {
  page = await browser.newPage({ viewport: { width: 1366, height: 768 }, offline: true });
  page.setDefaultTimeout(60_000);
  faults = [];
  page.on("console", (message) => faults.push(`console: ${message.text()}`));
  page.on("pageerror", (error) => faults.push(`error: ${error.message}`));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("request", (request) => {
    const isPage = request.isNavigationRequest() && request.url().startsWith("file:");
    if (!isPage) faults.push(`request: ${request.url()}`);
  });
});
afterEach(async () => {
  await page.close();
  assert.deepEqual(faults, []);
});

const texts = (selector) => page.locator(selector).allTextContents();
const shown = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

async function openTab(title) {
  await page.locator("#tabs a", { hasText: title }).click();
  await shown('#tabs [aria-current="true"]', title);
}

test("every view shows foreign names as text, and fits the window", async () => {
  await page.goto(address);
  assert.ok((await page.textContent("h1")).includes(names.argument));
  const expected = {
    Overview: [names.function, "<b>bold</b>"],
    Findings: [names.function, names.file],
    Source: [names.file, "</script><b>bold</b>", "<!-- <script>"],
    "Flame graph": [names.file],
    Locality: ["Simulated caches"],
    Objects: [names.object],
    Phases: ["Timeline", "Phase 0", "Stable calls", names.file],
  };
  assert.deepEqual(await texts("#tabs a"), Object.keys(expected));
  for (const [title, words] of Object.entries(expected)) {
    await openTab(title);
    const text = await page.textContent("main");
    words.forEach((word) => assert.ok(text.includes(word), `${word} in ${title}`));
    assert.doesNotMatch(text, /NaN|undefined|(?!\n)\p{Cc}|\u202e/u, title);
    assert.equal(await page.locator("img, main script").count(), 0, title);
    assert.equal(await page.$eval("main", (main) => main.scrollWidth - main.clientWidth), 0, title);
  }
});

test("findings sort both ways", async () => {
  await page.goto(`${address}#findings`);
  const shares = async () => (await texts(".list .meter b")).map((text) => parseFloat(text) || 0);
  await page.getByRole("button", { name: "Share" }).click();
  const falling = await shares();
  assert.ok(falling[0] > falling.at(-1));
  assert.deepEqual(
    falling,
    falling.toSorted((a, b) => b - a),
  );
  await page.getByRole("button", { name: "Share" }).click();
  assert.equal((await shares())[0], 0);
  await page.getByRole("button", { name: "Kind" }).click();
  const kinds = await texts(".list .kind");
  assert.deepEqual(
    kinds,
    kinds.toSorted((a, b) => a.localeCompare(b, "en")),
  );
});

test("the keyboard searches, steps through findings and opens the source", async () => {
  await page.goto(address);
  await page.keyboard.press("2");
  await shown(".list .current .rank", /^1$/);
  await page.keyboard.press("j");
  await shown(".list .current .rank", /^2$/);
  await page.keyboard.press("/");
  await page.keyboard.type(`dead stores ${names.file}:${deadLine} never`);
  assert.deepEqual(await texts(".list td a"), [`${names.file}:${deadLine}`]);
  await page.keyboard.press("Enter");
  await shown(".detail .listing .current", "the dead store");
  await page.keyboard.press("s");
  await shown(`.source .current[data-line="${deadLine}"]`, "the dead store");
  await shown(".source .instruction", /movq/);
  await page.locator(".source .current button").click();
  assert.equal(await page.locator(".source .instruction").count(), 0);
  await page.locator('.source .current .mark[href*="dead_store"]').click();
  await shown(".detail .kind", "Dead stores");
});

test("a link opens its finding, with the dataflow graph and the origin", async () => {
  await page.goto(address);
  await page.locator(".teaser", { hasText: "Trivial operations" }).first().click();
  await shown(".dataflow");
  const link = page.url();
  await page.goto("about:blank");
  await page.goto(link);
  await shown(".detail h2", names.function);
  await shown(".dataflow li.root", /mulsd/);
  await shown(".dataflow li.slice", /divsd/);
  await shown(".dataflow li.origin", "main");
  assert.ok((await page.locator(".dataflow path.slice").count()) > 0);
  await page.goto(`${address}#findings/no-such-finding`);
  await shown(".detail", "does not list");
});

test("a flame graph zooms, and its leaves lead to findings", async () => {
  await page.goto(`${address}#flame/instructions`);
  const frame = page.locator(".flame button", { hasText: /^all$/ });
  const width = async (name) =>
    (await page.locator(".flame button", { hasText: name }).first().boundingBox()).width;
  const whole = (await frame.boundingBox()).width;
  assert.ok((await width(names.function)) < whole - 1);
  await page.locator(".flame button", { hasText: names.function }).click();
  assert.ok((await width(names.function)) > whole - 1);
  await page.locator(".choices a", { hasText: "Silent stores" }).click();
  await shown(".status", "bytes stored");
  await page.locator(".flame button", { hasText: names.function }).focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await shown(".detail .kind", "Silent stores");
});

test("both plots have every curve, and predictions are dashed", async () => {
  await page.goto(`${address}#locality`);
  const legend = ["1 core, measured", "2 cores, measured", "4 cores, predicted"];
  assert.deepEqual(await texts(".legend span"), legend);
  const dashes = await page.$$eval(".plots .curve", (lines) =>
    lines.map((line) => getComputedStyle(line).strokeDasharray !== "none"),
  );
  assert.deepEqual(dashes, [false, false, true, false, false, true]);
});

test("the theme follows the system, and a key changes it", async () => {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.goto(address);
  const red = () =>
    page.$eval("body", (body) => Number(getComputedStyle(body).backgroundColor.match(/\d+/)[0]));
  assert.ok((await red()) < 50);
  await page.keyboard.press("t");
  assert.ok((await red()) > 200);
});

test("a changed file is said, and not shown", async () => {
  await page.goto(`${pathToFileURL(changedPagePath).href}#findings`);
  await shown(".detail .notice", "has changed since the recording");
  await shown(".detail .instruction.current");
  assert.ok(!(await page.content()).includes("the dead store"));
});

test("a page that lists no findings does not clear the run", async () => {
  await page.goto(pathToFileURL(emptyPagePath).href);
  await shown(".conclusion", "--top leaves them out");
  assert.deepEqual(await texts(".clean"), []);
});
