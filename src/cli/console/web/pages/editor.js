/** Creates a function, or edits one. Nothing is written until the user has seen the YAML. */

import { failureOf, get, load, post } from "../api.js";
import { diff } from "../diff.js";
import { h, redraw, redrawNow } from "../dom.js";
import { go, guardUnsaved } from "../place.js";
import { badge, bind, block, button, card, field, heading, notice, prose, select, show } from "../widgets.js";
import { codeBox, drawDiff } from "./code.js";
import { LANGUAGES, likelyImage, starterFor } from "./languages.js";

/** @typedef {{name: string, environment: string, image: string, code: string, variables: [string, string][], route: string, schedule: string}} Form */
/** @typedef {{form: Form, basis: unknown, warnings: string[], references: string[]}} Draft */
/** @typedef {{verb: string, object: string, yaml: string}} Step */

/** @type {import("../place.js").Screen} */
export function editor(place) {
  const session = new Editor(place);
  const denied = () =>
    notice("idle", "You may not change functions here", prose("That takes the role `edit` in this namespace."));
  return () => [
    !place.name && heading("New function"),
    show(place.rights, ({ edit }) => (edit ? session.draw() : denied())),
  ];
}

class Editor {
  #place;
  /** @type {import("../api.js").Loaded<Draft>} */
  #draft;
  #saved = "";
  /** The image of Fissile itself, if the user may see it. */
  #ownImage = "";
  /** @type {{edit: string, steps: Step[]} | undefined} It holds only while the form is as it was. */
  #plan;
  /** @type {import("../api.js").Failure | undefined} */
  #failure;
  /** @type {{draft: Draft, lines: import("../diff.js").Line[]} | undefined} What someone else has made of it. */
  #theirs;
  #isBusy = false;

  /** @param {import("../place.js").Place} place */
  constructor(place) {
    this.#place = place;
    this.#draft = load(() => this.#open(), place.signal);
    guardUnsaved(() => this.#saved !== "" && this.#saved !== JSON.stringify(this.#draft.value?.form), place.signal);
  }

  /** @returns {Promise<Draft>} */
  async #open() {
    const { base, name } = this.#place;
    if (name) {
      const draft = await get(`${base}/functions/${name}/form`);
      this.#saved = JSON.stringify(draft.form);
      return draft;
    }
    const platform = await get(`${base}/platform`).catch(() => undefined);
    this.#ownImage = platform?.parts[0].image ?? "";
    const form = { name: "", environment: "", image: "", code: "", variables: [], route: "", schedule: "" };
    return { form, basis: null, warnings: [], references: [] };
  }

  draw() {
    const { store, name } = this.#place;
    return show(store.state("Environment"), () =>
      show(this.#draft, (draft) => {
        if (!name && !this.#saved) {
          this.#choose(draft.form, this.#environments()[0][0]);
          this.#saved = JSON.stringify(draft.form);
        }
        const onsubmit = (/** @type {Event} */ event) => {
          event.preventDefault();
          void this.#review(draft);
        };
        const pinning = store.all("FunctionRelease").find((it) => it.status.pinned?.includes(name));
        return h(
          "form.stack",
          { onsubmit, key: "editor" },
          draft.warnings.map((it) => notice("busy", "Managed elsewhere", prose(it))),
          pinning &&
            notice(
              "busy",
              `The release ${pinning.name} pins this function to a version`,
              "An edit gets no calls until that release changes.",
            ),
          h(
            "div.editor",
            { key: "fields", inert: this.#isBusy && this.#plan?.edit === editOf(draft) },
            this.#code(draft.form),
            this.#settings(draft),
          ),
          this.#outcome(draft),
        );
      }),
    );
  }

  /** @returns {[string, string][]} Those that exist, and the languages for which one can be made. */
  #environments() {
    const names = this.#place.store.all("Environment").map((it) => it.name);
    const missing = Object.entries(LANGUAGES).filter(([name]) => !this.#place.name && !names.includes(name));
    /** @type {[string, string][]} */
    const existing = names.map((name) => [name, Object.hasOwn(LANGUAGES, name) ? LANGUAGES[name].title : name]);
    return existing.concat(missing.map(([name, { title }]) => [name, `${title} (makes an Environment)`]));
  }

  /**
   * Code that the user has written stays.
   * @param {Form} form
   * @param {string} environment
   */
  #choose(form, environment) {
    const known = this.#place.store.get("Environment", environment);
    const isUntouched = !form.code || Object.values(LANGUAGES).some((it) => it.starter === form.code);
    if (isUntouched && !this.#place.name) form.code = starterFor(environment, known?.spec.image ?? "");
    Object.assign(form, { environment, image: known ? "" : likelyImage(environment, this.#ownImage) });
  }

  /** @param {Form} form */
  #code(form) {
    if (this.#place.name && !JSON.parse(this.#saved).code) {
      return card(
        "Code",
        h("p.muted", {}, prose("Its code is in a Package or an image. Change it with `fissile deploy`.")),
      );
    }
    return card("Code", codeBox(form));
  }

  /** @param {Draft} draft */
  #settings({ form, references }) {
    const { name, store } = this.#place;
    const oninput = (/** @type {any} */ event) => {
      this.#choose(form, event.target.value);
      redrawNow();
    };
    const needsImage = !name && !store.get("Environment", form.environment);
    if (!needsImage) form.image = "";
    return card(
      "Settings",
      h(
        "div.stack",
        {},
        !name && field("Name", h("input", { ...bind(form, "name"), required: true, placeholder: "hello" })),
        form.environment && field("Language", select({ value: form.environment, oninput }, this.#environments())),
        needsImage &&
          field(
            "Runtime image",
            h("input.mono", { ...bind(form, "image"), required: true }),
            `Check it: it is the \`fissile-${form.environment}\` image that was built with this install.`,
          ),
        field(
          "Route",
          h("input.mono", { ...bind(form, "route"), placeholder: `/${form.name || "hello"}` }),
          "A new route is open to anyone who can reach the router. Leave it empty for none.",
        ),
        field(
          "Schedule",
          h("input.mono", { ...bind(form, "schedule"), placeholder: "*/5 * * * *" }),
          "A cron line, or `@every 10m`.",
        ),
        variables(form, references),
      ),
    );
  }

  /** @param {Draft} draft */
  #outcome(draft) {
    const steps = this.#plan?.edit === editOf(draft) ? this.#plan.steps : undefined;
    const step = (/** @type {Step} */ { verb, object, yaml }) => [
      h("div.toolbar", {}, badge({ label: verb, tone: verb === "delete" ? "bad" : "good" }), h("code", {}, object)),
      yaml && block(`YAML of ${object}`, yaml),
    ];
    const isConflict = this.#failure?.status === 409;
    const deploy = button("Deploy", () => this.#deploy(draft), {
      class: "primary",
      id: "deploy",
      disabled: this.#isBusy,
    });
    return h(
      "div.stack",
      { key: "outcome" },
      this.#failure &&
        notice(
          "bad",
          isConflict ? "Changed by someone else" : "That cannot be deployed",
          prose(this.#failure.message),
          isConflict && this.#conflict(draft),
        ),
      steps?.length === 0 && notice("idle", "Nothing has changed"),
      steps?.length
        ? card("This will be applied", h("div.stack", {}, steps.map(step), h("div.toolbar", {}, deploy)))
        : h("div.toolbar", { key: "review" }, h("button.primary", {}, this.#isBusy ? "Checking…" : "Review")),
    );
  }

  /** @param {Draft} draft */
  #conflict(draft) {
    const theirs = this.#theirs;
    if (!theirs) return null;
    const settle = (/** @type {Partial<Form>} */ kept) => () => {
      this.#saved = JSON.stringify(theirs.draft.form);
      Object.assign(draft, theirs.draft, { form: { ...theirs.draft.form, ...kept } });
      this.#failure = undefined;
      redrawNow();
    };
    const opened = JSON.parse(this.#saved);
    const mine = Object.entries(draft.form).filter(([name, it]) => JSON.stringify(it) !== JSON.stringify(opened[name]));
    return h(
      "div.stack",
      {},
      drawDiff(theirs.lines),
      h(
        "div.toolbar",
        {},
        button("Keep the fields that I changed", settle(Object.fromEntries(mine))),
        button("Load their version, and drop my changes", settle({})),
      ),
    );
  }

  async #readTheirs() {
    const { base, name } = this.#place;
    const draft = await get(`${base}/functions/${name}/form`).catch(() => undefined);
    this.#theirs = draft && { draft, lines: diff(JSON.parse(this.#saved).code, draft.form.code) };
  }

  /** @param {() => Promise<void>} work */
  async #attempt(work) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#failure = undefined;
    redraw();
    try {
      await work();
    } catch (error) {
      this.#failure = failureOf(error);
      this.#plan = undefined;
      if (this.#failure.status === 409) await this.#readTheirs();
    }
    this.#isBusy = false;
    redrawNow();
  }

  /** @param {Draft} draft */
  async #review(draft) {
    const edit = editOf(draft);
    await this.#attempt(async () => {
      this.#plan = { edit, steps: await post(`${this.#place.base}/plan`, edit) };
    });
    document.getElementById("deploy")?.focus();
  }

  /** @param {Draft} draft */
  async #deploy(draft) {
    const { base, signal } = this.#place;
    await this.#attempt(async () => {
      await post(`${base}/deploy`, editOf(draft));
      if (!signal.aborted) go(`${base}/functions/${draft.form.name}/call`);
    });
  }
}

/** @param {Draft} draft */
function editOf({ form, basis }) {
  return JSON.stringify({
    form: { ...form, variables: form.variables.filter(([name, value]) => name || value) },
    basis,
  });
}

/**
 * @param {Form} form
 * @param {string[]} references
 */
function variables(form, references) {
  const change = (/** @type {() => unknown} */ how) => () => {
    how();
    redrawNow();
  };
  const row = (/** @type {[string, string]} */ pair, /** @type {number} */ at) =>
    h(
      "div.variable",
      {},
      h("input.mono", { ...bind(pair, 0), "aria-label": `Name of variable ${at + 1}`, placeholder: "NAME" }),
      // An input would drop a value's line breaks.
      h("textarea.mono", {
        ...bind(pair, 1),
        "aria-label": `Value of variable ${at + 1}`,
        placeholder: "value",
        rows: 1,
        wrap: "off",
      }),
      button(
        "×",
        change(() => form.variables.splice(at, 1)),
        { "aria-label": `Remove variable ${at + 1}` },
      ),
    );
  return h(
    "fieldset.stack",
    { key: "variables" },
    h("legend", {}, "Variables"),
    references.map((name) =>
      h("div.chips", {}, h("code", {}, name), h("span.muted", {}, "from a Secret or ConfigMap")),
    ),
    form.variables.map(row),
    h(
      "div",
      { key: "add" },
      button(
        "Add a variable",
        change(() => form.variables.push(["", ""])),
      ),
    ),
  );
}
