import assert from "node:assert/strict";
import { test } from "node:test";
import { checkLooks, confirm, launch, open, press, sees } from "./browser.js";
import { Namespace, until } from "./cluster.js";

for (const [language, title] of [
  ["python", "Python"],
  ["node", "Node.js"],
]) {
  test(`an editor gets from nothing to a running ${title} function, and deletes it`, async (t) => {
    const ns = new Namespace();
    const browser = await launch();
    t.after(() => browser.close().finally(() => ns.remove()));
    const page = await open(browser, await ns.console("edit"));
    assert.ok(!page.url().includes("token"));
    await sees(page, "No functions in");
    if (language === "python") await checkLooks(page, "empty");

    await page.getByRole("link", { name: "New function" }).first().press("Enter");
    await page.getByLabel("Name", { exact: true }).fill("Not a name");
    await page.getByLabel("Language").selectOption(language);
    await page.getByLabel("Runtime image").fill(`fissile.local/${language}:dev`);
    await page.getByLabel("Route").fill(`/${ns.name}/hello`);
    await page.getByLabel("Schedule").fill("often");
    await press(page, "Add a variable");
    await page.getByLabel("Name of variable 1").fill("REGION");
    await page.getByLabel("Value of variable 1").fill("eu");
    await press(page, "Review");
    await sees(page, '"Not a name"');
    await page.getByLabel("Name", { exact: true }).fill("hello");
    await press(page, "Review");
    await sees(page, "the schedule:");
    await page.getByLabel("Schedule").fill("@daily");
    await page.getByLabel("Schedule").press("Enter");
    await sees(page, "kind: TimeTrigger");
    assert.equal(ns.kubectl("get", "functions,environments", "--output=name"), "");
    if (language === "python") await checkLooks(page, "new");

    await press(page, "Deploy");
    await page.getByLabel("Path").fill("/?name=Ada");
    await page.getByLabel("Path").press("Enter");
    await sees(page, "Hello, Ada!");
    await page.getByRole("link", { name: "This call's log" }).click();
    await sees(page, "greeting Ada");
    await until("its route answers", async () => (await ns.call("hello")).body.includes("Hello, world!"));
    assert.deepEqual(ns.get("function/hello").spec.env, [{ name: "REGION", value: "eu" }]);

    await press(page, "Delete");
    await page.keyboard.press("Escape");
    ns.get("function/hello");
    await press(page, "Delete");
    await confirm(page, "Delete");
    await sees(page, "No functions in");
    assert.equal(ns.kubectl("get", "functions,httptriggers,timetriggers", "--output=name"), "");
    assert.deepEqual(page.faults, []);
  });
}
