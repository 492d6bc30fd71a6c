/** A small shop, with something for every screen. */

import { PYTHON_IMAGE, object, python, until } from "./cluster.js";

export const MARKUP = `<img src=x onerror="document.title='run'">`;
export const PASSWORD = "s3cret-value";

export const CHECKOUT = `import time
from flask import request

PRICES = {"tea": 3, "cake": 5}


def price(item):
    return PRICES[item]


def main():
    item = request.args.get("item", "tea")
    print("pricing", item)
    time.sleep(0.004 * len(item))
    return {"item": item, "price": price(item)}
`;
const MAILER = `import os

def main():
    return ("sent", 200) if os.environ.get("MENDED") else ("no such mailbox", 400)
`;
const ECHO = `from flask import request

def main():
    return {"done": request.get_json(silent=True)}
`;

const task = (name, more) => ({ type: "Task", function: { name }, ...more });
const ORDER = {
  startAt: "price",
  states: {
    price: task("checkout", { resultPath: "$.quote", next: "prepare" }),
    prepare: {
      type: "Parallel",
      resultPath: "$.prepared",
      next: "approval",
      catch: [{ errorType: "Fission.All", next: "refused" }],
      branches: ["reserve", "charge"].map((name) => ({
        startAt: name,
        states: { [name]: task("stock", { inputPath: "$.quote", end: true }) },
      })),
    },
    approval: { type: "Signal", signal: "approve", resultPath: "$.approval", next: "ship" },
    ship: task("stock", { inputPath: "$.approval", end: true }),
    refused: { type: "Fail" },
  },
};

export async function openShop(ns) {
  const secret = { name: "API_KEY", valueFrom: { secretKeyRef: { name: "keys", key: "api" } } };
  const fromGit = python("stock", ECHO, { requestsPerPod: 4 });
  fromGit.metadata.annotations = { "argocd.argoproj.io/tracking-id": "shop" };
  const broken = python("invoices", "import reportlab\n");
  broken.metadata.annotations = { "fissile.io/verify": "true" };
  ns.apply(
    { apiVersion: "v1", kind: "Secret", metadata: { name: "keys" }, stringData: { api: PASSWORD } },
    object("Environment", "python", { runtime: { image: PYTHON_IMAGE }, poolsize: 3 }),
    python("checkout", CHECKOUT, { versioning: { mode: "auto" }, env: [secret], requestsPerPod: 8, idletimeout: 900 }),
    python("mailer", MAILER, { invocation: {} }),
    python("report", "def main():\n    return 'ok'\n"),
    fromGit,
    broken,
    ns.route("checkout"),
    object("TimeTrigger", "report", { cron: "@every 20s", functionref: { name: "report" } }),
    object("Workflow", "order", ORDER),
  );
  ns.ready("function/checkout", "function/mailer", "httptrigger/checkout", "workflow/order");
  await until("it has a version", () => ns.get("function/checkout").status.version);
}
