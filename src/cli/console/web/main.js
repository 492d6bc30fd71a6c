/** Opens the screen that the address names, within the frame that all share. */

import { toast } from "./actions.js";
import { failureOf, get, load, signIn } from "./api.js";
import { drawWith, h, redraw, update } from "./dom.js";
import { setTransient } from "./health.js";
import { callScreen, callsScreen } from "./pages/calls.js";
import { editor } from "./pages/editor.js";
import { environmentsScreen } from "./pages/environments.js";
import { functionScreen } from "./pages/function.js";
import { functionsScreen } from "./pages/functions.js";
import { platformScreen } from "./pages/platform.js";
import { runScreen } from "./pages/run.js";
import { triggersScreen } from "./pages/triggers.js";
import { workflowsScreen } from "./pages/workflows.js";
import { go, mayLeave } from "./place.js";
import { Store } from "./store.js";
import { empty, failed, heading, link, notice, prose, tabs } from "./widgets.js";

/** @typedef {import("./place.js").Screen} Screen */
/** @typedef {{server: string, namespace: string, namespaces: string[], version: string, remedies: Record<string, string>, transient: string[]}} Context */

/** @type {Record<string, [title: string, list: Screen, one?: Screen]>} */
const SECTIONS = {
  functions: ["Functions", functionsScreen, functionScreen],
  triggers: ["Triggers", triggersScreen],
  calls: ["Async calls", callsScreen, callScreen],
  workflows: ["Workflows", workflowsScreen, runScreen],
  environments: ["Environments", environmentsScreen],
  platform: ["Platform", platformScreen],
};
/** Times such as "5s ago" move on by themselves. */
const CLOCK_MS = 1000;
const app = /** @type {Element} */ (document.getElementById("app"));

/** @type {Screen} */
const notFound =
  ({ base }) =>
  () => [heading("Not found"), empty("No such screen", "", link(base, "Go to the functions"))];

/** @type {{name: string, store: Store, rights: import("./place.js").Place["rights"], left: AbortController} | undefined} */
let namespace;
let screenLeft = new AbortController();

/** @param {string} name */
function enter(name) {
  if (namespace?.name === name) return namespace;
  namespace?.left.abort();
  const left = new AbortController();
  namespace = { name, store: new Store(name, left.signal), rights: load(`/n/${name}/rights`, left.signal), left };
  return namespace;
}

/** @param {Context} context */
function open(context) {
  if (!/^\/n\/[^/]/.test(location.pathname)) history.replaceState(null, "", `/n/${context.namespace}/functions`);
  const [, , given, part, name = ""] = location.pathname.split("/");
  const { store, rights } = enter(given);
  const section = part === "new" || !part ? "functions" : part;
  const [title, list, one] = Object.hasOwn(SECTIONS, section) ? SECTIONS[section] : ["Not found", notFound];
  const screen = part === "new" ? editor : name ? (one ?? notFound) : list;
  screenLeft.abort();
  screenLeft = new AbortController();
  const base = `/n/${given}`;
  const draw = screen({
    namespace: given,
    base,
    name,
    store,
    rights,
    remedies: context.remedies,
    signal: screenLeft.signal,
  });
  document.title = [name, title, given, "Fissile"].filter(Boolean).join(" · ");

  const picker = namespacePicker(context, given, section);
  const isUnknown = context.namespaces.length > 0 && !context.namespaces.includes(given);
  const sections = Object.entries(SECTIONS);
  drawWith(() => {
    const { outage } = store;
    const page = h(
      "div",
      {},
      h("a.skip", { href: "#content" }, "Skip to the content"),
      h(
        "header.side",
        {},
        h("a.brand", { href: `${base}/functions` }, h("img", { src: "/web/icon.svg", alt: "" }), "Fissile"),
        picker(),
        tabs(
          "Sections",
          sections.map(([id, [text]]) => [text, `${base}/${id}`, id === section]),
          "sections",
        ),
        h("p.cluster", {}, context.server, h("br"), `fissile ${context.version}`),
      ),
      h(
        "main",
        { id: "content", tabindex: -1 },
        outage && notice("bad", "Disconnected: this may be out of date", prose(outage.message)),
        isUnknown && notice("idle", `The cluster had no namespace ${given} when this page was loaded`),
        h("div.screen", { key: `${base}/${part}/${name}` }, draw()),
      ),
      toast(),
    );
    update(app, page);
  });
}

/**
 * A tenant may not list namespaces, so any name can be typed.
 * @param {Context} context
 * @param {string} current
 * @param {string} section
 */
function namespacePicker({ namespaces }, current, section) {
  let text = current;
  const choose = () => {
    if (text.trim() && text !== current && mayLeave()) go(`/n/${encodeURIComponent(text.trim())}/${section}`);
  };
  const oninput = (/** @type {InputEvent & {target: HTMLInputElement}} */ event) => {
    text = event.target.value;
    const isPicked = !event.inputType || event.inputType === "insertReplacementText";
    if (isPicked && namespaces.includes(text)) choose();
  };
  // A browser suggests only what fits the text so far.
  const put = (/** @type {string} */ value) => (/** @type {any} */ event) => (event.target.value = text = value);
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    choose();
  };
  const events = { oninput, onfocus: put(""), onblur: put(current) };
  return () =>
    h(
      "form.namespace",
      { onsubmit },
      h(
        "label",
        {},
        h("span", {}, "Namespace"),
        h("input", { list: "namespaces", value: text, placeholder: current, autocapitalize: "off", ...events }),
      ),
      h(
        "datalist",
        { id: "namespaces" },
        namespaces.map((value) => h("option", { value })),
      ),
    );
}

/** @param {MouseEvent} event */
function followLink(event) {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  const href = anchor?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (href.startsWith("#")) return document.getElementById(href.slice(1))?.focus();
  if (!mayLeave()) return;
  go(href);
  if (anchor?.isConnected) return;
  scrollTo(0, 0);
  document.getElementById("content")?.focus({ preventScroll: true });
}

try {
  await signIn();
  /** @type {Context} */
  const context = await get("/context");
  setTransient(context.transient);
  let shown = "";
  const arrive = (/** @type {Event | undefined} */ event) => {
    // Back and Forward have already changed the address.
    if (event?.isTrusted && !mayLeave()) return history.pushState(null, "", shown);
    open(context);
    shown = location.href;
  };
  addEventListener("popstate", arrive);
  addEventListener("click", followLink);
  setInterval(() => document.hidden || redraw(), CLOCK_MS);
  arrive(undefined);
} catch (error) {
  update(app, h("div", {}, h("main", {}, heading("Fissile"), failed(failureOf(error)))));
}
// Pasting the console's address into this tab changes only the part after `#`.
addEventListener(
  "hashchange",
  (event) => event.newURL.includes("#token=") && location.replace(event.newURL.replace("/#", "/signing-in#")),
);
