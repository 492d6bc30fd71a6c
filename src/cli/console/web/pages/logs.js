/** A function's log, live. */

import { stream } from "../api.js";
import { h } from "../dom.js";
import { clock, count } from "../format.js";
import { param, withParam } from "../place.js";
import { empty, failed, link, notice, prose, search, show } from "../widgets.js";

/** @typedef {{id: number, time: string, pod: string, version: string, text: string, missed: number}} Line */

const KEPT_LINES = 5000;
const SHOWN_LINES = 500;
/** A terminal's codes for colours. */
const COLOUR = new RegExp(`${String.fromCharCode(27)}\\[[0-9;]*m`, "g");
const REQUEST = /^\[([0-9a-f]{32})\] /;

/** @type {import("../place.js").Screen} */
export function logsTab({ base, name, signal }) {
  const request = param("request");
  /** @type {{value?: Line[], failure?: import("../api.js").Failure}} */
  const log = {};
  /** @type {Line[]} */
  let lines = [];
  let onlyLive = "";
  let nextId = 0;
  void stream(`${base}/functions/${name}/logs?request=${encodeURIComponent(request)}`, signal, {
    opened() {
      lines = [];
      onlyLive = "";
    },
    line(line) {
      if (line.caughtUp) Object.assign(log, { value: lines, failure: undefined });
      else if (line.failure) log.failure = line.failure;
      else if (line.onlyLive) onlyLive = line.onlyLive;
      else if (lines.push({ ...line, text: line.text.replace(COLOUR, ""), id: nextId++ }) > 2 * KEPT_LINES)
        lines.splice(0, KEPT_LINES);
    },
    failed: (failure) => (log.failure = failure),
  });

  const draw = (/** @type {Line[]} */ all) => {
    const sought = param("q").toLowerCase();
    const found = all.filter((it) => it.text.toLowerCase().includes(sought));
    if (found.length === 0) {
      return empty(
        sought || request ? "No line fits" : "Nothing has been logged",
        "New lines appear here as the function prints them.",
      );
    }
    const cut =
      found.length > SHOWN_LINES &&
      h("p.muted", {}, `The last ${SHOWN_LINES} of ${count(found.length)} lines. Search finds the others.`);
    const rows = found.slice(-SHOWN_LINES).map((it) => drawLine(it, sought));
    // Its box is laid out from the bottom, so it stays there until the user scrolls up.
    return [cut, h("div.log", { key: "log", tabindex: 0, role: "group", "aria-label": "Log" }, h("div", {}, rows))];
  };
  const filter = () =>
    request &&
    h("span", {}, "Only the call ", h("code", {}, request), ". ", link(withParam("request", ""), "Show all"));
  return () => [
    onlyLive && notice("idle", "Only the logs of pods that still exist are shown", prose(onlyLive)),
    log.value && log.failure && failed(log.failure),
    h(
      "section.card",
      { key: "log", "aria-label": "Lines" },
      h("header", {}, search("Search the log"), filter()),
      show(log, draw),
    ),
  ];
}

/**
 * @param {Line} line
 * @param {string} sought
 */
function drawLine({ id, time, pod, version, text, missed }, sought) {
  const request = REQUEST.exec(text)?.[1];
  const rest = text.replace(REQUEST, "");
  const at = sought ? rest.toLowerCase().indexOf(sought) : -1;
  const end = at + sought.length;
  return h(
    "div.line",
    { key: id },
    h("span.muted", { title: `${time} ${pod} ${version}` }, clock(time, "medium"), " ", pod.slice(-5)),
    request &&
      h("a", { href: withParam("request", request), tabindex: -1, title: "Only this call's lines" }, request.slice(-6)),
    h(
      "span.text",
      {},
      missed > 0 && h("mark", {}, `[${count(missed)} lines were skipped] `),
      at < 0 ? rest : [rest.slice(0, at), h("mark", {}, rest.slice(at, end)), rest.slice(end)],
    ),
  );
}
