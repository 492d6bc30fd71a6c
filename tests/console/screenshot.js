/** Makes the README's picture, of a shop that has had some minutes of calls. */

import { setTimeout as sleep } from "node:timers/promises";
import { launch, open } from "./browser.js";
import { Namespace } from "./cluster.js";
import { openShop } from "./shop.js";

const MINUTES = 11;
const ITEMS = [...Array(30).fill("tea"), ...Array(15).fill("cake"), "scone"];

const ns = new Namespace("shop");
const browser = await launch();
try {
  await openShop(ns);
  for (let second = 0; second < MINUTES * 60; second++) {
    const calls = Math.round(Math.random() * (3 + 2 * Math.sin(second / 50)));
    for (let call = 0; call < calls; call++)
      await ns.call(`checkout?item=${ITEMS[Math.floor(Math.random() * ITEMS.length)]}`);
    await sleep(1000);
  }
  const page = await open(browser, await ns.console());
  await page.getByRole("link", { name: "checkout" }).click();
  await page.getByRole("img", { name: /^Calls a minute/ }).waitFor();
  await page.screenshot({ path: new URL("../../docs/console.png", import.meta.url).pathname });
} finally {
  await browser.close();
  ns.remove();
}
