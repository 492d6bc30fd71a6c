/** A function's versions, what differs between them, and where its calls go. */

import { act, confirmed, managedNote } from "../actions.js";
import { load, post } from "../api.js";
import { shares } from "../charts.js";
import { diff } from "../diff.js";
import { h } from "../dom.js";
import { NONE, count, duration } from "../format.js";
import { healthOf } from "../health.js";
import { param, setParam } from "../place.js";
import { badge, button, card, empty, field, select, showFresh, table, when } from "../widgets.js";
import { drawDiff } from "./code.js";

/** @typedef {{name: string, made: string, commit: string, state: string, roles: string[], changes: string, code: string}} Version */
/** @typedef {import("../place.js").Place} Place */
/** @typedef {{to?: string, alias?: string, release?: string}} Order */

const SECONDS = 4;
const COLOURS = ["blue", "amber"];

/** @type {import("../place.js").Screen} */
export function versionsTab(place) {
  const address = `${place.base}/functions/${place.name}`;
  /** @type {import("../api.js").Loaded<Version[]>} */
  const versions = load(`${address}/versions`, place.signal, SECONDS);
  const detail = load(`${address}/figures`, place.signal, SECONDS);
  const figuresOf = (/** @type {Version} */ version) =>
    detail.value?.versions.find((/** @type {any} */ it) => it.name === version.name);
  /** @type {{key: string, lines: import("../diff.js").Line[]} | undefined} */
  let compared;

  /**
   * @param {Order} order
   * @param {boolean} [isLater] Than the current version.
   */
  const rollBack = async (order, isLater) => {
    const { to, alias, release } = order;
    const what = release ? `the canary of ${release}` : alias ? `the alias ${alias}` : `${place.name} to ${to}`;
    const changed = place.store.get(
      release ? "FunctionRelease" : alias ? "FunctionAlias" : "Function",
      release ?? alias ?? place.name,
    );
    const consequence = release
      ? "All calls to that release's functions go back to the versions that they had."
      : "Calls move once that version has loaded. A canary that is under way ends.";
    const [verb, doing, done] = isLater ? ["Move", "Moving", "Moved"] : ["Roll back", "Rolling back", "Rolled back"];
    if (!(await confirmed(`${verb} ${what}?`, [consequence, managedNote(changed)], verb))) return;
    await act(`${doing} ${what}`, async () => {
      await post(`${address}/rollback`, order);
      await versions.reload();
      return `${done} ${what}`;
    });
  };
  const action = (/** @type {Version} */ it) => {
    const all = versions.value ?? [];
    const current = all.findIndex((version) => version.roles.includes("current"));
    const isOnTrial = it.roles.some((role) => role.startsWith("canary "));
    if (!place.rights.value?.edit || all[current] === it || isOnTrial || it.state !== "Ready") return null;
    const isLater = current >= 0 && all.indexOf(it) > current;
    const label = isLater ? "Move on" : "Roll back";
    return button(label, () => rollBack({ to: it.name }, isLater), { "aria-label": `${label} to ${it.name}` });
  };

  const list = (/** @type {Version[]} */ all) =>
    table("Versions", all.toReversed(), (it) => it.name, [
      ["Version", (it) => [it.name, h("small", {}, when(it.made), it.commit && ` · ${it.commit}`)], "name"],
      [
        "Serves as",
        (it) =>
          h(
            "div.chips",
            {},
            it.roles.map((label) => badge({ label, tone: "good" })),
            it.state !== "Ready" && badge({ label: it.state, tone: "busy" }),
          ),
      ],
      ["Changes", (it) => it.changes || NONE, "wide"],
      ["Calls, last hour", (it) => count(figuresOf(it)?.calls), "number wide"],
      ["Errors", (it) => count(figuresOf(it)?.errors), "number wide"],
      ["p99", (it) => duration(figuresOf(it)?.p99), "number wide"],
      ["Action", action, "number"],
    ]);

  const comparison = (/** @type {Version[]} */ all) => {
    const [from, to] = ["from", "to"].map(
      (side, at) => all.find((it) => it.name === param(side)) ?? all[all.length - 2 + at],
    );
    const key = `${from.name} ${to.name}`;
    if (compared?.key !== key) compared = { key, lines: diff(from.code, to.code) };
    const picker = (/** @type {string} */ label, /** @type {Version} */ chosen) => {
      const onchange = (/** @type {any} */ event) => setParam(label.toLowerCase(), event.target.value);
      return field(
        label,
        select(
          { value: chosen.name, onchange },
          all.map((it) => [it.name, it.name]),
        ),
      );
    };
    const difference =
      from.code && to.code
        ? drawDiff(compared.lines)
        : empty(
            "Only inline code can be compared here",
            "The list says whether the code changed, and from which commit.",
          );
    return card(
      "What differs",
      h("div.stack", {}, h("div.row.even", {}, picker("From", from), picker("To", to)), difference),
    );
  };

  const none = () =>
    h("div.card", {}, empty("No versions", "`fissile deploy` makes them, and so does `spec.versioning`."));
  return () => [
    moves(place, rollBack),
    showFresh(versions, (all) =>
      all.length ? [card("History", list(all)), all.length > 1 && comparison(all)] : none(),
    ),
  ];
}

/**
 * Canaries and aliases.
 * @param {Place} place
 * @param {(order: Order) => void} [rollBack] Without it, only the canaries are shown.
 */
export function moves({ store, name, rights }, rollBack) {
  /**
   * @param {string} title
   * @param {import("../store.js").Item} item
   * @param {Record<string, number>} weights
   * @param {Order} [order]
   */
  const move = (title, item, weights, order) => {
    const whole = Object.values(weights).reduce((sum, it) => sum + it, 0) || 1;
    const health = healthOf(item);
    const bar = shares(
      Object.entries(weights).map(([to, it], at) => [`${to} ${Math.round((it * 100) / whole)}%`, COLOURS[at % 2], it]),
    );
    const undo =
      order &&
      rollBack &&
      rights.value?.edit &&
      button("Roll back", () => rollBack(order), { "aria-label": `Roll back: ${title}` });
    return card(
      title,
      [bar, health.problem && h("p.muted", {}, health.problem.message)],
      h("div.actions", {}, badge(health), undo),
    );
  };
  const aliases = store.all("FunctionAlias").filter((it) => rollBack && it.spec.functionName === name);
  const releases = store
    .all("FunctionRelease")
    .filter(({ status }) => !status.preview && status.loading?.includes(status.next?.[name]));
  const isOwn = (/** @type {string} */ target) => target === name || target?.startsWith(`${name}-v`);
  const canaries = store.all("CanaryConfig").filter(({ spec }) => isOwn(spec.newfunction) || isOwn(spec.oldfunction));
  const split = (/** @type {string} */ from, /** @type {string} */ to, percent = 0) => ({
    [from]: 100 - percent,
    [to]: percent,
  });
  return [
    releases.map((it) =>
      move(
        `Canary of the release ${it.name}`,
        it,
        split(it.status.versions?.[name] ?? name, it.status.next[name], it.status.percent),
        { release: it.name },
      ),
    ),
    canaries.map((it) =>
      move(`Canary ${it.name}`, it, split(it.spec.oldfunction, it.spec.newfunction, it.status.percent)),
    ),
    aliases.map((it) => move(`Alias ${it.name}`, it, it.status.weights ?? {}, { alias: it.name })),
  ];
}
