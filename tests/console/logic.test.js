/** The page's parts that need no browser. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { diff } from "../../src/cli/console/web/diff.js";
import { layOut } from "../../src/cli/console/web/graph.js";

function seeded(seed) {
  return (below) => (seed = (seed * 48271) % 2147483647) % below;
}

test("any diff holds both texts, and one changed line is one change", () => {
  const random = seeded(1);
  for (let round = 0; round < 500; round++) {
    const [before, after] = [0, 1].map(() => Array.from({ length: 1 + random(12) }, () => "abcd"[random(4)]));
    const lines = diff(before.join("\r\n"), `${after.join("\n")}\n`);
    const without = (mark) => lines.filter((it) => it[0] !== mark).map((it) => it[1]);
    assert.deepEqual([without("+"), without("-")], [before, after]);
    const edited = before.with(random(before.length), "new");
    assert.equal(diff(before.join("\n"), edited.join("\n")).filter(([mark]) => mark !== " ").length, 2);
  }
});

test("any graph, with loops and missing states, has each state in a place of its own", () => {
  const random = seeded(2);
  for (let round = 0; round < 500; round++) {
    const size = 1 + random(12);
    const any = () => `s${random(size + 1)}`;
    const state = () => ({ type: "Choice", default: any(), choices: [{ next: any() }], catch: [{ next: any() }] });
    const states = Object.fromEntries(Array.from({ length: size }, (_, at) => [`s${at}`, state()]));
    const { boxes, width, height } = layOut({ startAt: "s0", states });
    const places = [...boxes.values()].filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height);
    assert.equal(new Set(places.map(({ x, y }) => `${x} ${y}`)).size, size);
  }
});
