/** A module that stands where the function's code will be, and makes its imports ahead. */
"use strict";

const Module = require("node:module");
const path = require("node:path");
const { callers } = require("./background");

const TELLING = ["id", "filename", "path", "paths", "exports", "require"];

class Importer {
  /** Whether a library has asked who imports it, as through `module.parent.filename`. */
  wasExamined = false;
  #module;
  /** @type {Record<string, (specifier: string) => unknown>} */
  #ways;

  /** @param {import("./layers").Layers} layers */
  constructor(layers) {
    const file = path.join(layers.root, "primed.cjs");
    /** @type {any} */
    const standIn = new Module(file);
    Object.assign(standIn, { filename: file, paths: Object(Module)._nodeModulePaths(layers.root) });
    // Both resolve from the file that they are written in.
    standIn._compile("module.exports = { require, import: (specifier) => import(specifier) };", file);
    this.#ways = standIn.exports;
    this.#module = standIn;

    for (const name of TELLING) {
      const value = standIn[name];
      Object.defineProperty(standIn, name, {
        get: () => {
          // Node's loader reads these too.
          if (layers.holds(callers({ withNode: true })[0]?.getFileName() ?? "")) this.wasExamined = true;
          return value;
        },
      });
    }
  }

  /**
   * @param {string} how `require` or `import`.
   * @param {string} specifier
   */
  load(how, specifier) {
    return this.#ways[how](specifier);
  }

  /**
   * Makes a primed module the child of the first of the function's modules to require it, as on a plain load.
   * @param {NodeJS.Module} child
   * @param {NodeJS.Module} parent
   */
  handOver(child, parent) {
    if (child.parent === this.#module) child.parent = parent;
  }
}

module.exports = { Importer };
