/** A function's figures, its pods and what calls it. */

import { load } from "../api.js";
import { bars, lines, startCount } from "../charts.js";
import { h } from "../dom.js";
import { NONE, count, duration } from "../format.js";
import { describeTrigger, functions, healthOf } from "../health.js";
import { param, withParam } from "../place.js";
import { badge, card, empty, facts, link, notice, prose, showFresh, table, tabs, tiles, when } from "../widgets.js";
import { moves } from "./versions.js";

/** @typedef {import("../charts.js").Point} Point */
/** @typedef {import("../place.js").Place} Place */
/** @typedef {{name: string, created: string, label: string, tone: import("../health.js").Tone, version?: string, node?: string, seen: number}} Pod */

const FIGURES_SECONDS = 5;
/** A pod that has gone stays in the list for this long. */
const GONE_MS = 60_000;
const FEWEST_POINTS = 12;
const STARTS = [
  ["primed", "green"],
  ["layers", "teal"],
  ["generic", "blue"],
  ["new", "amber"],
];

/** @type {import("../place.js").Screen} */
export function overviewTab(place) {
  const isDay = param("span") === "day";
  const detail = load(
    `${place.base}/functions/${place.name}/figures${isDay ? "?day" : ""}`,
    place.signal,
    FIGURES_SECONDS,
  );
  /** @type {Map<string, Pod>} */
  const pods = new Map();
  const created = () => place.store.get("Function", place.name)?.created ?? "";
  const denied = () =>
    notice("idle", "You may not see its figures", prose("They take the role `edit`, as kept logs do."));
  return () => [
    moves(place),
    h(
      "div.stack",
      { key: "figures" },
      detail.failure?.status === 403 ? denied() : showFresh(detail, (it) => figures(it, isDay, created())),
    ),
    h("div.pair", { key: "cards" }, podsCard(place, pods), about(place)),
  ];
}

/**
 * @param {{since: string, total: import("../charts.js").Figures, points: Point[]}} detail
 * @param {boolean} isDay
 * @param {string} created
 */
function figures({ since, total, points: whole }, isDay, created) {
  // Nothing can have been counted before then, so the charts leave that part out.
  const start = Math.max(Date.parse(since), Date.parse(created) || 0);
  const first = whole.findLastIndex((it) => Date.parse(it.time) <= start);
  const points = whole.slice(Math.max(0, Math.min(first, whole.length - FEWEST_POINTS)));
  const spans = tabs(
    "Span",
    [
      ["Hour", withParam("span", ""), !isDay],
      ["Day", withParam("span", "day"), isDay],
    ],
    "switch",
  );
  const isPartial = Date.parse(since) > Date.parse(whole[0].time);
  const step = isDay ? "half hour" : "minute";
  return [
    h("div.toolbar", {}, spans, isPartial && h("span.muted", {}, "Figures begin ", when(since))),
    tiles([
      ["Calls", count(total.calls)],
      ["Errors", count(total.errors), total.errors ? "bad" : undefined],
      ["Median", duration(total.p50)],
      ["p99", duration(total.p99)],
      ["Cold starts", count(startCount(total.starts))],
      ["Pod-seconds", count(total.podSeconds)],
    ]),
    h(
      "div.pair",
      {},
      bars(`Calls a ${step}`, points, [
        ["failed", "red", (it) => it.errors],
        ["answered", "blue", (it) => it.calls - it.errors],
      ]),
      lines("Latency", points, [
        ["p50", "blue", (it) => it.p50],
        ["p90", "teal", (it) => it.p90],
        ["p99", "amber", (it) => it.p99],
      ]),
      bars(
        "Cold starts",
        points,
        STARTS.map(([kind, colour]) => [kind, colour, (it) => it.starts[kind] ?? 0]),
      ),
      bars(`Pod-seconds a ${step}`, points, [["pod-seconds", "teal", (it) => it.podSeconds]]),
    ),
  ];
}

/**
 * @param {import("../store.js").Store} store
 * @param {string} name
 */
function recordsOf(store, name) {
  return store.all("FunctionServiceRecord").filter((it) => (it.spec.functionName ?? it.name) === name);
}

/**
 * @param {Place} place
 * @param {Map<string, Pod>} known
 */
function podsCard({ store, name }, known) {
  const now = Date.now();
  const endpoints = new Map();
  for (const { spec, status } of recordsOf(store, name)) {
    for (const it of status.endpoints ?? []) endpoints.set(it.pod, { state: it.state, version: spec.version });
  }
  const labelled = store.all("Pod").filter((it) => it.labels?.functionName === name);
  for (const pod of new Set([...endpoints.keys(), ...labelled.map((it) => it.name)])) {
    const { created = "", spec = {}, status = {} } = store.get("Pod", pod) ?? {};
    const { state, version } = endpoints.get(pod) ?? { version: known.get(pod)?.version };
    const label = status.leaving ? "Stopping" : (state ?? status.waiting ?? "Starting");
    known.set(pod, {
      name: pod,
      created,
      label,
      tone: label === "Serving" ? "good" : "busy",
      version,
      node: spec.nodeName,
      seen: now,
    });
  }
  for (const pod of known.values()) {
    if (pod.seen !== now) Object.assign(pod, { label: "Gone", tone: "idle" });
    if (now - pod.seen > GONE_MS) known.delete(pod.name);
  }
  if (known.size === 0) return card("Pods", empty("No pods", "It costs nothing while idle. Its next call gets one."));
  return card(
    "Pods",
    table("Pods", [...known.values()].reverse(), (it) => it.name, [
      ["Name", (it) => [it.name, h("small", {}, [it.version, it.node].filter(Boolean).join(" on "))], "name"],
      ["State", badge],
      ["Created", (it) => when(it.created), "wide"],
    ]),
  );
}

/** @param {Place} place */
function about({ store, name, base }) {
  const summary = store.derive(functions).get(name);
  if (!summary) return null;
  const {
    item: { spec, status, created },
    routes,
    triggers,
  } = summary;
  const start = recordsOf(store, name).findLast((it) => it.status.lastStart)?.status.lastStart;
  const caller = (/** @type {string} */ text, /** @type {import("../store.js").Item} */ item) =>
    h(
      "div.chips",
      {},
      h("code", {}, text),
      badge(healthOf(item)),
      item.spec.open && h("span.muted", {}, "open to anyone"),
    );
  const stages = ["pod", "fetch", "load"].map((it) => `${it} ${duration(start?.[`${it}Micros`] / 1000)}`);
  return card(
    "About",
    facts([
      ["Environment", spec.environment?.name && link(`${base}/environments`, spec.environment.name)],
      ["Executor", status.executor],
      ["Version", status.version],
      ["Routes", routes.length ? routes.map((it) => caller(it.status.route ?? it.name, it)) : NONE],
      ["Triggers", triggers.length ? triggers.map((it) => caller(describeTrigger(it), it)) : NONE],
      ["Last start", start && `${start.kind}: ${stages.join(", ")}`],
      ["Created", when(created)],
    ]),
  );
}
