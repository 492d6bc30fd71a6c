/** A function's exceptions, timeouts and crashes. */

import { load } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { badge, block, empty, facts, link, showFresh, when } from "../widgets.js";

/** @typedef {{type: string, place: string, message: string, trace: string, requestId: string, count: number, first: string, last: string, versions: string[]}} Group */

const SECONDS = 3;

/** @type {import("../place.js").Screen} */
export function errorsTab({ base, name, signal }) {
  const address = `${base}/functions/${name}`;
  /** @type {import("../api.js").Loaded<Group[]>} */
  const groups = load(`${address}/errors`, signal, SECONDS);
  const none = () =>
    h(
      "div.card",
      {},
      empty(
        "No exceptions",
        "Uncaught exceptions, timeouts, crashes and failed loads are grouped here, since the operator last started. If a framework such as Koa or Hono catches an exception, it is only in the log.",
      ),
    );
  const draw = (/** @type {Group} */ it) =>
    h(
      "section.card.exception",
      { key: `${it.type} ${it.place}` },
      h(
        "header",
        {},
        h("h2", {}, it.type, it.place && h("span.muted", {}, ` · ${it.place}`)),
        badge({ label: plural(it.count, "time"), tone: "bad" }),
      ),
      h("p.message", {}, it.message),
      facts([
        ["Last", when(it.last)],
        ["First", when(it.first)],
        ["Versions", it.versions.join(", ")],
        [
          "Log",
          it.requestId
            ? link(`${address}/logs?request=${encodeURIComponent(it.requestId)}`, "The last call's lines")
            : link(`${address}/logs`, "The function's lines"),
        ],
      ]),
      it.trace && h("details", {}, h("summary", {}, "Trace"), block(`Trace of ${it.type}`, it.trace)),
    );
  // Groups that take turns would otherwise swap places as they are read.
  const newestFirst = (/** @type {Group[]} */ all) => all.toSorted((a, b) => Date.parse(b.first) - Date.parse(a.first));
  return () => showFresh(groups, (all) => (all.length ? newestFirst(all).map(draw) : none()));
}
