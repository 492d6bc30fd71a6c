/** A namespace's functions. */

import { load } from "../api.js";
import { sparkline } from "../charts.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { describeTrigger, functions } from "../health.js";
import { param } from "../place.js";
import { badge, empty, heading, link, prose, search, show, table, tiles, when } from "../widgets.js";

/** @typedef {import("../health.js").Summary} Summary */
/** @typedef {import("../charts.js").Row} Row */

const FIGURES_SECONDS = 10;
const HOUR_MS = 3_600_000;
const MAX_CALLERS = 2;

/** @type {import("../place.js").Screen} */
export function functionsScreen(place) {
  const { base, store, rights, signal } = place;
  const overview = load(`${base}/figures`, signal, FIGURES_SECONDS);
  const create = () => rights.value?.edit && h("a.button.primary", { href: `${base}/new` }, "New function");

  const list = () => {
    const all = [...store.derive(functions).values()];
    if (all.length === 0) {
      const advice = "Write one here, or run `fissile deploy FOLDER` in an app that you have.";
      return h("div.card", {}, empty(`No functions in ${place.namespace} yet`, advice, create()));
    }
    /** @type {Row[] | undefined} */
    const rows = overview.value?.functions;
    const words = param("q").toLowerCase().split(/\s+/);
    const found = all.filter((it) => words.every((word) => it.text.includes(word)));
    const { failure } = overview;
    const since = overview.value?.since;
    const isPartial = Date.now() - Date.parse(since) < HOUR_MS;
    const why =
      failure?.status === 403
        ? "Calls and errors take the role `edit`, as kept logs do."
        : `No figures: ${failure?.message}`;
    return [
      totals(all, rows),
      h(
        "section.card",
        { key: "list", "aria-label": "List" },
        h(
          "header",
          {},
          search("Search by name, route or state"),
          failure ? h("span.muted", {}, prose(why)) : isPartial && h("span.muted", {}, "Figures begin ", when(since)),
        ),
        found.length ? listing(base, found, rows) : empty("No function fits", "Try fewer words."),
      ),
    ];
  };
  return () => [heading("Functions", null, create()), show(store.state("Function"), list)];
}

/**
 * @param {Summary[]} all
 * @param {Row[] | undefined} rows
 */
function totals(all, rows) {
  const failing = all.filter((it) => it.health.tone === "bad").length;
  const errors = rows?.reduce((sum, it) => sum + it.errors, 0);
  return tiles([
    ["Functions", count(all.length)],
    ["Failing", count(failing), failing ? "bad" : undefined],
    ["Pods serving", count(all.reduce((sum, it) => sum + it.pods, 0))],
    ["Calls, last hour", count(rows?.reduce((sum, it) => sum + it.calls, 0))],
    ["Errors, last hour", count(errors), errors ? "bad" : undefined],
  ]);
}

/**
 * Those that fail come first.
 * @param {string} base
 * @param {Summary[]} found
 * @param {Row[] | undefined} rows
 */
function listing(base, found, rows) {
  const byName = new Map(rows?.map((it) => [it.name, it]));
  const of = (/** @type {Summary} */ it) => byName.get(it.item.name);
  const ordered = found.toSorted((a, b) => Number(b.health.tone === "bad") - Number(a.health.tone === "bad"));
  /** @type {import("../widgets.js").Column<Summary>[]} */
  const figures = [
    ["Last hour", (it) => sparkline(of(it))],
    ["Calls", (it) => count(of(it)?.calls ?? 0), "number wide"],
    [
      "Errors",
      (it) => h("span", { class: of(it)?.errors ? "alarm" : "muted" }, count(of(it)?.errors ?? 0)),
      "number wide",
    ],
    ["p99", (it) => duration(of(it)?.p99), "number wide"],
  ];
  return table("Functions", ordered, (it) => it.item.name, [
    [
      "Name",
      ({ item }) => [link(`${base}/functions/${item.name}`, item.name), h("small", {}, item.spec.environment?.name)],
      "name",
    ],
    ["State", (it) => badge(it.health)],
    ["Called by", callers, "wide"],
    ["Pods", (it) => it.pods, "number wide"],
    ...(rows ? figures : []),
  ]);
}

/** @param {Summary} summary */
function callers({ routes, triggers }) {
  const all = [...routes.map((it) => it.status.route ?? it.name), ...triggers.map(describeTrigger)];
  const more = all.length > MAX_CALLERS && h("span.muted", {}, `+${all.length - MAX_CALLERS}`);
  return h(
    "div.chips",
    {},
    all.slice(0, MAX_CALLERS).map((it) => h("code", {}, it)),
    more,
  );
}
