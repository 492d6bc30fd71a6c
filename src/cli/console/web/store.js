/** One namespace's objects, kept up to date. */

import { stream } from "./api.js";

/** @typedef {import("./api.js").Failure} Failure */
/** @typedef {{name: string, created: string, manager: string | null, spec: any, status: any, labels?: Record<string, string>}} Item */

class Kind {
  /** @type {Map<string, Item> | undefined} Until it has been listed, there is none. */
  items;
  /** @type {Map<string, Item> | undefined} A list that is on its way. */
  coming;
  /** @type {Failure | undefined} */
  failure;
}

export class Store {
  /** @type {Map<string, Kind>} */
  #kinds = new Map();
  /** @type {Map<Function, any>} */
  #derived = new Map();
  /** @type {Failure | undefined} Of the stream as a whole. */
  #failure;

  /**
   * @param {string} namespace
   * @param {AbortSignal} signal
   */
  constructor(namespace, signal) {
    void stream(`/n/${namespace}/objects`, signal, {
      opened: () => (this.#failure = undefined),
      line: (line) => this.#take(line),
      failed: (failure) => (this.#failure = failure),
    });
  }

  /** @param {string} name */
  #kind(name) {
    const kind = this.#kinds.get(name) ?? new Kind();
    this.#kinds.set(name, kind);
    return kind;
  }

  /** @param {{kind: string, listing?: boolean, object?: Item, gone?: string, failure?: Failure}} line */
  #take({ kind: name, listing, object, gone, failure }) {
    const kind = this.#kind(name);
    if (failure) kind.failure = failure;
    if (listing) kind.coming = new Map();
    if (object) (kind.coming ?? kind.items)?.set(object.name, object);
    if (gone) kind.items?.delete(gone);
    if (listing === false) Object.assign(kind, { items: kind.coming, coming: undefined, failure: undefined });
    if (!kind.coming) this.#derived.clear();
  }

  /** @param {string} kind */
  all(kind) {
    return [...(this.#kind(kind).items?.values() ?? [])];
  }

  /**
   * @param {string} kind
   * @param {string} name
   */
  get(kind, name) {
    return this.#kind(kind).items?.get(name);
  }

  /**
   * In the form of something that is loaded.
   * @param {string} name
   */
  state(name) {
    const { items, failure } = this.#kind(name);
    return { value: items, failure: failure ?? this.#failure };
  }

  /** Why what is shown may be out of date. */
  get outage() {
    const { value, failure } = this.state("Function");
    return value && failure;
  }

  /**
   * Computed once for each change.
   * @template T
   * @param {(store: Store) => T} compute
   * @returns {T}
   */
  derive(compute) {
    if (!this.#derived.has(compute)) this.#derived.set(compute, compute(this));
    return this.#derived.get(compute);
  }
}
