/** Where the user is. All that a screen needs in order to be drawn again is in its address. */

import { redrawNow } from "./dom.js";

/**
 * What a screen is opened with.
 * @typedef {object} Place
 * @property {string} namespace
 * @property {string} base The namespace's path, both in addresses and in the API.
 * @property {string} name Of the object that the address names, if any.
 * @property {import("./store.js").Store} store
 * @property {import("./api.js").Loaded<{edit: boolean, call: boolean}>} rights
 * @property {Record<string, string>} remedies By reason.
 * @property {AbortSignal} signal Ends when the user leaves the screen.
 */
/** @typedef {(place: Place) => () => import("./dom.js").Child} Screen Starts loading, and gives what draws it. */

/** @type {(() => boolean) | undefined} */
let hasUnsaved;

/**
 * @param {() => boolean} check Whether leaving the screen would lose something.
 * @param {AbortSignal} signal
 */
export function guardUnsaved(check, signal) {
  hasUnsaved = check;
  addEventListener("beforeunload", (event) => check() && event.preventDefault(), { signal });
  signal.addEventListener("abort", () => (hasUnsaved = undefined));
}

export function mayLeave() {
  return !hasUnsaved?.() || confirm("Leave, and lose your changes?");
}

/** @param {string} address */
export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {string} name */
export function param(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/**
 * For a setting that needs nothing to be loaded anew.
 * @param {string} name
 * @param {string} value
 */
export function setParam(name, value) {
  history.replaceState(null, "", withParam(name, value));
  redrawNow();
}

/**
 * @param {string} name
 * @param {string} value
 */
export function withParam(name, value) {
  const address = new URL(location.href);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  return address.pathname + address.search;
}
