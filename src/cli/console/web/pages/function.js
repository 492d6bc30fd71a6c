/** The frame around one function's tabs. */

import { act, confirmed, managedNote } from "../actions.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { functions, problems } from "../health.js";
import { go } from "../place.js";
import { badge, block, button, empty, heading, link, notice, prose, show, tabs } from "../widgets.js";
import { callTab } from "./call.js";
import { editor } from "./editor.js";
import { errorsTab } from "./errors.js";
import { logsTab } from "./logs.js";
import { overviewTab } from "./overview.js";
import { versionsTab } from "./versions.js";

/** @typedef {import("../place.js").Place} Place */

/** @type {[path: string, title: string, tab: import("../place.js").Screen][]} */
const TABS = [
  ["", "Overview", overviewTab],
  ["logs", "Logs", logsTab],
  ["errors", "Exceptions", errorsTab],
  ["call", "Call", callTab],
  ["versions", "Versions", versionsTab],
  ["edit", "Edit", editor],
];

/** @type {import("../place.js").Screen} */
export function functionScreen(place) {
  const { base, name, store, rights } = place;
  const current = TABS.find(([path]) => path === location.pathname.split("/")[5]) ?? TABS[0];
  const drawTab = current[2](place);
  const address = `${base}/functions/${name}`;

  const draw = () => {
    const summary = store.derive(functions).get(name);
    if (!summary) {
      const back = link(`${base}/functions`, "See those that it has");
      return [
        heading(name),
        h("div.card", {}, empty(`${place.namespace} has no such function`, "It may have been deleted.", back)),
      ];
    }
    const remove =
      rights.value?.edit && button("Delete", () => deleteFunction(place, summary.item), { class: "risky" });
    return [
      heading(name, badge(summary.health), remove),
      h("div.stack", { key: "troubles" }, troubles(place, summary)),
      tabs(
        "Function",
        TABS.map((tab) => [tab[1], `${address}/${tab[0]}`.replace(/\/$/, ""), tab === current]),
      ),
      h("div.stack", { key: `tab ${current[0]}` }, drawTab()),
    ];
  };
  return () => [
    h("p.crumb", { key: "crumb" }, link(`${base}/functions`, "Functions")),
    show(store.state("Function"), draw),
  ];
}

/**
 * @param {Place} place
 * @param {import("../health.js").Summary} summary
 */
function troubles({ name, store, remedies }, { item, health }) {
  /** @type {any[]} */
  const failures = store.get("FunctionServiceRecord", name)?.status.failures ?? [];
  const log = failures.findLast((it) => it.revision === item.status.revision)?.logTail;
  const isMain = (/** @type {import("../health.js").Condition} */ it) => it.type === health.problem?.type;
  const worthSaying = problems(item).filter((it) => isMain(it) || it.reason !== health.problem?.reason);
  return worthSaying.map((it) => {
    const isFailure = isMain(it) && health.tone === "bad";
    return notice(
      isFailure ? "bad" : "busy",
      it.type === "Ready" ? `Not Ready: ${it.reason}` : it.reason,
      it.message,
      h("span.muted", {}, prose(remedies[it.reason] ?? "")),
      isFailure &&
        log &&
        h("details", {}, h("summary", {}, "The end of the last failed pod's log"), block("Failed pod's log", log)),
    );
  });
}

/**
 * @param {Place} place
 * @param {import("../store.js").Item} item
 */
async function deleteFunction({ base, name, signal }, item) {
  const consequence = "Its code, versions, routes, triggers and logs go with it. This cannot be undone.";
  if (!(await confirmed(`Delete ${name}?`, [consequence, managedNote(item)], "Delete"))) return;
  await act(`Deleting ${name}`, async () => {
    const notes = await post(`${base}/functions/${name}/delete`);
    if (!signal.aborted) go(`${base}/functions`);
    return [`Deleted ${name}`, ...notes].join("; ");
  });
}
