/** The health of Fissile's own parts. */

import { load } from "../api.js";
import { h } from "../dom.js";
import { NONE } from "../format.js";
import { badge, card, facts, failed, heading, notice, prose, show, showFresh, table } from "../widgets.js";

/** @typedef {{name: string, wanted: number | null, ready: number, image: string | null}} Part */

const SECONDS = 5;
/** @type {Record<string, string>} */
const JOBS = {
  operator: "Hands out pods, and runs timers and watches",
  router: "Takes every call",
  store: "Keeps uploaded code and logs",
  durable: "Keeps async calls and runs, once there are any",
};

/** @param {Part} part */
function state({ name, wanted, ready }) {
  if (!wanted) return badge({ label: "Not running", tone: name === "operator" || name === "router" ? "bad" : "idle" });
  return badge(
    ready >= wanted
      ? { label: "Ready", tone: "good" }
      : { label: ready ? "Degraded" : "Down", tone: ready ? "busy" : "bad" },
  );
}

/** @type {import("../place.js").Screen} */
export function platformScreen({ base, signal, remedies }) {
  const platform = load(`${base}/platform`, signal, SECONDS);
  // An answer has passed a router and come from the leader, so a tenant can tell this much.
  const probe = load(`${base}/functions/probe/figures`, signal, SECONDS);

  const parts = (/** @type {{namespace: string, parts: Part[], status: any}} */ { namespace, parts, status }) => {
    /** @type {import("../health.js").Condition[]} */
    const problems = status?.conditions?.filter((/** @type {any} */ it) => it.status === "False") ?? [];
    return [
      problems.map((it) =>
        notice("bad", `${it.type}: ${it.reason}`, it.message, h("span.muted", {}, prose(remedies[it.reason] ?? ""))),
      ),
      card(
        `Parts in ${namespace}`,
        table("Parts", parts, (it) => it.name, [
          ["Part", (it) => [it.name, h("small", {}, JOBS[it.name])], "name"],
          ["State", state],
          ["Pods", (it) => (it.wanted ? `${it.ready} of ${it.wanted}` : NONE), "number"],
          ["Image", (it) => (it.image ? h("code", {}, it.image) : NONE), "wide"],
        ]),
      ),
    ];
  };
  const reach = () =>
    facts([
      ["Routers", badge({ label: "Answering", tone: "good" })],
      ["Operator", badge({ label: "Leading", tone: "good" })],
    ]);
  return () => [
    heading("Platform"),
    showFresh(platform, parts),
    card("As this namespace sees it", probe.failure ? failed(probe.failure) : show(probe, reach)),
    h("p.muted", {}, prose("`fissile doctor` checks the cluster, and gives the remedy for each problem.")),
  ];
}
