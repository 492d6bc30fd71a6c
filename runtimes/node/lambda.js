/** Serves an AWS Lambda handler: its context, and its two ways of answering. */
"use strict";

const { mount } = require("./address");
const { readBytes } = require("./body");
const { toEvent, toReply } = require("./lambda-event");
const { memoryLimit } = require("./usage");
const { refuseUpgrade } = require("./websockets");

/** @typedef {import("./calls").Service} Service */
/** @typedef {(error?: unknown, result?: unknown) => void} Callback */

// Lambda's longest timeout, for a call that brings none.
const DEFAULT_TIMEOUT_MS = 900_000;
// Lambda's smallest size, for a container with no limit.
const DEFAULT_MEGABYTES = 128;
// On a queue trigger's call with a batch, whose body is the event. Routers pass it from no other.
const BATCH = "x-fission-mqtrigger-batch";

/** @implements {Service} */
class LambdaHandler {
  alone = true;
  #handler;
  /** Whether it may answer later, though it returns no promise. */
  #mayCallBack;

  /** @param {Function} handler */
  constructor(handler) {
    this.#handler = handler;
    const source = Function.prototype.toString.call(handler);
    const takesMore = handler.length > 2 || /^[^)]*\.\.\.|\barguments\b|\[native code\]/.test(source);
    // It may use the context's older methods, or hand the context to code that does.
    const body = source.slice(source.indexOf(")"));
    this.#mayCallBack = takesMore || /\b(succeed|fail|done)\b|[(,]\s*(context|ctx)\s*[,)]/.test(body);
  }

  /** @type {Service["accept"]} */
  async accept(request, response, timeoutMs = DEFAULT_TIMEOUT_MS) {
    const deadline = performance.now() + timeoutMs;
    mount(request, response);
    const body = await readBytes(request);
    const isBatch = BATCH in request.headers;
    const described = toEvent(request, isBatch ? Buffer.alloc(0) : body, new Date());
    const event = isBatch ? JSON.parse(body.toString()) : described;

    return (invocation) => {
      let answered = false;
      /** @type {Callback} Only the first answer counts. */
      const callback = (error, result) => {
        if (answered) return;
        answered = true;
        invocation.work(async () => {
          if (error !== undefined && error !== null) throw error;
          // Lambda heeds no status in the answer to a batch.
          if (!response.headersSent) send(response, toReply(isBatch ? (JSON.stringify(result) ?? "null") : result));
        });
      };
      invocation.work(async () => {
        const handler = this.#handler;
        const returned = handler(event, contextOf(described, deadline, callback), callback);
        if (typeof returned?.then === "function") callback(null, await returned);
        else if (!this.#mayCallBack || (handler.length < 3 && isResult(returned))) callback(null, returned);
      });
    };
  }

  /** @type {Service["upgrade"]} */
  upgrade(_request, socket) {
    refuseUpgrade(socket, 400);
  }
}

/** @param {any} value Whether it is data, and not what `setTimeout` or a client's method happens to return. */
function isResult(value) {
  return typeof value === "string" || Array.isArray(value) || value?.constructor === Object;
}

/**
 * @param {ReturnType<typeof toEvent>} event
 * @param {number} deadline By `performance.now`.
 * @param {Callback} callback
 */
function contextOf({ headers, requestContext }, deadline, callback) {
  const functionName = headers["x-fission-function-name"] ?? "function";
  const namespace = headers["x-fission-function-namespace"] ?? "default";
  const limit = memoryLimit();
  return {
    functionName,
    functionVersion: "$LATEST",
    invokedFunctionArn: `arn:aws:lambda:local:000000000000:function:${functionName}`,
    memoryLimitInMB: String(limit ? Math.round(limit / 2 ** 20) : DEFAULT_MEGABYTES),
    awsRequestId: requestContext.requestId,
    logGroupName: `/${namespace}/${functionName}`,
    logStreamName: process.env.HOSTNAME ?? functionName,
    callbackWaitsForEmptyEventLoop: true,
    getRemainingTimeInMillis: () => Math.max(0, Math.floor(deadline - performance.now())),
    done: callback,
    succeed: (/** @type {unknown} */ result) => callback(null, result),
    fail: (/** @type {unknown} */ error) => callback(error ?? new Error("the handler called context.fail")),
  };
}

/**
 * @param {import("node:http").ServerResponse} response
 * @param {ReturnType<typeof toReply>} reply
 */
function send(response, { status, headers, body }) {
  response.statusCode = status;
  for (const [name, value] of headers) response.appendHeader(name, value);
  response.end(body);
}

module.exports = { LambdaHandler };
