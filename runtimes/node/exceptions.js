/** Reports uncaught exceptions to the pod's fetcher, for `fissile errors`. */
"use strict";

const { createSocket } = require("node:dgram");
const { subscribe } = require("node:diagnostics_channel");
const { inspect } = require("node:util");
const { currentCall } = require("./background");
const { FUNCTIONS_URL } = require("./fetcher");

/** @typedef {import("node:http").IncomingMessage} Request */

// With the longest escapes, a report still fits in a datagram.
const MAX_NAME_LENGTH = 200;
const MAX_MESSAGE_LENGTH = 300;
const MAX_TRACE_LENGTH = 4000;

/** @type {WeakMap<Request, unknown>} A framework may tell of one exception twice. */
const lastReported = new WeakMap();
const tracked = new WeakSet();
let code = "";
/** @type {import("node:dgram").Socket | undefined} */
let socket;

/** @param {string} filepath Of a function that is about to load. */
function track(filepath) {
  code = filepath;
  subscribe("tracing:fastify.request.handler:error", (/** @type {any} */ { error, request, reply }) => {
    reportIfFatal(error, request.raw, reply.raw);
  });
}

/** @param {import("node:http").Server} server Express answers 500 itself, once no handler has taken the error. */
function trackExpress(server) {
  /** @type {any} */
  const app = server.listeners("request")[0];
  if (typeof app?.defaultConfiguration !== "function" || tracked.has(app)) return;
  tracked.add(app);
  /** @type {import("express").ErrorRequestHandler} */
  const noteError = (error, request, response, next) => {
    reportIfFatal(error, request, response);
    return next(error);
  };
  app.use(noteError);
}

/**
 * The app may yet turn it into an answer of its own, such as a 404.
 * @param {unknown} error
 * @param {Request} request
 * @param {import("node:http").ServerResponse} response
 */
function reportIfFatal(error, request, response) {
  response.once("close", () => (response.statusCode >= 500 || !response.writableEnded) && report(error, request));
}

/**
 * It neither waits nor fails.
 * @param {unknown} error
 * @param {Request} [request]
 */
function report(error, request) {
  if (!URL.canParse(FUNCTIONS_URL)) return;
  if (request && lastReported.has(request) && lastReported.get(request) === error) return;
  if (request) lastReported.set(request, error);
  const { hostname, port } = new URL(FUNCTIONS_URL);
  try {
    const fields = { ...describe(error), requestId: request?.headers["x-fission-request-id"] };
    // A lone surrogate is not JSON to the fetcher, and a round trip through UTF-8 replaces it.
    const datagram = JSON.stringify(fields, (_, it) => (typeof it === "string" ? Buffer.from(it).toString() : it));
    // Or the socket would count as the call's unfinished work.
    currentCall.exit(() => {
      socket ??= createSocket("udp4")
        .on("error", () => {})
        .unref();
      socket.send(datagram, Number(port), hostname);
    });
  } catch {
    // What was thrown may have getters that throw.
  }
}

/** @param {unknown} error */
function describe(error) {
  const isError = error instanceof Error;
  const type = !isError ? `thrown ${typeof error}` : error.name === "Error" ? error.constructor.name : error.name;
  const trace = isError ? String(error.stack) : inspect(error);
  return {
    type: String(type).slice(0, MAX_NAME_LENGTH),
    place: place(trace).slice(0, MAX_NAME_LENGTH),
    message: String(isError ? error.message : trace).slice(0, MAX_MESSAGE_LENGTH),
    trace: trace.slice(0, MAX_TRACE_LENGTH),
  };
}

/** @param {string} trace Gives the innermost function of the function's own code. */
function place(trace) {
  for (const line of trace.split("\n")) {
    const [before, after] = line.split(code);
    if (!code || !line.startsWith("    at ") || after === undefined || after.includes("/node_modules/")) continue;
    const name = /^ +at (?:async )?(?:Object\.)?(.+?)(?: \[as [^\]]+\])? \(/.exec(before)?.[1];
    const file = /^\/([^:?]+)/.exec(after)?.[1];
    if (name && !name.endsWith("<anonymous>")) return file ? `${name} in ${file}` : name;
    // Only its line tells a function with no name from the others of its file.
    const number = /:(\d+):\d+\)?$/.exec(after)?.[1];
    return file ? `line ${number} in ${file}` : `line ${number}`;
  }
  return "";
}

module.exports = { report, track, trackExpress };
