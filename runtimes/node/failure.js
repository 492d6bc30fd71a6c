/** How failures are told: in full in the log, and in one line for the Function's status. */
"use strict";

const { report } = require("./exceptions");

const MAX_MESSAGE_LENGTH = 300;

/**
 * @param {string} message
 * @param {unknown} error
 */
function logFailure(message, error) {
  console.error("%s:", message, error);
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @param {unknown} error
 */
function logCallFailure(request, error) {
  logFailure(`the function failed (request ${request.headers["x-fission-request-id"] ?? "-"})`, error);
  report(error, request);
}

/**
 * One line for the Function's status: error type, message and place, with no source text.
 * @param {unknown} error
 * @param {string} filepath
 */
function describeFailure(error, filepath) {
  const summary = error instanceof Error ? `${error.name}: ${error.message}` : `Error: threw a ${typeof error}`;
  const message = summary.split("\n", 1)[0].slice(0, MAX_MESSAGE_LENGTH);

  // Both a stack frame and the heading of a syntax error read <path>:<line>.
  for (const line of error instanceof Error ? String(error.stack).split("\n") : []) {
    const place = /^\/?([^:]*):(\d+)/.exec(line.split(filepath)[1] ?? "");
    if (place) return `${message} (${place[1] ? `${place[1]}, ` : ""}line ${place[2]})`;
  }
  return message;
}

module.exports = { describeFailure, logCallFailure, logFailure };
