/** One HTTP call of a function: when it has ended, and what happens when it fails. */
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { Call, currentCall, unfinished } = require("./background");
const { report } = require("./exceptions");
const { logCallFailure, logFailure } = require("./failure");
const { closeOnlyAfter } = require("./hangup");
const { flushLines } = require("./logs");
const { answerHeadAtFirstWrite, sendText } = require("./reply");
const { requestId } = require("./request");

const POLL_MS = 20;

class Invocation {
  #request;
  #response;
  #call;
  /** How many of these still run: the handler, and the source of a streamed body. */
  #busy = 0;
  #followsPromises = false;
  #failed = false;

  /**
   * @param {import("node:http").IncomingMessage} request
   * @param {import("node:http").ServerResponse} response
   * @param {boolean} stopping Whether the runtime has been told to stop.
   */
  constructor(request, response, stopping) {
    this.#request = request;
    this.#response = response;
    this.stopping = stopping;
    this.#call = new Call((error) => this.#fail(error), requestId(request));
  }

  /**
   * @param {(invocation: Invocation) => void} start Hands the call to the function's code, through `work`.
   * @returns {Promise<void>} Resolves once the reply is over or, if the caller has left, once the handler has ended.
   */
  run(start) {
    const ended = this.#end();
    closeOnlyAfter(this.#request.socket, ended);
    if (this.#request.method === "HEAD") answerHeadAtFirstWrite(this.#response);
    this.#call.adopt(this.#request);
    this.#call.adopt(this.#response);
    start(this);
    return ended;
  }

  /** @param {() => Promise<unknown>} work Is part of the call, which fails if it does. */
  work(work) {
    this.#busy++;
    this.#call.run(work).then(() => this.#busy--);
  }

  /** For an app, which returns no promise of its own: it counts as running while it awaits something before its reply. */
  followPromises() {
    this.#followsPromises = true;
  }

  /** @param {unknown} promise */
  waitUntil = (promise) => this.#call.waitUntil(promise);

  /** @param {unknown} error */
  fail(error) {
    this.#call.fail(error);
  }

  /** @param {unknown} error */
  #fail(error) {
    const response = this.#response;
    this.#failed = true;
    logCallFailure(this.#request, error);
    if (!response.headersSent) {
      for (const name of response.getHeaderNames()) response.removeHeader(name);
      sendText(response, 500, "Internal server error");
    } else if (!response.writableEnded) {
      // Closing without the last chunk tells the caller that the reply is incomplete.
      response.socket?.destroySoon();
    }
  }

  async #end() {
    const response = this.#response;
    // Looks ahead of the handler's own listeners, which may end the response.
    this.#call.callerLeft = await new Promise((resolve) => response.once("close", () => resolve(!response.writableEnded)));
    while (this.#call.callerLeft && this.#isRunning()) await sleep(POLL_MS, undefined, { ref: false });
    this.#call.end();
    flushLines(this.#call);
  }

  #isRunning() {
    // A handler that threw in a timer may await that timer for ever.
    if (this.#failed) return false;
    if (this.#busy > 0) return true;
    if (this.#response.writableEnded) return false;
    // It has returned, and may be writing from its timers and callbacks.
    const mayAwait = this.#followsPromises && !this.#response.headersSent;
    const own = unfinished().filter(({ call }) => call === this.#call);
    return own.some(({ kind }) => (kind === "promise" ? mayAwait : kind !== "waitUntil"));
  }
}

/** @param {unknown} error An exception or rejection that nothing caught. */
function failCurrentCall(error) {
  const call = currentCall.getStore();
  if (call) return call.fail(error);
  logFailure("uncaught exception", error);
  report(error);
}

module.exports = { Invocation, failCurrentCall };
