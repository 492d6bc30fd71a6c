/** Builds elements, and brings the page up to date with them. A string only ever becomes a text node. */

/** @typedef {Node | string | number | boolean | null | undefined | {[index: number]: Child, length: number}} Child */
/** @typedef {Record<string, any>} Props Attributes; handlers such as `onclick`; and `value` and `checked`. */

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "title", "circle"]);
const LIVE = ["value", "checked"];
/** @type {WeakMap<Node, Props>} */
const given = new WeakMap();

/**
 * @param {string} name A tag, and then any classes, as in `p.muted`.
 * @param {Props} [props] With a `key`, the element is replaced and not reused when that changes.
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  append(element, children);
  assign(element, { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || undefined });
  return element;
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((it) => append(parent, it));
  else if (child instanceof Node) parent.append(child);
  else if (child !== null && child !== undefined && typeof child !== "boolean" && child !== "")
    parent.append(String(child));
}

/**
 * @param {any} element
 * @param {Props} props
 */
function assign(element, props) {
  const before = given.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (LIVE.includes(name)) {
      if (element[name] !== value) element[name] = value ?? "";
    } else if (name === "key" || value === before[name]) continue;
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  given.set(element, props);
}

/**
 * Gives `parent` the children of `wanted`. Elements stay where they can, and with them focus, selection and scrolling.
 * @param {Element} parent
 * @param {Element} wanted
 */
export function update(parent, wanted) {
  const children = [...wanted.childNodes];
  /** @type {Map<string, ChildNode[]>} */
  const reusable = new Map();
  for (const old of parent.childNodes) {
    if (!reusable.get(identity(old))?.push(old)) reusable.set(identity(old), [old]);
  }
  const matches = children.map((child) => reusable.get(identity(child))?.shift());
  for (const unused of [...reusable.values()].flat()) unused.remove();

  let next = parent.firstChild;
  children.forEach((child, at) => {
    const old = matches[at];
    if (old === next) next = old.nextSibling;
    else parent.insertBefore(old ?? child, next);
    if (old instanceof Element && child instanceof Element) {
      update(old, child);
      assign(old, given.get(child) ?? {});
    } else if (old && old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  });
}

/** @param {Node} node Those with no key are matched in order, among those of their tag and first class. */
function identity(node) {
  const props = given.get(node);
  return `${node.nodeName} ${props?.key ?? props?.class?.split(" ", 1)[0]}`;
}

/** Many changes come at once, and are drawn together. */
const REDRAW_MS = 100;
let draw = () => {};
let isDue = false;

/** @param {() => void} drawPage */
export function drawWith(drawPage) {
  draw = drawPage;
  draw();
}

/** After news from the cluster. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    draw();
  }, REDRAW_MS);
}

/** After something that the user did. */
export function redrawNow() {
  draw();
}
