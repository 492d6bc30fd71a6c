/** Draws a workflow's states from top to bottom, with a Parallel's or Map's branches below it. */

import { h } from "./dom.js";

/** @typedef {{startAt: string, states: Record<string, any>}} Graph */
/** @typedef {{id: string, name: string, state: any, edges: Edge[], row: number, x: number, y: number}} Box */
/** @typedef {{to: string, isCatch: boolean}} Edge */

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [168, 52, 28, 40, 36];
const MAX_LABEL = 21;

/**
 * A branch's state is `PARENT/BRANCH/NAME`. All of a Map's items run its one branch.
 * @param {string} parent
 * @param {number} branch
 * @param {string} name
 */
export function branchId(parent, branch, name) {
  return `${parent}/${branch}/${name}`;
}

/**
 * @param {Graph} graph
 * @param {(name: string) => string} idOf
 * @param {Edge[]} after Where its last states lead.
 * @returns {Box[]}
 */
function boxesOf(graph, idOf, after) {
  return Object.entries(graph.states ?? {}).flatMap(([name, state]) => {
    const edge = (/** @type {string} */ to, isCatch = false) => ({ to: idOf(to), isCatch });
    const chosen = (state.choices ?? []).map((/** @type {any} */ it) => it.next);
    const named = [...new Set([state.next, ...chosen, state.default].filter(Boolean))].map((to) => edge(to));
    const onward = named.length || state.type === "Fail" ? named : after;
    const caught = (state.catch ?? []).map((/** @type {any} */ it) => edge(it.next, true));
    /** @type {Graph[]} */
    const branches = state.branches ?? [];
    const into = branches.map((it, at) => ({ to: branchId(name, at, it.startAt), isCatch: false }));
    const box = {
      id: idOf(name),
      name,
      state,
      edges: [...(into.length ? into : onward), ...caught],
      row: 0,
      x: 0,
      y: 0,
    };
    const inner = branches.flatMap((it, at) => boxesOf(it, (inner) => branchId(name, at, inner), onward));
    return [box, ...inner.map((it) => (state.type === "Map" ? { ...it, name: `${it.name} (each)` } : it))];
  });
}

/**
 * Each state is below all that lead to it, loops aside.
 * @param {Graph} graph
 */
export function layOut(graph) {
  const boxes = new Map(boxesOf(graph, (name) => name, []).map((it) => [it.id, it]));
  const seen = new Set();
  /** @type {Box[]} */
  const order = [];
  const visit = (/** @type {string} */ id) => {
    const box = boxes.get(id);
    if (!box || seen.has(id)) return;
    seen.add(id);
    box.edges.toReversed().forEach((edge) => visit(edge.to));
    order.unshift(box);
  };
  [graph.startAt, ...boxes.keys()].forEach(visit);
  /** @type {Box[][]} */
  const rows = [];
  const placed = new Set();
  for (const box of order) {
    placed.add(box);
    (rows[box.row] ??= []).push(box);
    for (const next of box.edges.map((edge) => boxes.get(edge.to))) {
      if (next && !placed.has(next)) next.row = Math.max(next.row, box.row + 1);
    }
  }
  const width = Math.max(1, ...rows.map((row) => row.length)) * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN;
  for (const row of rows) {
    const left = (width - row.length * (WIDTH + GAP_X) + GAP_X) / 2;
    row.forEach((box, at) => Object.assign(box, { x: left + at * (WIDTH + GAP_X), y: 8 + box.row * (HEIGHT + GAP_Y) }));
  }
  return { boxes, width, height: Math.max(1, rows.length) * (HEIGHT + GAP_Y) - GAP_Y + 16 };
}

/**
 * @param {Box} from
 * @param {Box} to
 * @param {number} width Of the drawing. An edge that skips a row, or goes back, runs down its side.
 */
function curve(from, to, width) {
  if (to.row === from.row + 1) {
    const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y - 1];
    return `M${x1} ${y1}C${x1} ${y1 + 22} ${x2} ${y2 - 28} ${x2} ${y2}m-4 -6l4 6l4 -6`;
  }
  const isBack = to.row <= from.row;
  const [side, offset, tip] = isBack ? [4, 0, -6] : [width - 4, WIDTH, 6];
  const [y1, y2] = [from.y + HEIGHT / 2 + 8, to.y + HEIGHT / 2 - 8];
  return `M${from.x + offset} ${y1}H${side}V${y2}H${to.x + offset}m${tip} -4l${-tip} 4l${tip} 4`;
}

/** @param {string} text */
function cut(text) {
  return text.length > MAX_LABEL ? `${text.slice(0, MAX_LABEL - 1)}…` : text;
}

/**
 * @param {Graph} graph
 * @param {(box: Box) => {tone?: string, note?: string, isChosen?: boolean, choose?: () => void}} about
 */
export function drawGraph(graph, about) {
  const { boxes, width, height } = layOut(graph);
  const edges = [...boxes.values()].flatMap((from) =>
    from.edges.map((edge) => {
      const to = boxes.get(edge.to);
      return to && h("path.edge", { class: edge.isCatch && "catch", d: curve(from, to, width) });
    }),
  );
  const states = [...boxes.values()].map((box) => {
    const { tone, note, isChosen, choose } = about(box);
    const detail = [box.state.type, note ?? box.state.function?.name].filter(Boolean).join(" · ");
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      choose?.();
    };
    const control = choose && {
      role: "button",
      tabindex: 0,
      "aria-pressed": String(isChosen),
      onclick: choose,
      onkeydown,
    };
    return h(
      "g.state",
      { key: box.id, class: tone, transform: `translate(${box.x} ${box.y})`, ...control },
      h("title", {}, `${box.name}: ${detail}`),
      h("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
      h("text.name", { x: 12, y: 22 }, cut(box.name)),
      h("text.detail", { x: 12, y: 40 }, cut(detail)),
    );
  });
  return h(
    "div.scroll.graph",
    { tabindex: 0, role: "group", "aria-label": "Graph" },
    h("svg", { width, viewBox: `0 0 ${width} ${height}` }, h("g", {}, edges), states),
  );
}
