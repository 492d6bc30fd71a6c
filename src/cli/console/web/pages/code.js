/** Code on the screen: the box in which it is written, and what differs between two texts. */

import { h } from "../dom.js";
import { bind, block } from "../widgets.js";

/** @typedef {import("../diff.js").Line} Line */

const INDENT = "    ";
const CONTEXT_LINES = 3;
const MARKS = { " ": "same", "-": "removed", "+": "added" };

/** @param {{code: string}} form */
export function codeBox(form) {
  const numbers = form.code.split("\n").map((_, at) => at + 1);
  const onscroll = (/** @type {any} */ { target }) => (target.previousSibling.scrollTop = target.scrollTop);
  const area = { "aria-label": "Code", wrap: "off", required: true, onkeydown: keepIndent, onscroll };
  return h(
    "div.numbered",
    {},
    h("div.numbers.mono", { "aria-hidden": "true" }, numbers.join("\n")),
    h("textarea.mono.code", { ...bind(form, "code"), ...area }),
  );
}

/**
 * Tab is left to move the focus, so a new line indents itself.
 * @param {KeyboardEvent & {target: HTMLTextAreaElement}} event
 */
function keepIndent(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const { value, selectionStart } = event.target;
  const line = value.slice(0, selectionStart).split("\n").at(-1) ?? "";
  const deeper = line.endsWith(":") ? INDENT : line.endsWith("{") ? INDENT.slice(2) : "";
  // Unlike setting the value, this can be undone.
  if (document.execCommand("insertText", false, `\n${/^\s*/.exec(line)?.[0]}${deeper}`)) event.preventDefault();
}

/** @param {Line[]} lines */
export function drawDiff(lines) {
  const differs = (/** @type {Line} */ [mark]) => mark !== " ";
  if (!lines.some(differs)) return h("p.muted", {}, "The code is the same.");
  const isShown = lines.map((_, at) =>
    lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(differs),
  );
  const drawn = lines.map(([mark, text], at) =>
    isShown[at] ? h("div", { class: MARKS[mark] }, `${mark} ${text}`) : isShown[at - 1] && h("div.muted", {}, "  …"),
  );
  return block("Difference in the code", drawn);
}
