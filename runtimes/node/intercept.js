/** Puts code of ours around Node's functions, and takes it out again. */
"use strict";

const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");

/** @typedef {(proceed: () => any, values: any[]) => any} Around */
/** @typedef {"entry" | "list" | "tree"} Reach What a function of `fs` may see of the path that it is given. */

/** @type {Record<Reach, string>} Each also stands for its synchronous and its promise form. */
const FILE_FUNCTIONS = {
  entry: `access appendFile chmod chown copyFile exists lchown link lstat lutimes mkdir open openAsBlob readFile readlink
    realpath stat statfs truncate unlink utimes watchFile writeFile`,
  list: "opendir readdir rmdir watch",
  tree: "cp glob rename rm",
};

class Intercepts {
  /** @type {(() => void)[]} */
  #undo = [];
  #active = true;

  /**
   * @param {any} owner
   * @param {string} name Passed over if this release of Node lacks it.
   * @param {Around} around
   */
  around(owner, name, around) {
    const original = owner?.[name];
    if (typeof original !== "function") return;
    /** @type {Around} */
    const run = (proceed, values) => (this.#active ? around(proceed, values) : proceed());
    // A proxy keeps the function's name, length and properties, such as its promise form.
    const proxy = new Proxy(original, {
      apply: (target, self, values) => run(() => Reflect.apply(target, self, values), values),
      construct: (target, values, kind) => run(() => Reflect.construct(target, values, kind), values),
    });
    owner[name] = proxy;
    this.#undo.push(() => {
      // A library may have wrapped it since.
      if (owner[name] === proxy) owner[name] = original;
    });
  }

  /**
   * @param {any} owner
   * @param {string} name
   * @param {(values: any[]) => void} before
   */
  before(owner, name, before) {
    this.around(owner, name, (proceed, values) => {
      before(values);
      return proceed();
    });
  }

  /** @param {(file: string, reach: Reach) => void} before Is given an absolute path. Streams open theirs through these. */
  beforeFileAccess(before) {
    /** @param {Reach} reach @returns {(values: any[]) => void} */
    const check =
      (reach) =>
      ([target, options]) => {
        const file = pathOf(Array.isArray(target) ? target[0] : target);
        if (file !== undefined) before(file, reach === "list" && options?.recursive ? "tree" : reach);
      };
    this.before(fs.realpath, "native", check("entry"));
    this.before(fs.realpathSync, "native", check("entry"));
    for (const reach of /** @type {Reach[]} */ (Object.keys(FILE_FUNCTIONS))) {
      for (const name of FILE_FUNCTIONS[reach].split(/\s+/)) {
        this.before(fs, name, check(reach));
        this.before(fs, `${name}Sync`, check(reach));
        this.before(fs.promises, name, check(reach));
      }
    }
  }

  /** Makes ES modules' named imports follow what has been put in. */
  publish() {
    syncBuiltinESMExports();
  }

  /** Copies that code has taken of the intercepted functions only pass calls on from now. */
  remove() {
    this.#active = false;
    for (const undo of this.#undo.splice(0).reverse()) undo();
    this.publish();
  }
}

/**
 * @param {any} target
 * @returns {string | undefined} Nothing for a descriptor, or for what `fs` will refuse.
 */
function pathOf(target) {
  try {
    const name = target instanceof Uint8Array ? Buffer.from(target).toString() : target;
    const file = typeof name === "string" ? name : name?.href && fileURLToPath(name);
    if (!file) return undefined;
    // Not normalized: `..` after a link leads to the parent of the link's target.
    return path.isAbsolute(file) ? file : `${process.cwd()}/${file}`;
  } catch {
    return undefined;
  }
}

module.exports = { Intercepts };
