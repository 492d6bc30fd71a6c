import assert from "node:assert/strict";
import { test } from "node:test";
import { launch, open, sees } from "./browser.js";
import { Namespace, PYTHON_IMAGE, object, python, until } from "./cluster.js";

const FUNCTIONS = 5000;
/** From a key to its results on the screen. */
const SEARCH_MS = 100;

test("the list stays quick with 5,000 functions", async (t) => {
  const ns = new Namespace();
  const browser = await launch();
  t.after(() => browser.close().finally(() => ns.remove()));
  const items = Array.from({ length: FUNCTIONS }, (_, index) => python(`f${index}`, "def main(): pass"));
  ns.apply(object("Environment", "python", { runtime: { image: PYTHON_IMAGE }, poolsize: 1 }));
  ns.kubectl(
    "create",
    "--validate=false",
    "--output=name",
    "--filename",
    ns.file("all.json", JSON.stringify({ apiVersion: "v1", kind: "List", items })),
  );
  const served = await ns.console("edit");
  const page = await open(browser, served);
  await page.getByRole("searchbox").fill("idle");
  await until("all are Ready", () => page.getByText("of 5,000").isVisible(), 600);

  const began = Date.now();
  await page.goto(served.base);
  await sees(page, "of 5,000");
  const loading = Date.now() - began;
  const times = await page.evaluate(`(async () => {
    const box = document.querySelector("input[type=search]"), times = [];
    for (const text of ["f", "f4", "f49", "", "idle", "f1", "f499", "f4999", "f4999 idle"]) {
      const began = performance.now();
      box.value = text;
      box.dispatchEvent(new Event("input"));
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      times.push(performance.now() - began);
    }
    return times.sort((a, b) => a - b);
  })()`);
  t.diagnostic(`listed in ${loading} ms; a search takes ${times[4].toFixed(0)} ms, and at most ${times[8].toFixed(0)}`);
  assert.equal(await page.getByRole("row").count(), 2);
  assert.ok(times[4] < SEARCH_MS, `${times}`);
  ns.kubectl("delete", "function/f4999");
  await sees(page, "No function fits");
});
