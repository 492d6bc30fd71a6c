/** A namespace's timers, queues, watches and routes. */

import { act, confirmed, managedNote } from "../actions.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { NONE, count } from "../format.js";
import { calledBy, healthOf } from "../health.js";
import { badge, button, card, empty, heading, link, show, table, when } from "../widgets.js";

/** @typedef {import("../store.js").Item} Item */
/** @typedef {import("../widgets.js").Column<Item>} Column */

/** @param {{time?: string, result: string, message?: string} | undefined} last */
function lastCall(last) {
  if (!last) return NONE;
  const failure = last.result === "Failed" && h("small.alarm", {}, last.message);
  return [when(last.time), failure || h("small", {}, last.result)];
}

/** @param {Item} item */
function state(item) {
  const health = healthOf(item);
  if (item.spec.suspend) return badge({ label: "Suspended", tone: "idle" });
  // The last call's own column says how that failed.
  return [badge(health), health.label !== "CallFailed" && h("small", {}, health.problem?.message)];
}

/** @type {import("../place.js").Screen} */
export function triggersScreen({ base, store, rights }) {
  const target = (/** @type {Item} */ it) =>
    it.spec.functionref?.type === "workflow"
      ? link(`${base}/workflows?workflow=${it.spec.functionref.name}`, it.spec.functionref.name)
      : h(
          "div.chips",
          {},
          calledBy(it).map((name) => link(`${base}/functions/${encodeURIComponent(name)}`, name)),
        );

  /**
   * @param {string} title
   * @param {string} kind
   * @param {string} advice
   * @param {(item: Item) => string} source
   * @param {Column[]} columns
   */
  const section = (title, kind, advice, source, columns) =>
    card(
      title,
      show(store.state(kind), () => {
        const all = store.all(kind);
        if (all.length === 0) return empty(`No ${title.toLowerCase()}`, advice);
        return table(title, all, (it) => it.name, [
          ["Name", (it) => [it.name, h("small.mono", {}, source(it))], "name"],
          ["State", state, "text"],
          ["Calls", target, "wide"],
          ...columns,
        ]);
      }),
    );

  const toggle = async (/** @type {Item} */ timer) => {
    const {
      name,
      spec: { suspend },
    } = timer;
    if (
      !suspend &&
      !(await confirmed(
        `Suspend ${name}?`,
        ["Runs that fall due meanwhile are not made up.", managedNote(timer)],
        "Suspend",
      ))
    )
      return;
    await act(suspend ? "Resuming" : "Suspending", async () => {
      await post(`${base}/timers/${name}/suspend`, !suspend);
      return `${suspend ? "Resumed" : "Suspended"} ${name}`;
    });
  };
  /** @type {Column} */
  const lastDelivery = ["Last call", (it) => lastCall(it.status.lastDelivery), "text wide"];
  return () => [
    heading("Triggers"),
    section("Timers", "TimeTrigger", "Give a function a schedule on its Edit tab.", (it) => it.spec.cron, [
      ["Next run", (it) => when(it.status.nextRun)],
      ["Last run", (it) => lastCall(it.status.lastRun), "text wide"],
      [
        "Action",
        (it) => rights.value?.edit && button(it.spec.suspend ? "Resume" : "Suspend", () => toggle(it)),
        "number",
      ],
    ]),
    section(
      "Queues",
      "MessageQueueTrigger",
      "A MessageQueueTrigger calls a function for each message of a broker.",
      (it) => `${it.spec.messageQueueType ?? "kafka"} ${it.spec.topic}`,
      [["Lag", (it) => count(it.status.lag), "number"], lastDelivery],
    ),
    section(
      "Watches",
      "KubernetesWatchTrigger",
      "A KubernetesWatchTrigger calls a function when objects change.",
      (it) => it.spec.type,
      [lastDelivery],
    ),
    section("Routes", "HTTPTrigger", "Give a function a route on its Edit tab.", (it) => it.status.route, [
      ["Open to", (it) => (it.spec.open ? "anyone" : "callers who pass its checks")],
    ]),
  ];
}
