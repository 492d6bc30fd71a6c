/** A namespace's Environments, and the pods of their pools. */

import { act, confirmed, managedNote } from "../actions.js";
import { post } from "../api.js";
import { shares } from "../charts.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { healthOf } from "../health.js";
import { badge, bind, button, card, empty, facts, field, heading, notice, prose, show } from "../widgets.js";

/** @type {import("../place.js").Screen} */
export function environmentsScreen({ base, store, remedies, rights }) {
  const draw = (/** @type {import("../store.js").Item} */ environment) => {
    const { name, spec, status } = environment;
    const health = healthOf(environment);
    const pods = store.all("Pod").filter((it) => it.labels?.environmentName === name && !it.status.leaving);
    const specialized = pods.filter((it) => it.labels?.functionName).length;
    const primed = status.primedPods ?? 0;
    const generic = Math.max(0, (status.readyPods ?? 0) - primed);
    const starting = pods.filter((it) => !it.labels?.functionName && !it.status.ready).length;
    const users = store.all("Function").filter((it) => it.spec.environment?.name === name).length;
    const stack = (/** @type {any} */ it) =>
      h(
        "div",
        {},
        `${it.layers.join(" + ")}: ${it.problem || `${plural(it.pods, "pod")}, ${plural(it.imports, "import")}`}`,
      );
    const { problem } = health;
    return card(
      name,
      h(
        "div.stack",
        {},
        problem &&
          notice(
            health.tone,
            problem.reason,
            problem.message,
            h("span.muted", {}, prose(remedies[problem.reason] ?? "")),
          ),
        shares([
          [`${generic} generic`, "blue", generic],
          [`${primed} primed`, "green", primed],
          [`${specialized} specialized`, "amber", specialized],
          [`${starting} starting`, "grey", starting],
        ]),
        facts([
          ["Image", h("code", {}, spec.image)],
          ["Pool", `${plural(status.wantedPods ?? 0, "pod")} wanted`],
          ["Sizing", status.sizing],
          ["Primed with", status.primed?.length ? status.primed.map(stack) : ""],
          ["Used by", plural(users, "function")],
        ]),
      ),
      h(
        "div.actions",
        {},
        badge(health),
        rights.value?.edit && button("Change image", () => changeImage(base, environment)),
      ),
    );
  };
  const list = () => {
    const all = store.all("Environment");
    if (all.length) return h("div.pair", {}, all.map(draw));
    return h(
      "div.card",
      {},
      empty(
        "No Environments",
        "An Environment is a language's image and its pool of warm pods. A new function can make one.",
      ),
    );
  };
  return () => [heading("Environments"), show(store.state("Environment"), list)];
}

/**
 * @param {string} base
 * @param {import("../store.js").Item} environment
 */
async function changeImage(base, environment) {
  const image = { from: environment.spec.image, to: environment.spec.image };
  const form = [
    field("Runtime image", h("input.mono", bind(image, "to")), "Its functions move to pods of the new image."),
    managedNote(environment),
  ];
  if (!(await confirmed(`Change the image of ${environment.name}?`, form, "Change it"))) return;
  await act("Changing the image", async () => {
    await post(`${base}/environments/${environment.name}/image`, image);
    return `Changed the image of ${environment.name}`;
  });
}
