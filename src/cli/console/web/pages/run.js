/** One workflow run, drawn as its graph. */

import { act, confirmed } from "../actions.js";
import { Refusal, get, load, post } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { drawGraph, layOut } from "../graph.js";
import { param, setParam } from "../place.js";
import { badge, bind, block, button, card, empty, facts, field, heading, link, notice, when } from "../widgets.js";
import { showDurable, stateBadge } from "./durable.js";
import { Steps } from "./steps.js";
import { runTime } from "./workflows.js";

/** @typedef {import("./steps.js").Step} Step */
/** @typedef {{run: any, graph: import("../graph.js").Graph, steps: Steps}} Whole */

const SECONDS = 1;
const SHOWN_STEPS = 20;

/** @type {import("../place.js").Screen} */
export function runScreen({ base, name, signal }) {
  const api = `${base}/durable/runs/${name}`;
  /** @type {import("../api.js").Loaded<Whole>} */
  const loaded = load(
    async () => {
      const run = await get(api, signal);
      const graph = loaded.value?.graph ?? (await get(`${api}/spec`, signal));
      const steps = loaded.value?.steps ?? new Steps(graph);
      for (;;) {
        const events = await get(`${api}/events?after=${steps.last}`, signal);
        if (events.length === 0) return { run, graph, steps };
        for (const event of events) steps.add(event);
      }
    },
    signal,
    SECONDS,
  );

  /**
   * @param {string} doing
   * @param {string} path
   * @param {string} [body] JSON.
   */
  const send = (doing, path, body = "") =>
    act(doing, async () => {
      try {
        if (body) JSON.parse(body);
      } catch (error) {
        throw new Refusal({ status: 400, message: `its data is not JSON (${error})` });
      }
      const run = await post(`${api}/${path}`, body);
      await loaded.reload();
      return `The run is ${run.phase} at ${run.state}`;
    });
  const cancel = async () => {
    if (
      await confirmed("Cancel this run?", "Calls that are under way go on, and their answers are dropped.", "Cancel it")
    )
      await send("Cancelling", "cancel");
  };
  const resume = async () => {
    if (await confirmed("Resume this run?", "The state at which it ended runs again.", "Resume"))
      await send("Resuming", "resume?latest=false");
  };
  const signalling = async (/** @type {string} */ awaited) => {
    const given = { name: awaited, data: "" };
    const form = h(
      "div.stack",
      {},
      field("Signal", h("input.mono", bind(given, "name"))),
      field("Data, in JSON", h("textarea.mono", bind(given, "data"))),
    );
    if (await confirmed("Send a signal", form, "Send"))
      await send("Signalling", `signals/${encodeURIComponent(given.name.trim())}`, given.data.trim());
  };
  const actions = (/** @type {Whole} */ { run, steps }) =>
    run.finishedAt
      ? run.phase !== "Succeeded" && button("Resume", resume)
      : [button("Signal", () => signalling(steps.awaited()[0] ?? "")), button("Cancel", cancel, { class: "risky" })];

  return () => [
    h("p.crumb", {}, link(`${base}/workflows`, "Workflows")),
    heading(
      loaded.value?.run.name ?? "Run",
      loaded.value && stateBadge(loaded.value.run.phase),
      loaded.value && actions(loaded.value),
    ),
    showDurable(loaded, (whole) => drawRun(whole, base)),
  ];
}

/**
 * @param {Whole} whole
 * @param {string} base
 */
function drawRun(whole, base) {
  const { run, graph, steps } = whole;
  const chosen = param("state") || run.state;
  const drawn = drawGraph(graph, ({ id }) => ({
    ...progress(whole, id),
    isChosen: id === chosen,
    choose: () => setParam("state", id),
  }));
  const hasFailed = (/** @type {Step} */ it) => Number(Boolean(it.ended?.errorType));
  const taken = (steps.byState.get(chosen) ?? []).toReversed().sort((a, b) => hasFailed(b) - hasFailed(a));
  const called = layOut(graph).boxes.get(chosen)?.state.function?.name;
  const links =
    called &&
    h(
      "div.actions",
      {},
      link(`${base}/functions/${called}/errors`, "Exceptions"),
      link(`${base}/functions/${called}/logs`, "Log"),
    );
  const details = taken.length
    ? [
        taken.length > SHOWN_STEPS &&
          h("p.muted", {}, `${SHOWN_STEPS} of ${taken.length}: those that failed, and then the last.`),
        taken.slice(0, SHOWN_STEPS).map((it) => drawStep(it, run)),
      ]
    : empty("No step", "The run has not come here, or this state calls nothing and waits for nothing.");
  return [
    run.waiting && notice("busy", "Its step is waiting", run.waiting),
    h(
      "div.pair",
      { key: "run" },
      card("Graph", drawn),
      h(
        "div.stack",
        {},
        card(`State ${chosen.split("/").at(-1)}`, h("div.stack", {}, details), links),
        card(
          "Run",
          h(
            "div.stack",
            {},
            facts([
              ["Workflow", run.workflow],
              ["Started", when(run.startedAt)],
              ["Time", runTime(run)],
              ["Versions", Object.values(run.versions).join(", ")],
              ["Error", run.errorType],
            ]),
            json("Run's input", steps.input),
            json("Run's output", run.output),
            json("Run's cause", run.cause),
          ),
        ),
      ),
    ),
  ];
}

/**
 * @param {Step} step
 * @param {any} run
 * @returns {{label: string, tone: import("../health.js").Tone, took: number}}
 */
function outcomeOf({ begun, ended }, run) {
  const end = ended?.at ?? run.finishedAt;
  const took = Math.max(0, (end ? Date.parse(end) : Date.now()) - Date.parse(begun.at));
  if (ended?.errorType) return { label: "failed", tone: "bad", took };
  if (ended && ended.type !== "Abandoned") return { label: "done", tone: "good", took };
  if (end) return { label: "stopped", tone: "idle", took };
  return {
    label: begun.type === "StepScheduled" || begun.type === "BranchesStarted" ? "running" : "waiting",
    tone: "busy",
    took,
  };
}

/**
 * @param {Whole} whole
 * @param {string} id
 */
function progress({ run, steps }, id) {
  const all = steps.current(id).map((it) => outcomeOf(it, run));
  if (all.length === 0) {
    const isEnd = id === run.state && run.finishedAt;
    return isEnd ? { tone: run.phase === "Succeeded" ? "good" : "bad", note: "ended here" } : {};
  }
  const worst = all.find((it) => it.tone === "bad") ?? all.find((it) => it.tone !== "good") ?? all[0];
  const done = all.filter((it) => it.tone === "good").length;
  const note =
    all.length > 1 ? `${done} of ${all.length} done` : worst.tone === "good" ? duration(worst.took) : worst.label;
  return { tone: worst.tone, note };
}

/**
 * @param {Step} step
 * @param {any} run
 */
function drawStep(step, run) {
  const { begun, ended, input } = step;
  const outcome = outcomeOf(step, run);
  const which = [
    begun.branch && `branch ${begun.branch}`,
    (begun.attempt ?? 1) > 1 && `attempt ${begun.attempt}`,
    begun.signal && `signal ${begun.signal}`,
    ended?.errorType,
  ];
  return h(
    "div.stack.step",
    { key: begun.seq },
    h(
      "div.toolbar",
      {},
      badge(outcome),
      h("strong", {}, duration(outcome.took)),
      h("span.muted", {}, which.filter(Boolean).join(" · ")),
    ),
    json("Input", input),
    json("Output", ended?.output),
    json("Cause", ended?.cause),
  );
}

/**
 * @param {string} label
 * @param {unknown} value
 */
function json(label, value) {
  return value !== undefined && h("div", {}, h("h3", {}, label), block(label, JSON.stringify(value, null, 2)));
}
