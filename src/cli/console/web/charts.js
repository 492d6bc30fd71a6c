/** Figures as pictures. */

import { h } from "./dom.js";
import { clock, count, duration } from "./format.js";

/**
 * @typedef {object} Figures
 * @property {number} calls
 * @property {number} errors
 * @property {number | null} p50
 * @property {number | null} p90
 * @property {number | null} p99
 * @property {Record<string, number>} starts
 * @property {number} podSeconds
 */
/** @typedef {Figures & {time: string}} Point */
/** @typedef {Figures & {name: string, trend: [number, number][]}} Row */
/** @typedef {[label: string, colour: string, value: (point: Point) => number | null]} Series */

/** A chart is stretched to its box, so this only sets the units. */
const HEIGHT = 100;
const BAR = 0.72;

/** @param {number} value The next round number that can be halved. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 8, 10].find((it) => it * unit >= value) ?? 10);
}

/** @param {Row | undefined} row */
export function sparkline(row) {
  if (!row?.calls) return h("span.muted", {}, "no calls");
  const most = Math.max(...row.trend.map(([calls]) => calls));
  const bar = (/** @type {string} */ colour, /** @type {number} */ at, /** @type {number} */ value) => {
    const height = Math.max(value ? 4 : 2, (value / most) * 24);
    return h("rect", { class: colour, x: at * 8, width: 6, y: 24 - height, height, rx: 1 });
  };
  const bars = row.trend.map(([calls, errors], at) => [
    bar(calls ? "blue" : "faint", at, calls),
    errors > 0 && bar("red", at, errors),
  ]);
  const label = `${row.calls} calls, ${row.errors} errors`;
  return h("svg.sparkline", { viewBox: `0 0 ${row.trend.length * 8} 24`, role: "img", "aria-label": label }, bars);
}

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {Series[]} series They are stacked.
 * @param {(value: number | null) => string} [format]
 */
export function bars(title, points, series, format = count) {
  const top = ceiling(Math.max(...points.map((point) => series.reduce((sum, [, , of]) => sum + (of(point) ?? 0), 0))));
  const stack = (/** @type {Point} */ point, /** @type {number} */ at) => {
    let y = HEIGHT;
    return series.map(([, colour, of]) => {
      const height = ((of(point) ?? 0) / top) * HEIGHT;
      y -= height;
      return height > 0 && h("rect", { class: colour, x: at + (1 - BAR) / 2, width: BAR, y, height });
    });
  };
  return chart(title, points, series, top, format, points.map(stack));
}

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {Series[]} series Of milliseconds. A step with no value is a gap.
 */
export function lines(title, points, series) {
  const top = ceiling(Math.max(...points.flatMap((point) => series.map(([, , of]) => of(point) ?? 0))));
  const path = (/** @type {Series} */ [, colour, of]) => {
    const steps = points.map((point, at) => {
      const value = of(point);
      if (value === null) return "";
      const to = `${at + 0.5} ${HEIGHT - (value / top) * HEIGHT}`;
      return at > 0 && of(points[at - 1]) !== null ? `L${to}` : `M${to}h0`;
    });
    return h("path.line", { class: colour, d: steps.join("") });
  };
  return chart(title, points, series, top, duration, series.map(path));
}

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {Series[]} series
 * @param {number} top
 * @param {(value: number | null) => string} format
 * @param {import("./dom.js").Child} marks
 */
function chart(title, points, series, top, format, marks) {
  const describe = (/** @type {Point} */ point) =>
    `${clock(point.time)}: ${series.map(([label, , of]) => `${label} ${format(of(point))}`).join(", ")}`;
  const hover = points.map((point, x) =>
    h("rect.hover", { x, width: 1, y: 0, height: HEIGHT }, h("title", {}, describe(point))),
  );
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => h("line.grid", { x1: 0, x2: points.length, y1: y, y2: y }));
  const last = points[points.length - 1];
  const frame = { viewBox: `0 0 ${points.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "figure.chart.card",
    {},
    h("figcaption", {}, h("h2", {}, title), legend(series)),
    h(
      "div.scale",
      { "aria-hidden": "true" },
      [top, top / 2].map((it) => h("span", {}, format(it))),
      h("span", {}, 0),
    ),
    h("svg", { ...frame, role: "img", "aria-label": `${title}. At ${describe(last)}` }, grid, marks, hover),
    h(
      "div.times",
      { "aria-hidden": "true" },
      [points[0], points[points.length >> 1], last].map((it) => h("span", {}, clock(it.time))),
    ),
  );
}

/** @param {[label: string, colour: string, ...unknown[]][]} series */
function legend(series) {
  return h(
    "ul.legend",
    {},
    series.map(([label, colour]) => h("li", { class: colour }, label)),
  );
}

/**
 * The parts of a whole, side by side.
 * @param {[label: string, colour: string, size: number][]} parts
 */
export function shares(parts) {
  const whole = parts.reduce((sum, [, , size]) => sum + size, 0) || 1;
  let x = 0;
  const rects = parts.map(([, colour, size]) => {
    const rect = h("rect", { class: colour, x, width: (size / whole) * 100, height: 1 });
    x += (size / whole) * 100;
    return rect;
  });
  return h(
    "div.shares",
    {},
    h("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, rects),
    legend(parts),
  );
}

/** @param {Record<string, number>} starts */
export function startCount(starts) {
  return Object.values(starts).reduce((sum, it) => sum + it, 0);
}
