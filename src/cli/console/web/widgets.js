/** The parts that screens are made of. */

import { h, redrawNow } from "./dom.js";
import { NONE, count, relative } from "./format.js";
import { param, setParam } from "./place.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Failure} Failure */
/** @typedef {import("./health.js").Tone} Tone */

const PAGE_ROWS = 50;

/** @param {string} text Its parts between backticks are code. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {{label: string, tone: Tone}} state */
export function badge({ label, tone }) {
  return h("span.badge", { class: tone }, label);
}

/** @param {string | null | undefined} time */
export function when(time) {
  return time ? h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time)) : NONE;
}

/**
 * @param {string} href
 * @param {Child} text
 */
export function link(href, text) {
  return h("a", { href }, text);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {import("./dom.js").Props} [props]
 */
export function button(label, onclick, props) {
  return h("button", { type: "button", onclick, ...props }, label);
}

/**
 * @param {Child} title
 * @param {Child} [beside]
 * @param {Child} [actions]
 */
export function heading(title, beside, actions) {
  return h("div.heading", { key: "heading" }, h("h1", { tabindex: -1 }, title), beside, h("div.actions", {}, actions));
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {Child} [actions]
 */
export function card(title, content, actions) {
  return h("section.card", { key: title }, h("header", {}, h("h2", {}, title), actions), content);
}

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {Child[]} content
 */
export function notice(tone, title, ...content) {
  const parts = content.filter(Boolean).map((it) => h("div", {}, it));
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, h("strong", {}, title), parts);
}

/**
 * @param {string} title
 * @param {string} advice
 * @param {Child} [action]
 */
export function empty(title, advice, action) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, prose(advice)), action);
}

/** @param {Failure} failure */
export function failed({ status, message }) {
  if (status === 403) return notice("idle", "You may not see this", prose(message));
  if (status === 401)
    return notice(
      "bad",
      "Not signed in",
      prose("Open the whole address that `fissile console` printed. It is new at each launch."),
    );
  return notice("bad", status === 0 || status === 502 ? "Disconnected" : "That did not work", prose(message));
}

/**
 * Draws a value, or why there is none.
 * @template T
 * @param {{value?: T, failure?: Failure}} loaded
 * @param {(value: T) => Child} draw
 */
export function show({ value, failure }, draw) {
  if (value !== undefined) return draw(value);
  return failure ? failed(failure) : h("p.loading", { role: "status" }, "Loading…");
}

/**
 * The same, with a note if it can no longer be reloaded.
 * @template T
 * @param {{value?: T, failure?: Failure}} loaded
 * @param {(value: T) => Child} draw
 */
export function showFresh(loaded, draw) {
  return [loaded.value !== undefined && loaded.failure && failed(loaded.failure), show(loaded, draw)];
}

/** @param {[string, Child, Tone?][]} all */
export function tiles(all) {
  const tile = (/** @type {[string, Child, Tone?]} */ [label, value, tone]) =>
    h("div", { class: tone }, h("dt", {}, label), h("dd", {}, value));
  return h("dl.tiles", {}, all.map(tile));
}

/** @param {[string, Child][]} all */
export function facts(all) {
  const known = all.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    known.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/**
 * @param {string} label
 * @param {Child} text
 */
export function block(label, text) {
  return h("pre", { tabindex: 0, role: "group", "aria-label": label }, text);
}

/**
 * @template T
 * @typedef {[heading: string, cell: (row: T) => Child, style?: string]} Column A `wide` one is left out on a phone.
 */

/**
 * Only one page of it is drawn, however long it is.
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {Column<T>[]} columns
 */
export function table(label, rows, keyOf, columns) {
  const setting = `${label.toLowerCase().replaceAll(" ", "-")}-page`;
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(pages, Math.trunc(Number(param(setting))) || 1));
  const first = (page - 1) * PAGE_ROWS;
  const shown = rows.slice(first, first + PAGE_ROWS);
  const head = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const row = (/** @type {T} */ it) =>
    h(
      "tr",
      { key: keyOf(it) },
      columns.map(([, cell, style]) => h("td", { class: style }, cell(it))),
    );
  const turn = (/** @type {string} */ text, /** @type {number} */ to) =>
    button(text, () => setParam(setting, String(to)), { disabled: to < 1 || to > pages });
  const range = `${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`;
  return [
    h(
      "div.scroll",
      { tabindex: 0, role: "group", "aria-label": label },
      h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, shown.map(row))),
    ),
    pages > 1 && h("div.pager", {}, h("span.muted", {}, range), turn("Previous", page - 1), turn("Next", page + 1)),
  ];
}

/**
 * @param {string} label
 * @param {[text: string, href: string, isCurrent: boolean][]} all
 * @param {string} [style]
 */
export function tabs(label, all, style = "tabs") {
  const tab = (/** @type {(typeof all)[0]} */ [text, href, isCurrent]) =>
    h("a", { href, "aria-current": isCurrent && "page" }, text);
  return h("nav", { class: style, "aria-label": label, key: label }, all.map(tab));
}

/** @param {string} label Its text is the address's `q`. */
export function search(label) {
  const oninput = (/** @type {any} */ event) => setParam("q", event.target.value);
  return h("input.search", { type: "search", "aria-label": label, placeholder: label, value: param("q"), oninput });
}

/**
 * A control's value, kept in a field of an object.
 * @param {any} owner
 * @param {string | number} name
 */
export function bind(owner, name) {
  const property = typeof owner[name] === "boolean" ? "checked" : "value";
  const oninput = (/** @type {any} */ event) => {
    owner[name] = event.target[property];
    redrawNow();
  };
  return { [property]: owner[name], oninput, spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
}

/**
 * @param {string} label
 * @param {Element} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h(
    "div.field",
    { key: label },
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, prose(hint)),
  );
}

/**
 * @param {import("./dom.js").Props} props
 * @param {[value: string, text: string][]} options
 */
export function select(props, options) {
  return h(
    "select",
    props,
    options.map(([value, text]) => h("option", { value }, text)),
  );
}
