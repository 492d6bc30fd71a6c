/** What the screens of asynchronous calls and workflow runs share. */

import { h } from "../dom.js";
import { badge, empty, showFresh } from "../widgets.js";

/** @type {Record<string, import("../health.js").Tone>} */
const TONES = { succeeded: "good", failed: "bad", timedout: "bad", cancelled: "idle" };

/** @param {string} label A call's state or a run's phase. */
export function stateBadge(label) {
  return badge({ label, tone: TONES[label.toLowerCase()] ?? "busy" });
}

/**
 * The durable role runs only once something has needed it, which is no outage.
 * @template T
 * @param {import("../api.js").Loaded<T>} loaded
 * @param {(value: T) => import("../dom.js").Child} draw
 */
export function showDurable(loaded, draw) {
  if (loaded.value === undefined && loaded.failure?.message.startsWith("the durable role does not answer")) {
    const advice =
      "It starts with the first asynchronous call or Workflow. If there has been one, the Platform screen says why it is down.";
    return h("div.card", {}, empty("The durable role is not running", advice));
  }
  return showFresh(loaded, draw);
}
