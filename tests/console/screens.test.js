import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { checkLooks, confirm, launch, open, press, sees } from "./browser.js";
import { Namespace, PYTHON_IMAGE, object, python, until } from "./cluster.js";
import { CHECKOUT, MARKUP, PASSWORD, openShop } from "./shop.js";

const ns = new Namespace();
let browser, editor, page;
const visit = (path) => page.goto(`${editor.base}/${path}`);
const row = (text) => page.getByRole("row").filter({ hasText: text });
const patch = (name, spec) => ns.kubectl("patch", name, "--type=merge", "--patch", JSON.stringify({ spec }));

before(async () => {
  await openShop(ns);
  browser = await launch();
  editor = await ns.console("edit");
  page = await open(browser, editor);
  for (let index = 0; index < 30; index++) await ns.call(`checkout?item=${index % 2 ? "tea" : "cake"}`);
  await ns.call(`checkout?item=${encodeURIComponent(MARKUP)}`);
});
afterEach(async () => {
  assert.deepEqual(page.faults.splice(0), []);
  assert.equal(await page.locator("main img").count(), 0);
  assert.ok(!(await page.content()).includes(PASSWORD));
});
after(() => browser.close().finally(() => ns.remove()));

test("the list has states, callers and figures, follows changes, and keeps its search", async () => {
  await row("checkout").getByRole("img", { name: "31 calls, 1 errors" }).waitFor();
  await row("invoices").getByText("LoadFailed").waitFor();
  await row("report").getByText("timer @every 20s").waitFor();
  await checkLooks(page, "functions");
  await page.getByRole("searchbox").pressSequentially("latecomer");
  await sees(page, "No function fits");
  ns.apply(python("latecomer", "def main(): pass"));
  await row("latecomer").waitFor();
  await page.reload();
  await row("latecomer").waitFor();
  assert.equal(await row("checkout").count(), 0);
  ns.kubectl("delete", "function/latecomer");
  await sees(page, "No function fits");
});

test("a function shows its charts and pods, and why it is not Ready", async () => {
  await visit("functions/checkout");
  await page.getByRole("img", { name: /^Calls a minute/ }).waitFor();
  await row("Serving").first().waitFor();
  await checkLooks(page, "overview");
  const [{ pod }] = ns.get("functionservicerecord/checkout").status.endpoints;
  await visit("functions/checkout/logs");
  await sees(page, "pricing cake");
  await visit("functions/checkout?span=day");
  await row(pod).waitFor();
  ns.kubectl("delete", "pod", pod, "--wait=false");
  await row(pod).getByText("Gone").waitFor();
  await visit("functions/invoices");
  await sees(page, "Not Ready: LoadFailed");
  await sees(page, "No module named 'reportlab'");
  await checkLooks(page, "not-ready");
});

test("an exception leads to its call's lines, and the log is live and stays text", async () => {
  await visit("functions/checkout/errors");
  await page.getByText("Trace", { exact: true }).click();
  await sees(page, "in price");
  await checkLooks(page, "exceptions");
  await page.getByRole("link", { name: "The last call's lines" }).click();
  await sees(page, `pricing ${MARKUP}`);
  assert.equal(await page.getByText("pricing tea").count(), 0);
  await page.getByRole("link", { name: "Show all" }).click();
  await sees(page, "pricing tea");
  await checkLooks(page, "logs");
  await page.getByRole("searchbox").fill("scone");
  await sees(page, "No line fits");
  await ns.call("checkout?item=scone");
  await sees(page, "pricing scone");
});

test("a call shows its reply and where the time went", async () => {
  await visit("functions/stock/call");
  await page.getByLabel("Method").selectOption("POST");
  await page.getByLabel("Headers").fill("Content-Type: application/json");
  await page.getByLabel("Body").fill(JSON.stringify(MARKUP));
  await press(page, "Send");
  await sees(page, "<img src=x");
  await sees(page, "loading it");
  await checkLooks(page, "call");
});

test("an edit warns of Git, and never overwrites someone else's", async () => {
  await visit("functions/stock/edit");
  await sees(page, "managed by Argo CD");
  await visit("functions/checkout/edit");
  await sees(page, "API_KEY");
  await page.getByLabel("Code").fill(CHECKOUT.replace("3", "4"));
  await press(page, "Review");
  await sees(page, "This will be applied");
  await checkLooks(page, "edit");
  // Playwright dismisses the question, and so stays.
  await page.getByRole("link", { name: "Logs" }).click();
  patch("function/checkout", { functionTimeout: 45 });
  await press(page, "Deploy");
  await sees(page, "Changed by someone else");
  assert.equal(ns.get("function/checkout").spec.code, CHECKOUT);
  await press(page, "Keep the fields that I changed");
  await press(page, "Review");
  await press(page, "Deploy");
  await until("the new code answers", async () => (await ns.call("checkout")).body.includes("4"));
  const { functionTimeout, env } = ns.get("function/checkout").spec;
  assert.deepEqual([functionTimeout, env[0].name], [45, "API_KEY"]);
});

test("versions show what differs and a canary's progress, and roll back", async () => {
  await visit("functions/checkout/versions");
  await sees(page, '+ PRICES = {"tea": 4');
  let version;
  await until("its version is known", () => (version = ns.get("function/checkout").status.version));
  ns.apply(
    object("FunctionAlias", "prod", { functionName: "checkout", version: "checkout-v1" }),
    object("HTTPTrigger", "prod", { prefix: `/${ns.name}/prod`, functionref: { name: "checkout", alias: "prod" } }),
    object("CanaryConfig", "next", {
      trigger: "prod",
      oldfunction: "checkout-v1",
      newfunction: version,
      weightincrement: 30,
    }),
  );
  await sees(page, `${version} 30%`);
  await checkLooks(page, "versions");
  await press(page, "Roll back to checkout-v1");
  await confirm(page, "Roll back");
  await sees(page, "Rolled back checkout");
  assert.equal(JSON.parse((await ns.call("checkout")).body).price, 3);
});

test("a dead letter is shown and redriven", async () => {
  await visit("functions/mailer/call");
  await page.getByLabel("Asynchronously").check();
  await press(page, "Send");
  await page.getByRole("link", { name: "Follow this call" }).click();
  await sees(page, "no such mailbox");
  await checkLooks(page, "async-call");
  await visit("calls?state=failed");
  await row("mailer").waitFor();
  await checkLooks(page, "async-calls");
  patch("function/mailer", { env: [{ name: "MENDED", value: "1" }] });
  await until("it is mended", () => {
    try {
      return ns.fissile("invoke", "mailer") === "sent";
    } catch {
      return false;
    }
  });
  await press(page, "Redrive");
  await confirm(page, "Redrive");
  await sees(page, "1 call queued again");
  await page.getByRole("link", { name: "Succeeded" }).click();
  await row("mailer").waitFor();
});

test("a run is drawn live, and can be cancelled, resumed and signalled", async () => {
  ns.apply(object("WorkflowRun", "order-1", { workflowRef: "order", input: { customer: MARKUP } }));
  await visit("workflows?workflow=order");
  await row("order-1").waitFor();
  await checkLooks(page, "workflows");
  await page.getByRole("link", { name: "order-1" }).click();
  await page.getByRole("button", { name: /approval: Signal · waiting/ }).waitFor();
  await page.getByRole("button", { name: /^charge/ }).press("Enter");
  await page.reload();
  await page.getByRole("group", { name: "Input", exact: true }).getByText('"item": "tea"').waitFor();
  await page.getByRole("group", { name: "Output", exact: true }).getByText('"done"').waitFor();
  await checkLooks(page, "run");
  await press(page, "Cancel");
  await confirm(page, "Cancel it");
  await press(page, "Resume");
  await confirm(page, "Resume");
  await page.getByRole("button", { name: /approval: Signal · waiting/ }).waitFor();
  await press(page, "Signal");
  await page.getByLabel("Data, in JSON").fill('{"by": 12345678901234567890}');
  await confirm(page, "Send");
  await page.getByRole("group", { name: "Run's output" }).getByText("12345678901234567890").waitFor();
});

test("triggers and pools are shown, and a timer is suspended", async () => {
  const metadata = { address: `redis://me:${PASSWORD}@127.0.0.1:1` };
  ns.apply(
    object("MessageQueueTrigger", "orders", {
      messageQueueType: "redis",
      topic: "orders",
      functionref: { name: "stock" },
      metadata,
    }),
  );
  await visit("triggers");
  await row("@every 20s").getByText("Succeeded").waitFor();
  await row("redis orders").getByText("BrokerUnreachable").waitFor();
  assert.ok(!(await page.content()).includes(PASSWORD));
  await checkLooks(page, "triggers");
  await press(page, "Suspend");
  await confirm(page, "Suspend");
  await row("@every 20s").getByText("Suspended").waitFor();
  await visit("environments");
  await sees(page, /^[1-9] generic/);
  await sees(page, /^[1-9]\d* specialized/);
  await checkLooks(page, "environments");
  ns.apply(object("Environment", "a-typo", { runtime: { image: "fissile.local/pyton:dev" }, poolsize: 0 }));
  await sees(page, "fissile.local/pyton:dev");
  await page.locator("section", { hasText: "a-typo" }).getByRole("button", { name: "Change image" }).click();
  await page.getByLabel("Runtime image").fill(PYTHON_IMAGE);
  await confirm(page, "Change it");
  await sees(page, "Changed the image of a-typo");
  assert.equal(ns.get("environment/a-typo").spec.runtime.image, PYTHON_IMAGE);
});

test("an administrator sees the platform's parts, and an editor only that it answers", async () => {
  await visit("platform");
  await sees(page, "You may not see this");
  await sees(page, "Leading");
  const admin = await ns.console();
  const own = await open(browser, admin);
  await own.getByRole("link", { name: "Platform" }).click();
  await own
    .getByRole("row", { name: /^router/ })
    .getByText("Ready")
    .waitFor();
  await checkLooks(own, "platform");
  await own.getByLabel("Namespace", { exact: true }).fill("default");
  await own.keyboard.press("Enter");
  await own.waitForURL(/\/n\/default\/platform/);
  await own.close();
});

test("a viewer sees objects and live logs, changes nothing, and is told when the console stops", async () => {
  const viewer = await ns.console("view");
  const own = await open(browser, viewer);
  await sees(own, "Calls and errors take the role");
  assert.equal(await own.getByText("New function").count(), 0);
  await ns.call("checkout?item=cake");
  for (const [path, text] of [
    ["functions/checkout/logs", "pricing cake"],
    ["functions/checkout/errors", "You may not see this"],
    ["functions/checkout/call", "You may not call"],
    ["functions/checkout/edit", "You may not change"],
    ["functions/absent", "has no such function"],
    ["calls", "You may not see this"],
    ["../kube-system/functions", "You may not see this"],
    ["functions/checkout", "You may not see its figures"],
  ]) {
    await own.goto(`${viewer.base}/${path}`);
    await sees(own, text);
  }
  const remove = `fetch("/api/n/${ns.name}/functions/checkout/delete", {method: "POST", headers: {Authorization: "Bearer " + localStorage.token}})`;
  assert.equal(await own.evaluate(`${remove}.then((it) => it.status)`), 403);
  viewer.stop();
  await sees(own, "Disconnected: this may be out of date");
  await checkLooks(own, "denied-and-disconnected");
  await own.close();

  const stranger = await browser.newPage();
  await stranger.goto(editor.base);
  await sees(stranger, "Not signed in");
  await stranger.goto(editor.address);
  await sees(stranger, "checkout");
});

test("the keyboard alone reaches a function and calls it", async () => {
  await visit("functions?q=report");
  await row("report").waitFor();
  const tabTo = (name) =>
    until(
      `${name} has the focus`,
      async () => {
        await page.keyboard.press("Tab");
        return (await page.evaluate("document.activeElement.textContent")) === name;
      },
      15,
    );
  for (const name of ["report", "Call", "Send"]) {
    await tabTo(name);
    await page.keyboard.press("Enter");
  }
  await page.getByRole("group", { name: "Body of the reply" }).getByText("ok").waitFor();
});
