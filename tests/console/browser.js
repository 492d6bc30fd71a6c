/** Chromium, and the checks that every screen must pass. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

// hack/test-console installs them outside the clone.
const require = createRequire(`${process.env.CONSOLE_TOOLS}/`);
const { chromium } = require("playwright-core");
const axe = require("axe-core");

export const LAPTOP = { width: 1360, height: 860 };
export const PHONE = { width: 375, height: 740 };

export function launch() {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  });
}

/** `page.faults` has its uncaught errors, and what its content policy has blocked. */
export async function open(browser, { address }, options = {}) {
  const page = await browser.newPage({ viewport: LAPTOP, ...options });
  page.setDefaultTimeout(30_000);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && page.faults.push(message.text()),
  );
  await page.goto(address);
  await page.getByRole("heading", { name: "Functions" }).waitFor();
  return page;
}

export function sees(page, text) {
  return page.getByText(text).filter({ visible: true }).first().waitFor();
}

export function press(page, name) {
  return page.getByRole("button", { name, exact: true }).first().click();
}

export function confirm(page, name) {
  return page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
}

/** At both widths, light and dark. With SCREENSHOTS set to a folder, it saves each there. */
export async function checkLooks(page, name) {
  await page.evaluate(axe.source);
  for (const [size, viewport] of Object.entries({ phone: PHONE, laptop: LAPTOP })) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      const where = `${name}-${size}-${colorScheme}`;
      if (process.env.SCREENSHOTS)
        await page.screenshot({ path: `${process.env.SCREENSHOTS}/${where}.png`, fullPage: true });
      const { violations } = await page.evaluate("axe.run({resultTypes: ['violations'], preload: false})");
      const serious = violations.filter((it) => ["serious", "critical"].includes(it.impact));
      assert.deepEqual(
        serious.map((it) => `${where}: ${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`),
        [],
      );
      assert.ok(
        await page.evaluate("document.documentElement.scrollWidth <= innerWidth"),
        `${where} is wider than the window`,
      );
    }
  }
}
