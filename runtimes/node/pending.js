/**
 * Makes code wait for the files of a layer that the fetcher has yet to unpack.
 *
 * The wait blocks the process, whichever form of a function was called: it happens at most once, for about a second.
 */
"use strict";

const childProcess = require("node:child_process");
const { existsSync, lstatSync, readFileSync } = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const workerThreads = require("node:worker_threads");
const { Intercepts } = require("./intercept");
const { realPath } = require("./layers");

// No file that `import` can load is among these, because its resolver looks for files from C++.
const WAITS_FOR = [".d.ts", ".d.mts", ".d.cts", ".map", ".md", ".markdown", ".flow"];
const BLOCKED_POLL_MS = 2;
const IDLE_POLL_MS = 50;
const MAX_WAIT_SECONDS = 60;

/** What reads files where no guard can follow. @type {[object, string[]][]} */
const UNGUARDED = [
  [childProcess.ChildProcess.prototype, ["spawn"]],
  [childProcess, ["spawnSync", "execSync", "execFileSync"]],
  [workerThreads, ["Worker"]],
  [Module, ["register", "registerHooks", "setSourceMapsSupport"]],
  [process, ["dlopen", "execve", "setSourceMapsEnabled"]],
];

/** @param {string} list The file that names the folders which lack files, and that vanishes once none does. */
function guardPending(list) {
  const folders = readFolders(list);
  if (!folders) return;
  const intercepts = new Intercepts();
  const timer = setInterval(() => {
    if (!existsSync(list)) finish();
  }, IDLE_POLL_MS).unref();
  const finish = () => {
    clearInterval(timer);
    intercepts.remove();
  };
  const wait = () => {
    blockWhileExists(list);
    finish();
  };

  intercepts.beforeFileAccess((file, reach) => {
    if (mayLack(folders, file, reach)) wait();
  });
  for (const [owner, names] of UNGUARDED) {
    for (const name of names) intercepts.before(owner, name, wait);
  }
  intercepts.around(Module, "_resolveFilename", (resolve, [request]) => {
    if (["", ...Object.keys(require.extensions)].some((extension) => comesLate(request + extension))) wait();
    try {
      return resolve();
    } catch (error) {
      // A package's `exports` may lead to such a file under another name.
      if (!comesLate(/^Cannot find module '(.*?)'/.exec(Object(error).message)?.[1] ?? "")) throw error;
      wait();
      return resolve();
    }
  });
  intercepts.publish();
  if (process.sourceMapsEnabled) wait();
}

/**
 * @param {string} list
 * @returns {Set<string> | undefined} Nothing if all files are there already.
 */
function readFolders(list) {
  try {
    return new Set(JSON.parse(readFileSync(list, "utf8")));
  } catch (error) {
    if (Object(error).code === "ENOENT") return undefined;
    throw error;
  }
}

/**
 * @param {Set<string>} folders
 * @param {string} file
 * @param {import("./intercept").Reach} reach
 */
function mayLack(folders, file, reach) {
  // Links may lead from any tree into a layer.
  if (reach === "tree") return true;
  if (reach === "list" && folders.has(realPath(file))) return true;
  if (comesLate(file) && folders.has(realPath(path.dirname(file)))) return true;
  // A link may have any name, and lead to a file that is still to come.
  return !existsSync(file) && isLink(file);
}

/** @param {string} file */
function comesLate(file) {
  return WAITS_FOR.some((suffix) => file.endsWith(suffix));
}

/** @param {string} file */
function isLink(file) {
  try {
    return lstatSync(file, { throwIfNoEntry: false })?.isSymbolicLink() ?? false;
  } catch {
    return false;
  }
}

/** @param {string} list */
function blockWhileExists(list) {
  const deadline = performance.now() + MAX_WAIT_SECONDS * 1000;
  const never = new Int32Array(new SharedArrayBuffer(4));
  while (existsSync(list)) {
    if (performance.now() > deadline) throw new Error(`the layers were not unpacked within ${MAX_WAIT_SECONDS} s`);
    Atomics.wait(never, 0, 0, BLOCKED_POLL_MS);
  }
}

module.exports = { WAITS_FOR, guardPending };
