/** Runs an import, and finds what it does that must not happen before the function is known. */
"use strict";

const { AsyncLocalStorage, createHook } = require("node:async_hooks");
const dns = require("node:dns");
const events = require("node:events");
const http = require("node:http");
const https = require("node:https");
const Module = require("node:module");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { Intercepts } = require("./intercept");

const MAX_IMPORT_SECONDS = 20;
// Time for a short timer or a file's read to end, in polls of a millisecond.
const SETTLE_POLLS = 50;
const CODE_NAMES = ["user", "deployarchive"];

/** By the types of async_hooks. */
const FORBIDDEN = new Map([
  ["TCPWRAP", "opens a socket"],
  ["UDPWRAP", "opens a socket"],
  ["PIPECONNECTWRAP", "opens a socket"],
  ["GETADDRINFOREQWRAP", "looks up a host"],
  ["QUERYWRAP", "looks up a host"],
  ["TCPSERVERWRAP", "starts a server"],
  ["PIPESERVERWRAP", "starts a server"],
  ["PROCESSWRAP", "starts a child process"],
  ["WORKER", "starts a worker"],
  ["FSEVENTWRAP", "watches files"],
  ["STATWATCHER", "watches files"],
]);

/**
 * @param {string} root The folder that the code will be put in.
 * @param {() => Promise<unknown>} work
 * @returns {Promise<string | undefined>} What it did, such as "opens a socket". Rejects if the work does.
 */
async function traceOf(root, work) {
  /** @type {string[]} */
  const traces = [];
  /** @type {any[]} */
  const timers = [];
  // Tells the import's resources from those of the requests that arrive meanwhile.
  const inside = new AsyncLocalStorage();
  const hook = createHook({
    init(_id, type, _trigger, resource) {
      if (!inside.getStore()) return;
      if (type === "Timeout") timers.push(resource);
      const trace = FORBIDDEN.get(type);
      if (trace) traces.push(trace);
    },
  }).enable();
  const intercepts = intercept(root, traces);
  const onUncaught = () => traces.push("throws in the background");
  process.on("uncaughtExceptionMonitor", onUncaught).on("unhandledRejection", onUncaught);
  const before = settings();
  const hasTimer = () => timers.some((timer) => !timer._destroyed && timer.hasRef());

  try {
    const late = sleep(MAX_IMPORT_SECONDS * 1000, true, { ref: false });
    if (await Promise.race([inside.run(true, work).then(() => false), late])) {
      traces.push(`takes more than ${MAX_IMPORT_SECONDS} s`);
    }
    let polls = 0;
    do await sleep(1);
    while (++polls < SETTLE_POLLS && (hasTimer() || isReadingFiles()));
    if (hasTimer()) traces.push("leaves a timer running");
    for (const [name, values] of settings()) {
      if (!isSameList(values, before.get(name) ?? [])) traces.push(`changes ${name}`);
    }
  } catch (error) {
    // A missing Secret makes a library throw, but the cause is that it looked for one.
    if (traces.length === 0) throw error;
  } finally {
    process.off("uncaughtExceptionMonitor", onUncaught).off("unhandledRejection", onUncaught);
    intercepts.remove();
    hook.disable();
    inside.disable();
  }
  return traces[0];
}

/**
 * @param {string} root
 * @param {string[]} traces
 */
function intercept(root, traces) {
  const places = ["/secrets", "/configs", ...CODE_NAMES.map((name) => path.join(root, name))];
  /** @param {string} file */
  const check = (file) => {
    const place = places.find((each) => `${path.resolve(file)}/`.startsWith(`${each}/`));
    if (place) traces.push(`reads ${place}, which is filled only for a function`);
  };

  const intercepts = new Intercepts();
  intercepts.beforeFileAccess((file, reach) => check(reach !== "entry" && path.resolve(file) === root ? places[2] : file));
  intercepts.before(Module, "_resolveFilename", ([request, parent]) => {
    if (/^[./]/.test(request)) check(path.resolve(parent?.path ?? "", request));
  });
  for (const name of ["exit", "abort"]) {
    intercepts.before(process, name, () => {
      traces.push("exits");
      throw new Error("the process cannot exit while it is primed");
    });
  }
  intercepts.publish();
  return intercepts;
}

/** @returns {Map<string, unknown[]>} What holds for the whole process, and is not a plain property. */
function settings() {
  /** @type {NodeJS.EventEmitter} */
  const emitter = process;
  const handlers = emitter.eventNames().flatMap((name) => emitter.listeners(name));
  return new Map(
    Object.entries({
      "the process's event handlers": handlers,
      "the working folder": [process.cwd()],
      "the exit code": [process.exitCode],
      "the standard streams": [process.stdout.write, process.stderr.write],
      "the global HTTP agent": [http.globalAgent, https.globalAgent],
      "how hosts are looked up": [dns.getDefaultResultOrder()],
      "the limit on listeners": [events.defaultMaxListeners],
      "the use of source maps": [process.sourceMapsEnabled],
    }),
  );
}

/**
 * @param {unknown[]} one
 * @param {unknown[]} other
 */
function isSameList(one, other) {
  return one.length === other.length && one.every((value, index) => value === other[index]);
}

function isReadingFiles() {
  return process.getActiveResourcesInfo().some((resource) => resource.startsWith("FSReq"));
}

module.exports = { traceOf };
