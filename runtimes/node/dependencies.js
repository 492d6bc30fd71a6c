/** What a process does about layers, from priming to the load, and what it has learned of their use. */
"use strict";

const { Imports } = require("./imports");
const { Layers } = require("./layers");
const { findEntry, load } = require("./loader");
const { guardPending } = require("./pending");
const { Declined, Priming, Refused } = require("./priming");

/** @typedef {{filepath: string, functionName: string, env: Record<string, string>, layers: string[], pending?: string}} Order */

class Dependencies {
  /** @type {{layers: Layers, imports: Imports} | undefined} */
  #placed;
  /** @type {Priming | undefined} */
  #priming;
  /** Settles when the requests to prime have been carried out, in turn. It stays rejected after a refusal. */
  #primed = Promise.resolve();

  /**
   * @param {string[]} folders At least one.
   * @param {string[]} names
   * @returns {Promise<void>} Rejects with `Refused`.
   */
  prime(folders, names) {
    this.#primed = this.#primed.then(async () => {
      if (!this.#fits(folders)) throw new Refused(null, "this runtime was primed with other layers");
      const { layers } = this.#place(folders);
      if (!this.#priming) {
        process.env.PATH = layers.withPrograms(process.env.PATH);
        this.#priming = new Priming(layers);
      }
      for (const name of names) await this.#priming.add(name);
    });
    return this.#primed;
  }

  /**
   * @param {Order} order
   * @returns {Promise<Function>} The handler. Rejects with `Declined`, or with what the load threw.
   */
  async load({ filepath, functionName, env, layers: folders, pending }) {
    await this.#primed.catch(() => {
      throw new Declined("priming failed in this runtime");
    });
    if (!this.#fits(folders)) throw new Declined("this runtime was primed with other layers");
    Object.assign(process.env, env);
    if (folders.length === 0) return load(findEntry(filepath, functionName));

    const { layers, imports } = this.#place(folders);
    process.env.PATH = layers.withPrograms(process.env.PATH);
    this.#priming?.beforeLoad(filepath);
    if (pending) guardPending(pending);
    const entry = findEntry(filepath, functionName);
    imports.startAt(entry.file);
    return load(entry).finally(() => this.#priming?.afterLoad(imports));
  }

  /** @returns {string[]} The outermost imports that reached into layers, the primed ones first. */
  imports() {
    return [...new Set([...(this.#priming?.imports ?? []), ...(this.#placed?.imports.list() ?? [])])];
  }

  /** @param {string[]} folders */
  #fits(folders) {
    return !this.#placed || JSON.stringify(this.#placed.layers.folders) === JSON.stringify(folders);
  }

  /** @param {string[]} folders */
  #place(folders) {
    if (!this.#placed) {
      const layers = new Layers(folders);
      this.#placed = { layers, imports: new Imports(layers) };
    }
    return this.#placed;
  }
}

module.exports = { Dependencies };
