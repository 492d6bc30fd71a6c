/** A namespace's workflows, and their runs. */

import { load } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration } from "../format.js";
import { drawGraph } from "../graph.js";
import { healthOf } from "../health.js";
import { param, withParam } from "../place.js";
import { badge, card, empty, heading, link, show, table, when } from "../widgets.js";
import { showDurable, stateBadge } from "./durable.js";

const SECONDS = 2;
const LISTED = 200;

/** @param {{startedAt: string, finishedAt?: string}} run */
export function runTime({ startedAt, finishedAt }) {
  return duration(Math.max(0, (finishedAt ? Date.parse(finishedAt) : Date.now()) - Date.parse(startedAt)));
}

/** @type {import("../place.js").Screen} */
export function workflowsScreen({ base, store, signal }) {
  const chosen = param("workflow");
  /** @type {import("../api.js").Loaded<any[]>} */
  const runs = load(`${base}/durable/runs?workflow=${encodeURIComponent(chosen)}&limit=${LISTED}`, signal, SECONDS);

  const definitions = () => {
    const all = store.all("Workflow");
    if (all.length === 0)
      return empty(
        "No workflows",
        "A Workflow calls functions in order, in parallel or by choice. Apply one with `kubectl`.",
      );
    return table("Workflows", all, (it) => it.name, [
      ["Name", (it) => link(withParam("workflow", it.name), it.name), "name"],
      ["State", (it) => badge(healthOf(it))],
      ["States", (it) => Object.keys(it.spec.states ?? {}).length, "number"],
      ["Problem", (it) => healthOf(it).problem?.message ?? NONE, "wide text"],
    ]);
  };
  const list = (/** @type {any[]} */ all) => {
    if (all.length === 0)
      return empty("No runs", `Start one with \`fissile run ${chosen || "WORKFLOW"}\`, a route or a trigger.`);
    return table("Runs", all, (it) => it.id, [
      ["Run", (it) => [link(`${base}/workflows/${it.id}`, it.name), h("small", {}, it.workflow)], "name"],
      ["Phase", (it) => stateBadge(it.phase)],
      ["At", (it) => [it.state, it.errorType && h("small", {}, it.errorType)], "wide"],
      ["Started", (it) => when(it.startedAt), "wide"],
      ["Time", runTime, "number"],
    ]);
  };
  return () => {
    const graph = store.get("Workflow", chosen)?.spec;
    return [
      heading("Workflows"),
      card("Definitions", show(store.state("Workflow"), definitions)),
      card(
        chosen ? `Runs of ${chosen}` : "Runs",
        showDurable(runs, list),
        chosen && link(withParam("workflow", ""), "Show all"),
      ),
      graph &&
        card(
          `Graph of ${chosen}`,
          drawGraph(graph, () => ({})),
        ),
    ];
  };
}
