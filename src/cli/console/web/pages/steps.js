/** Reads a run's history as the steps that it has taken. */

import { branchId } from "../graph.js";

/** @typedef {{seq: number, at: string, type: string, state?: string, branch?: string, region?: string, attempt?: number, signal?: string, input?: unknown, output?: unknown, errorType?: string, cause?: unknown}} RunEvent */
/** @typedef {{begun: RunEvent, ended?: RunEvent, input: unknown}} Step */

const BEGINNINGS = new Set(["StepScheduled", "WaitStarted", "SignalAwaited", "BranchesStarted"]);
const ENDINGS = new Set(["StepSucceeded", "StepFailed", "BranchesJoined", "SignalTaken", "TimerFired"]);

export class Steps {
  /** @type {Map<string, Step[]>} By the id of their state in the graph. */
  byState = new Map();
  /** The number of the last event that has been read. */
  last = 0;
  /** @type {unknown} The run's own. */
  input;
  /** @type {Map<string, Step>} The latest of each branch. */
  #latest = new Map();
  /** @type {Map<string, unknown>} What each branch last had. */
  #documents = new Map();
  #graph;

  /** @param {import("../graph.js").Graph} graph */
  constructor(graph) {
    this.#graph = graph;
  }

  /** @param {RunEvent} event */
  #idOf({ state = "", region, branch }) {
    if (!region) return state;
    const parent = region.slice(0, region.lastIndexOf("@"));
    return branchId(parent, this.#graph.states[parent]?.type === "Map" ? 0 : Number(branch), state);
  }

  /** @param {RunEvent} event */
  add(event) {
    if (event.seq <= this.last) return;
    this.last = event.seq;
    const branch = `${event.region} ${event.branch}`;
    const latest = this.#latest.get(branch);
    if (event.type === "RunStarted") {
      this.input = event.input;
      this.#documents.set(branch, event.input);
    } else if (BEGINNINGS.has(event.type)) {
      // A retry has the input of the first attempt.
      const known = (event.attempt ?? 1) > 1 ? latest?.input : this.#documents.get(branch);
      const step = { begun: event, input: "input" in event ? event.input : known };
      // One that a cancellation cut off is left behind when the run is resumed.
      if (latest) latest.ended ??= { ...event, type: "Abandoned", input: undefined };
      this.#latest.set(branch, step);
      const id = this.#idOf(event);
      if (!this.byState.get(id)?.push(step)) this.byState.set(id, [step]);
    } else if (ENDINGS.has(event.type) && latest && latest.begun.state === event.state) {
      latest.ended = event;
      if (!event.errorType) this.#documents.set(branch, event.output);
    }
  }

  /** The latest step of each branch that has come by this state. @param {string} id */
  current(id) {
    return [...new Map(this.byState.get(id)?.map((it) => [it.begun.branch, it])).values()];
  }

  /** The signals that it waits for now. */
  awaited() {
    const waiting = [...this.#latest.values()].filter((it) => !it.ended);
    return waiting.flatMap((it) => it.begun.signal ?? []);
  }
}
