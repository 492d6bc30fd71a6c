/** A namespace of the local cluster, and consoles that act in it as different users. */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export const PYTHON_IMAGE = "fissile.local/python:dev";

export function object(kind, name, spec, metadata = {}) {
  return { apiVersion: "fission.io/v1", kind, metadata: { name, ...metadata }, spec };
}

export function python(name, code, more = {}) {
  return object("Function", name, { environment: { name: "python" }, code, ...more });
}

export async function until(what, check, seconds = 60) {
  const deadline = Date.now() + seconds * 1000;
  while (!(await check())) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`);
    await sleep(200);
  }
}

export class Namespace {
  #folder = mkdtempSync(path.join(tmpdir(), "console-"));
  #consoles = [];

  constructor(name = `e2e-console-${Math.random().toString(16).slice(2, 8)}`) {
    this.name = name;
    this.kubectl("create", "namespace", name);
  }

  kubectl(...words) {
    return execFileSync("kubectl", ["--namespace", this.name, ...words], { encoding: "utf8" });
  }

  fissile(...words) {
    return execFileSync("fissile", ["--namespace", this.name, ...words], { encoding: "utf8", stdio: "pipe" });
  }

  file(name, content) {
    writeFileSync(path.join(this.#folder, name), content);
    return path.join(this.#folder, name);
  }

  apply(...items) {
    this.kubectl(
      "apply",
      "--server-side",
      "--force-conflicts",
      "--filename",
      this.file("objects.json", JSON.stringify({ apiVersion: "v1", kind: "List", items })),
    );
  }

  ready(...names) {
    this.kubectl("wait", "--for=condition=Ready", "--timeout=90s", ...names);
  }

  get(name) {
    return JSON.parse(this.kubectl("get", name, "--output=json"));
  }

  route(name) {
    return object("HTTPTrigger", name, {
      prefix: `/${this.name}/${name}`,
      methods: ["GET", "POST"],
      functionref: { name },
    });
  }

  async call(target, options) {
    const response = await fetch(`http://router.fissile-system/${this.name}/${target}`, options);
    return { status: response.status, body: await response.text() };
  }

  /** With no role, it acts as the cluster's administrator. */
  async console(role) {
    const config = JSON.parse(this.kubectl("config", "view", "--flatten", "--output=json"));
    const account = `${role}-${this.#consoles.length}`;
    if (role) {
      this.kubectl("create", "serviceaccount", account);
      this.kubectl(
        "create",
        "rolebinding",
        account,
        `--clusterrole=${role}`,
        `--serviceaccount=${this.name}:${account}`,
      );
      config.users[0].user = { token: this.kubectl("create", "token", account).trim() };
    }
    const words = [
      "console",
      "--no-open",
      "--namespace",
      this.name,
      "--kubeconfig",
      this.file(account, JSON.stringify(config)),
    ];
    const child = spawn("fissile", words, { stdio: ["ignore", "pipe", "ignore"] });
    this.#consoles.push(child);
    const [address] = await once(createInterface(child.stdout), "line");
    return { address, base: `${new URL(address).origin}/n/${this.name}`, stop: () => child.kill() };
  }

  remove() {
    for (const child of this.#consoles) child.kill();
    this.kubectl("delete", "namespace", this.name, "--wait=false");
    rmSync(this.#folder, { recursive: true });
  }
}
