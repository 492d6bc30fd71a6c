/** How the process ends once no call is live: it waits for the work that calls left behind. */
"use strict";

const { setFlagsFromString } = require("node:v8");
const { runInNewContext } = require("node:vm");
const { unfinished } = require("./background");

/** @typedef {import("./background").Work} Work */

// EX_TEMPFAIL. The operator counts and records this status.
const WORK_WAS_CUT = 75;
const POLL_MS = 20;
const POLLS_PER_COLLECTION = 50;
const MAX_NAMED = 10;

/**
 * @param {number} since When the process was told to stop, by `performance.now`.
 * @param {number} seconds How long after that it may go on.
 */
function exitAfterWork(since, seconds) {
  // With nothing left that could settle a promise, Node exits by itself.
  process.once("beforeExit", () => process.exit(0));
  let polls = 0;
  const timer = setInterval(() => {
    const late = performance.now() - since >= seconds * 1000;
    if (polls % POLLS_PER_COLLECTION === 1) collectGarbage();
    const all = unfinished();
    const work = all.filter(({ call }) => call.ended || !call.callerLeft);
    // It is not known whose these are, so they count only while no handler is abandoned.
    const operations = all.length === work.length && !late && process.getActiveResourcesInfo().some(isOperation);
    if (work.length === 0 && !operations) process.exit(0);

    if (polls === 1 && work.length > 0) console.error(`stopping: waiting up to ${seconds} s for ${summary(work)}`);
    if (polls > 0 && late) {
      console.error(`work after the reply was cut after ${seconds} s: ${summary(work)}`);
      process.exit(WORK_WAS_CUT);
    }
    if (work.some(({ kind }) => kind === "waitUntil")) timer.ref();
    else timer.unref();
    polls++;
  }, POLL_MS);
}

/** @param {string} resource Whether it is something that ends by itself, such as a file's read or a socket's write. */
function isOperation(resource) {
  return /Req|(Connect|Write)Wrap|Immediate/.test(resource);
}

/** Drops the promises that nothing holds, such as the loser of a race. */
function collectGarbage() {
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
}

/** @param {Work[]} work */
function summary(work) {
  // A promise says the least, and any other work brings several.
  const telling = work.filter(({ kind }) => kind !== "promise");
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { kind, place } of telling.length > 0 ? telling : work) {
    const name = place ? `${kind} at ${place}` : kind;
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const named = [...counts].slice(0, MAX_NAMED).map(([name, count]) => (count > 1 ? `${name} (${count} times)` : name));
  if (counts.size > MAX_NAMED) named.push(`and ${counts.size - MAX_NAMED} more`);
  return named.join(", ");
}

module.exports = { exitAfterWork };
