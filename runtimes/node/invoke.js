/** Fission's handler conventions, and what happens when a handler fails. */
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { Readable, pipeline } = require("node:stream");
const { types } = require("node:util");

/** @typedef {import("express").Response} Response */
/** @typedef {import("ws").WebSocket} WebSocket */
/** @typedef {Record<string, string | string[]>} Headers */
/** @typedef {(error: unknown) => void} Fail */

const WEBSOCKET_INTERNAL_ERROR = 1011;

/**
 * Follows a call into its timers and callbacks, where no `catch` of ours can reach.
 * @type {AsyncLocalStorage<Fail>}
 */
const currentCall = new AsyncLocalStorage();

/**
 * @param {Function} handler
 * @param {import("express").Request} request
 * @param {Response} response
 */
function invoke(handler, request, response) {
  /** @type {Fail} */
  const fail = (error) => {
    logCallFailure(request, error);
    if (!response.headersSent) {
      for (const name of response.getHeaderNames()) response.removeHeader(name);
      sendText(response, 500, "Internal server error");
    } else if (!response.writableEnded) {
      // Closing without the last chunk tells the caller that the reply is incomplete.
      response.socket?.destroySoon();
    }
  };
  /** @type {(status?: number, body?: unknown, headers?: Headers) => void} */
  const callback = (status, body, headers) => {
    try {
      if (status) reply(response.status(status).set(headers ?? {}), body, fail);
    } catch (error) {
      fail(error);
    }
  };

  let piped = false;
  response.once("pipe", () => (piped = true));
  run(fail, async () => {
    const context = { request, response };
    if (handler.length > 1) return handler(context, callback);

    const result = await handler(context);
    if (piped || response.headersSent) return;
    if (typeof result !== "object" || result === null) {
      throw new TypeError("the function must return {status, body, headers} or write to context.response");
    }
    if (result === response) return;
    callback(result.status ?? ("body" in result ? 200 : undefined), result.body, result.headers);
  });
}

/**
 * @param {Response} response
 * @param {any} body
 * @param {Fail} fail
 */
function reply(response, body, fail) {
  if (!body?.[Symbol.asyncIterator] && !types.isGeneratorObject(body)) {
    response.send(body);
    return;
  }
  response.flushHeaders();
  pipeline(body instanceof Readable ? body : Readable.from(body), response, (error) => {
    // A caller that hangs up is no failure of the function.
    if (error && error.code !== "ERR_STREAM_PREMATURE_CLOSE") fail(error);
  });
}

/**
 * @param {Function} handler
 * @param {WebSocket} webSocket
 * @param {Set<WebSocket>} clients
 * @param {import("node:http").IncomingMessage} request
 */
function invokeWebSocket(handler, webSocket, clients, request) {
  /** @type {Fail} */
  const fail = (error) => {
    logCallFailure(request, error);
    webSocket.close(WEBSOCKET_INTERNAL_ERROR);
  };
  // A listener that throws into the frame parser would leave the socket stalled.
  const emit = webSocket.emit.bind(webSocket);
  webSocket.emit = (event, ...values) => {
    run(fail, async () => emit(event, ...values));
    return webSocket.listenerCount(event) > 0;
  };
  run(fail, async () => handler(webSocket, clients, request));
}

/**
 * @param {Fail} fail
 * @param {() => Promise<unknown>} work
 */
function run(fail, work) {
  currentCall.run(fail, work).catch(fail);
}

/** @param {unknown} error An exception or rejection that nothing caught. */
function failCurrentCall(error) {
  const fail = currentCall.getStore();
  if (fail) fail(error);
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

/**
 * @param {import("node:http").ServerResponse} response
 * @param {number} status
 * @param {string} text
 */
function sendText(response, status, text) {
  const headers = { "Content-Type": "text/plain; charset=utf-8", "Content-Length": Buffer.byteLength(text) };
  response.writeHead(status, headers).end(text);
}

module.exports = { failCurrentCall, invoke, invokeWebSocket, logFailure, sendText };
