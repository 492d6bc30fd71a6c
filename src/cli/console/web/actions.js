/** What the user does to the cluster: the question before it, and the word on how it went. */

import { failureOf } from "./api.js";
import { h, redrawNow } from "./dom.js";
import { button, prose } from "./widgets.js";

const DONE_MS = 5000;
/** @typedef {{text: string, tone: import("./health.js").Tone}} Message */
/** @type {Message | undefined} */
let message;

/**
 * @param {string} question
 * @param {import("./dom.js").Child} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (
    h(
      "dialog",
      { "aria-labelledby": "question" },
      h("h2", { id: "question" }, question),
      h("div", {}, consequence),
      h(
        "div.actions",
        {},
        button("Go back", () => dialog.close(), { autofocus: true }),
        button(verb, () => dialog.close("yes"), { class: "danger" }),
      ),
    )
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** @param {import("./store.js").Item | undefined} item */
export function managedNote(item) {
  return (
    item?.manager &&
    h("p.alarm", {}, `It is managed by ${item.manager}, which will undo this. Change it in Git instead.`)
  );
}

/**
 * @param {string} doing
 * @param {() => Promise<string>} work Gives what to say when it is done.
 */
export async function act(doing, work) {
  say({ text: `${doing}…`, tone: "busy" });
  try {
    const done = /** @type {const} */ ({ text: await work(), tone: "good" });
    say(done);
    setTimeout(() => message === done && say(undefined), DONE_MS);
  } catch (error) {
    say({ text: `${doing} failed: ${failureOf(error).message}`, tone: "bad" });
  }
}

/** @param {Message | undefined} next */
function say(next) {
  message = next;
  redrawNow();
}

export function toast() {
  const content =
    message &&
    h(
      "div.notice",
      { class: message.tone },
      h("span", {}, prose(message.text)),
      button("Dismiss", () => say(undefined)),
    );
  return h("div.toast", { role: "status", key: "toast" }, content);
}
