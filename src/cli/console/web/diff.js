/** The lines in which two texts differ. */

/** @typedef {[mark: " " | "-" | "+", text: string]} Line */

/** Past this many pairs of lines, the part that differs is shown whole. */
const MAX_PAIRS = 4_000_000;

/**
 * @param {string} before
 * @param {string} after
 * @returns {Line[]}
 */
export function diff(before, after) {
  const [old, next] = [before, after].map((text) => text.replace(/\r?\n$/, "").split(/\r?\n/));
  const shortest = Math.min(old.length, next.length);
  let start = 0;
  while (start < shortest && old[start] === next[start]) start++;
  let end = 0;
  while (end < shortest - start && old.at(-1 - end) === next.at(-1 - end)) end++;
  return [
    ...marked(" ", old.slice(0, start)),
    ...middle(old.slice(start, old.length - end), next.slice(start, next.length - end)),
    ...marked(" ", old.slice(old.length - end)),
  ];
}

/**
 * @param {Line[0]} mark
 * @param {string[]} lines
 * @returns {Line[]}
 */
function marked(mark, lines) {
  return lines.map((text) => [mark, text]);
}

/**
 * Keeps their longest common subsequence.
 * @param {string[]} old
 * @param {string[]} next
 */
function middle(old, next) {
  /** @type {Line[]} */
  const lines = [];
  let [i, j] = [0, 0];
  if (old.length * next.length <= MAX_PAIRS) {
    const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(next.length + 1));
    for (let a = old.length - 1; a >= 0; a--) {
      for (let b = next.length - 1; b >= 0; b--) {
        common[a][b] = old[a] === next[b] ? common[a + 1][b + 1] + 1 : Math.max(common[a + 1][b], common[a][b + 1]);
      }
    }
    while (i < old.length && j < next.length) {
      if (old[i] === next[j]) {
        lines.push([" ", old[i++]]);
        j++;
      } else if (common[i + 1][j] >= common[i][j + 1]) lines.push(["-", old[i++]]);
      else lines.push(["+", next[j++]]);
    }
  }
  return [...lines, ...marked("-", old.slice(i)), ...marked("+", next.slice(j))];
}
