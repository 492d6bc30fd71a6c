/** Fission's handler conventions, when a handler has ended, and what happens when it fails. */
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { Call, currentCall, unfinished } = require("./background");
const { closeOnlyAfter } = require("./hangup");
const { answerHeadAtFirstWrite, sendBody, sendText } = require("./reply");
const { asReply, headersOf, interpret, statusOf } = require("./result");

/** @typedef {import("express").Request} Request */
/** @typedef {import("express").Response} Response */
/** @typedef {import("ws").WebSocket} WebSocket */

const WEBSOCKET_INTERNAL_ERROR = 1011;
const POLL_MS = 20;

/** One HTTP call of the handler. */
class Invocation {
  #request;
  #response;
  #call = new Call((error) => this.#fail(error));
  /** How many of these still run: the handler, and the source of a streamed body. */
  #busy = 0;
  #tookResponse = false;
  #failed = false;

  /**
   * @param {Request} request
   * @param {Response} response
   */
  constructor(request, response) {
    this.#request = request;
    this.#response = response;
  }

  /**
   * @param {Function} handler
   * @returns {Promise<void>} Resolves once the reply is over or, if the caller has left, once the handler has ended.
   */
  run(handler) {
    const ended = this.#end();
    closeOnlyAfter(this.#request.socket, ended);
    if (this.#request.method === "HEAD") answerHeadAtFirstWrite(this.#response);
    this.#work(() => this.#callHandler(handler));
    return ended;
  }

  /** @param {() => Promise<unknown>} work */
  #work(work) {
    this.#busy++;
    this.#call.run(work).then(() => this.#busy--);
  }

  /** @param {Function} handler */
  async #callHandler(handler) {
    const response = this.#response;
    let piped = false;
    response.once("pipe", () => (piped = true));
    const takesCallback = handler.length > 1;
    const result = await (takesCallback ? handler(this.#context(), this.#callback) : handler(this.#context()));
    if (piped || response.headersSent || result === response) return;

    if (!takesCallback) {
      const reply = interpret(result, this.#tookResponse && !response.destroyed);
      if (reply) this.#send(reply);
    } else if (statusOf(result) !== undefined && result.constructor === Object) {
      this.#send(asReply(result));
    }
  }

  #context() {
    /** @type {any} */
    let response = this.#response;
    const accessor = {
      configurable: true,
      enumerable: true,
      get: () => {
        this.#tookResponse = true;
        return response;
      },
      set: (/** @type {unknown} */ value) => (response = value),
    };
    const request = Object.defineProperty(this.#request, "res", accessor);
    const waitUntil = (/** @type {unknown} */ promise) => this.#call.waitUntil(promise);
    return Object.defineProperty({ request, waitUntil }, "response", accessor);
  }

  /** @type {(status?: unknown, body?: unknown, headers?: unknown) => void} */
  #callback = (status, body, headers) => {
    if (status) this.#send({ status, body, headers: headersOf(headers) });
    else if (body !== undefined) this.#fail(new TypeError("the callback takes (status, body, headers)"));
  };

  /** @param {import("./result").Reply} reply */
  #send({ status, body, headers }) {
    this.#work(async () => {
      if (status !== undefined) this.#response.status(/** @type {number} */ (status));
      await sendBody(this.#response.set(headers ?? {}), body);
    });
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
  }

  #isRunning() {
    // A handler that threw in a timer may await that timer for ever.
    if (this.#failed) return false;
    if (this.#busy > 0) return true;
    if (this.#response.writableEnded) return false;
    // It has returned, and may be writing from its timers and callbacks.
    return unfinished().some(({ call, kind }) => call === this.#call && kind !== "promise" && kind !== "waitUntil");
  }
}

/**
 * @param {Function} handler
 * @param {WebSocket} webSocket
 * @param {Set<WebSocket>} clients
 * @param {import("node:http").IncomingMessage} request
 */
function invokeWebSocket(handler, webSocket, clients, request) {
  const call = new Call((error) => {
    logCallFailure(request, error);
    webSocket.close(WEBSOCKET_INTERNAL_ERROR);
  });
  webSocket.once("close", () => call.end());
  // A listener that throws into the frame parser would leave the socket stalled.
  const emit = webSocket.emit.bind(webSocket);
  webSocket.emit = (event, ...values) => {
    call.run(async () => emit(event, ...values));
    return webSocket.listenerCount(event) > 0;
  };
  call.run(async () => handler(webSocket, clients, request));
}

/** @param {unknown} error An exception or rejection that nothing caught. */
function failCurrentCall(error) {
  const call = currentCall.getStore();
  if (call) call.fail(error);
  else logFailure("uncaught exception", error);
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @param {unknown} error
 */
function logCallFailure(request, error) {
  logFailure(`the function failed (request ${request.headers["x-fission-request-id"] ?? "-"})`, error);
}

/**
 * @param {string} message
 * @param {unknown} error
 */
function logFailure(message, error) {
  console.error("%s:", message, error);
}

module.exports = { Invocation, failCurrentCall, invokeWebSocket, logFailure };
