/** Asynchronous calls: the backlog, the dead letters, and one call. */

import { act, confirmed } from "../actions.js";
import { get, load, post } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { param, withParam } from "../place.js";
import { block, button, card, empty, facts, heading, link, table, tabs, tiles, when } from "../widgets.js";
import { showDurable, stateBadge } from "./durable.js";

/** @typedef {{id: string, function: string, state: string, attempts: number, enqueuedAt: string, dueAt?: string, finishedAt?: string, reason?: string, message?: string, request?: any, response?: any}} Call */

const SECONDS = 2;
const LISTED = 200;
/** Where the durable role stops counting. */
const MOST_COUNTED = 100_000;
const FILTERS = [
  ["", "All"],
  ["queued", "Queued"],
  ["running", "Running"],
  ["failed", "Dead letters"],
  ["succeeded", "Succeeded"],
];
const CHANGES = {
  redrive: ["Redrive", "Redriving", "queued again", "The function is called again, with all its attempts."],
  purge: ["Delete", "Deleting", "deleted", "The requests are lost for good."],
  cancel: ["Cancel it", "Cancelling", "cancelled", "If it is running, it goes on and its answer is dropped."],
};

/**
 * @param {keyof typeof CHANGES} change
 * @param {string} question
 * @param {string} path
 * @param {{reload: () => Promise<void>}} shown
 */
async function changeCalls(change, question, path, shown) {
  const [verb, doing, done, consequence] = CHANGES[change];
  if (!(await confirmed(question, consequence, verb))) return;
  await act(doing, async () => {
    const answer = await post(path);
    await shown.reload();
    return `${plural(answer.count, "call")} ${done}`;
  });
}

/** @param {Call} call */
function lastTry({ reason, message }) {
  return [reason, message].filter(Boolean).join(": ");
}

/** @type {import("../place.js").Screen} */
export function callsScreen({ base, signal }) {
  const api = `${base}/durable`;
  const state = param("state");
  const paths = [`${api}/backlog`, `${api}/calls?state=${encodeURIComponent(state)}&limit=${LISTED}`];
  const loaded = load(() => Promise.all(paths.map((it) => get(it, signal))), signal, SECONDS);
  const counted = (/** @type {number} */ number) => `${count(number)}${number >= MOST_COUNTED ? "+" : ""}`;
  const redrive = (/** @type {Call} */ it) =>
    it.state === "failed" &&
    button("Redrive", () => changeCalls("redrive", "Redrive this call?", `${api}/calls/${it.id}/redrive`, loaded));

  const list = (/** @type {Call[]} */ calls) => [
    table("Calls", calls, (it) => it.id, [
      ["Call", (it) => [link(`${base}/calls/${it.id}`, it.function), h("small", {}, it.id.slice(-8))], "name"],
      ["State", (it) => stateBadge(it.state)],
      ["Attempts", (it) => it.attempts, "number wide"],
      ["Accepted", (it) => when(it.enqueuedAt), "wide"],
      ["Last try", lastTry, "wide text"],
      ["Action", redrive, "number"],
    ]),
    calls.length === LISTED && h("p.muted", {}, `These are the newest ${LISTED}.`),
  ];
  const draw = (/** @type {any[]} */ [{ queued, running, failed }, calls]) => [
    tiles([
      ["Queued", counted(queued)],
      ["Running", counted(running)],
      ["Dead letters", counted(failed), failed ? "bad" : undefined],
    ]),
    h(
      "section.card",
      { key: "list", "aria-label": "List" },
      h(
        "header",
        {},
        tabs(
          "State",
          FILTERS.map(([id, text]) => [text, withParam("state", id), id === state]),
          "switch",
        ),
        state === "failed" &&
          failed > 0 &&
          h(
            "div.actions",
            {},
            button("Redrive all", () =>
              changeCalls("redrive", `Redrive ${plural(failed, "dead letter")}?`, `${api}/redrive`, loaded),
            ),
            button(
              "Delete all",
              () =>
                changeCalls("purge", `Delete ${plural(failed, "dead letter")}?`, `${api}/purge?state=failed`, loaded),
              { class: "risky" },
            ),
          ),
      ),
      calls.length
        ? list(calls)
        : empty("No such calls", "Make one on a function's Call tab, or with `fissile invoke --async`."),
    ),
  ];
  return () => [heading("Async calls"), showDurable(loaded, draw)];
}

/** @type {import("../place.js").Screen} */
export function callScreen({ base, name, signal }) {
  const api = `${base}/durable/calls/${name}`;
  /** @type {import("../api.js").Loaded<Call>} */
  const loaded = load(api, signal, SECONDS);
  const body = (/** @type {string} */ title, /** @type {any} */ part, /** @type {string} */ line) =>
    card(title, block(title, [h("strong", {}, line), "\n\n", part.body ?? `(in base64) ${part.bodyBase64}`]));
  const actions = (/** @type {Call | undefined} */ call) => [
    call?.state === "failed" &&
      button("Redrive", () => changeCalls("redrive", "Redrive this call?", `${api}/redrive`, loaded)),
    call &&
      !call.finishedAt &&
      button("Cancel", () => changeCalls("cancel", "Cancel this call?", `${api}/cancel`, loaded), { class: "risky" }),
  ];
  const draw = (/** @type {Call} */ call) => [
    card(
      "About",
      facts([
        ["Id", h("code", {}, call.id)],
        ["Function", link(`${base}/functions/${call.function.split(":")[0]}`, call.function)],
        ["Attempts", call.attempts],
        ["Last try", lastTry(call)],
        ["Accepted", when(call.enqueuedAt)],
        ["Due", call.dueAt && when(call.dueAt)],
        ["Ended", call.finishedAt && when(call.finishedAt)],
      ]),
    ),
    h(
      "div.pair",
      {},
      call.request && body("Request", call.request, `${call.request.method} ${call.request.path}`),
      call.response &&
        body("Answer", call.response, `${call.response.statusCode}${call.response.truncated ? ", cut short" : ""}`),
    ),
  ];
  return () => [
    h("p.crumb", {}, link(`${base}/calls`, "Async calls")),
    heading(`Call ${name.slice(-8)}`, loaded.value && stateBadge(loaded.value.state), actions(loaded.value)),
    showDurable(loaded, draw),
  ];
}
