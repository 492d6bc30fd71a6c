/** What objects' statuses say, and which objects belong to which function. */

/** @typedef {import("./store.js").Item} Item */
/** @typedef {import("./store.js").Store} Store */
/** @typedef {{type: string, status: string, reason: string, message: string}} Condition */
/** @typedef {"good" | "idle" | "busy" | "bad"} Tone */
/** @typedef {{label: string, tone: Tone, problem?: Condition}} Health */
/** @typedef {{item: Item, health: Health, pods: number, routes: Item[], triggers: Trigger[], text: string}} Summary */
/** @typedef {Item & {kind: string}} Trigger */

export const TRIGGER_KINDS = { TimeTrigger: "timer", MessageQueueTrigger: "queue", KubernetesWatchTrigger: "watch" };
const UNDER_WAY = new Set(["Updating", "Filling", "Rolling"]);
/** When one of these is false, a Ready object still does not do its job. */
const VITAL = new Set(["Answering", "Delivering"]);

/**
 * @param {Item} item
 * @returns {Condition[]}
 */
export function problems(item) {
  return (item.status.conditions ?? []).filter(
    (/** @type {Condition} */ it) => it.status === "False" && !it.type.endsWith("Drift"),
  );
}

/** @type {Set<string>} */
let transient = new Set();

/** @param {string[]} reasons Those that end by themselves. */
export function setTransient(reasons) {
  transient = new Set([...reasons, ...UNDER_WAY]);
}

/**
 * @param {Item} item
 * @returns {Health}
 */
export function healthOf(item) {
  if (!item.status.conditions) return { label: "Pending", tone: "busy" };
  const all = problems(item);
  const problem = all.find((it) => it.type === "Ready") ?? all.find((it) => VITAL.has(it.type));
  if (!problem) return { label: "Ready", tone: "good" };
  return { label: problem.reason, tone: transient.has(problem.reason) ? "busy" : "bad", problem };
}

/**
 * @param {Item} item
 * @returns {string[]} The functions that a route or trigger calls.
 */
export function calledBy({ spec: { functionref } }) {
  if (functionref?.type === "workflow") return [];
  return functionref?.name ? [functionref.name] : Object.keys(functionref?.functionweights ?? {});
}

/**
 * @param {Store} store
 * @returns {Trigger[]}
 */
export function triggers(store) {
  return Object.keys(TRIGGER_KINDS).flatMap((kind) => store.all(kind).map((it) => ({ ...it, kind })));
}

/** @param {Trigger} trigger */
export function describeTrigger({ kind, spec }) {
  if (kind === "TimeTrigger") return `timer ${spec.cron}`;
  return kind === "MessageQueueTrigger" ? `queue ${spec.topic}` : `watch ${spec.type}`;
}

/**
 * @param {Store} store
 * @returns {Map<string, Summary>} In the order of their names.
 */
export function functions(store) {
  /** @type {Map<string, Summary>} */
  const all = new Map();
  for (const item of store.all("Function").sort((a, b) => (a.name < b.name ? -1 : 1))) {
    all.set(item.name, { item, health: healthOf(item), pods: 0, routes: [], triggers: [], text: "" });
  }
  for (const record of store.all("FunctionServiceRecord")) {
    const summary = all.get(record.spec.functionName ?? record.name);
    if (summary) summary.pods += record.status.servingPods ?? 0;
  }
  for (const route of store.all("HTTPTrigger")) calledBy(route).forEach((name) => all.get(name)?.routes.push(route));
  for (const trigger of triggers(store)) calledBy(trigger).forEach((name) => all.get(name)?.triggers.push(trigger));
  for (const it of all.values()) {
    if (it.health.tone === "good")
      it.health = it.pods ? { label: "Serving", tone: "good" } : { label: "Idle", tone: "idle" };
    const callers = [...it.routes.map((route) => route.status.route), ...it.triggers.map(describeTrigger)];
    it.text = [it.item.name, it.item.spec.environment?.name, it.health.label, ...callers].join(" ").toLowerCase();
  }
  return all;
}
