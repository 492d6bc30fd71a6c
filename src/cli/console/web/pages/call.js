/** A form that calls a function, and its reply. */

import { failureOf, post } from "../api.js";
import { shares } from "../charts.js";
import { h, redrawNow } from "../dom.js";
import { duration } from "../format.js";
import {
  badge,
  bind,
  block,
  card,
  empty,
  facts,
  failed,
  field,
  link,
  notice,
  prose,
  select,
  show,
} from "../widgets.js";

/**
 * @typedef {object} Reply
 * @property {number} status
 * @property {[string, string][]} headers
 * @property {string} body
 * @property {boolean} isWhole
 * @property {{kind: string, milliseconds: Record<string, number>} | null} start
 * @property {number} headMilliseconds
 * @property {number} milliseconds
 */

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const STAGES = [
  ["pod", "getting a pod", "amber"],
  ["fetch", "placing the code", "teal"],
  ["load", "loading it", "green"],
];
/** @type {Map<string, {method: string, path: string, headers: string, body: string, isAsync: boolean}>} By function. */
const drafts = new Map();

/** @type {import("../place.js").Screen} */
export function callTab({ base, name, rights, signal }) {
  const address = `${base}/functions/${name}`;
  const call = drafts.get(address) ?? { method: "GET", path: "/", headers: "", body: "", isAsync: false };
  drafts.set(address, call);
  /** @type {{value?: Reply, failure?: import("../api.js").Failure} | undefined} */
  let outcome;
  const hasBody = () => !["GET", "HEAD"].includes(call.method);

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (outcome && !outcome.value && !outcome.failure) return;
    /** @type {typeof outcome} */
    const own = (outcome = {});
    redrawNow();
    try {
      own.value = await post(`${address}/call`, { ...call, body: hasBody() ? call.body : "" }, signal);
    } catch (error) {
      own.failure = failureOf(error);
    }
    redrawNow();
  };
  const form = () =>
    h(
      "form.stack",
      { onsubmit },
      h(
        "div.row",
        {},
        field(
          "Method",
          select(
            bind(call, "method"),
            METHODS.map((it) => [it, it]),
          ),
        ),
        field("Path", h("input.mono", bind(call, "path"))),
      ),
      field(
        "Headers",
        h("textarea.mono", { ...bind(call, "headers"), rows: 2, placeholder: "Content-Type: application/json" }),
      ),
      hasBody() && field("Body", h("textarea.mono", { ...bind(call, "body"), rows: 7 })),
      h(
        "div.toolbar",
        { key: "send" },
        h("button.primary", {}, "Send"),
        h("label.check", {}, h("input", { type: "checkbox", ...bind(call, "isAsync") }), "Asynchronously"),
      ),
    );
  const reply = () => {
    if (!outcome)
      return empty("No call yet", "The call goes straight to the function, past its routes and their checks.");
    return outcome.failure ? failed(outcome.failure) : show(outcome, (it) => drawReply(base, address, it));
  };
  return () =>
    show(rights, ({ call: may }) =>
      may
        ? h("div.pair", {}, card("Request", form()), card("Reply", h("div.stack", { "aria-live": "polite" }, reply())))
        : notice("idle", "You may not call functions here", prose("That takes the role `edit` in this namespace.")),
    );
}

/**
 * @param {string} base
 * @param {string} address
 * @param {Reply} reply
 */
function drawReply(base, address, reply) {
  const headers = new Map(reply.headers);
  const request = headers.get("x-fission-request-id");
  const stored = reply.status === 202 && headers.get("x-fission-invocation-id");
  const start = reply.start ? `cold start on a ${reply.start.kind} pod` : "warm";
  return [
    h(
      "div.toolbar",
      {},
      badge({ label: String(reply.status), tone: reply.status < 400 ? "good" : "bad" }),
      h("strong", {}, duration(reply.milliseconds)),
      h("span.muted", {}, headers.has("x-fission-component") || stored ? "from the platform" : start),
      stored
        ? link(`${base}/calls/${encodeURIComponent(stored)}`, "Follow this call")
        : request && link(`${address}/logs?request=${encodeURIComponent(request)}`, "This call's log"),
    ),
    timeline(reply),
    block("Body of the reply", reply.body || h("span.muted", {}, "(no body)")),
    !reply.isWhole && h("p.muted", {}, "This is only its start: it was too long, took too long or was cut off."),
    h("details", {}, h("summary", {}, "Headers"), facts(reply.headers)),
  ];
}

/** @param {Reply} reply */
function timeline({ start, headMilliseconds, milliseconds }) {
  /** @type {[string, string, number][]} */
  const parts = start ? STAGES.map(([stage, label, colour]) => [label, colour, start.milliseconds[stage] ?? 0]) : [];
  const starting = parts.reduce((sum, [, , took]) => sum + took, 0);
  parts.push(["the function and the network", "blue", Math.max(0, headMilliseconds - starting)]);
  parts.push(["the body", "grey", milliseconds - headMilliseconds]);
  return shares(parts.map(([label, colour, took]) => [`${label} ${duration(took)}`, colour, took]));
}
