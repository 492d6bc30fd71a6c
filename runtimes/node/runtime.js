/** The HTTP contract: a generic server that is specialized once and then serves its function. */
"use strict";

const http = require("node:http");
const express = require("express");
const { WebSocketServer } = require("ws");
const { abilities } = require("./abilities");
const { DEFAULT_TERMS, TOKEN, Turns, admits, maxCalls, parseTerms } = require("./admission");
const { BODY_LIMIT, BodyError, readBody } = require("./body");
const { Dependencies } = require("./dependencies");
const { Invocation, invokeWebSocket, logFailure } = require("./invoke");
const { describeFailure } = require("./loader");
const { V1_CODE, parsePrime, parseSpecialize } = require("./orders");
const { Declined, Refused } = require("./priming");
const { sendText } = require("./reply");
const { followForwardedProtocol, present } = require("./request");
const { usage } = require("./usage");

const SPECIALIZE_PATHS = new Set(["/specialize", "/v2/specialize"]);
const ASK = "x-fissile-ask";
const QUESTIONS = new Set(["imports", "load"]);
// Not all of 127.0.0.0/8: service meshes deliver outside traffic from 127.0.0.6.
const LOOPBACK = new Set(["127.0.0.1", "::ffff:127.0.0.1", "::1"]);
// Longer than any router keeps an idle connection, so that the router closes first.
const KEEP_ALIVE_MS = 620_000;
const PING_INTERVAL_MS = 60_000;
const GOING_AWAY = 1001;
const CLOSE_HANDSHAKE_MS = 1000;

class Runtime {
  /** @type {Function | undefined} */
  #handler;
  /** Stays set after a failed load, which may have run part of the function's code. */
  #claimed = false;
  /** @type {Set<http.ServerResponse | import("ws").WebSocket>} */
  #inFlight = new Set();
  /** @type {(() => void) | undefined} */
  #onDrained;
  /** @type {Set<import("node:net").Socket>} */
  #sockets = new Set();
  #dependencies = new Dependencies();
  #turns = new Turns();
  terms = DEFAULT_TERMS;
  #webSockets = new WebSocketServer({ noServer: true, maxPayload: BODY_LIMIT });

  constructor() {
    const app = express();
    app.disable("x-powered-by");
    app.disable("etag");
    // In any other mode Express puts stack traces in its error pages.
    app.set("env", "production");
    followForwardedProtocol(app);
    app.use((request, response) => this.#serve(request, response));

    // The router bounds calls, and the sidecar holds a connection on which it never sends.
    const timeouts = { headersTimeout: 0, requestTimeout: 0, keepAliveTimeout: KEEP_ALIVE_MS };
    this.server = http.createServer({ ...timeouts, noDelay: true, maxHeaderSize: 1 << 20 }, (request, response) => {
      // Questions come often, and Express would be most of their cost.
      if (this.#isQuestion(request)) this.#answer(request, response);
      else app(request, response);
    });
    this.server.on("upgrade", (request, socket, head) => this.#upgrade(request, socket, head));
    this.server.on("connection", (socket) => {
      this.#sockets.add(socket);
      socket.once("close", () => this.#sockets.delete(socket));
    });
  }

  get specialized() {
    return this.#handler !== undefined;
  }

  /** Stops listening, closes WebSockets, which have no end to wait for, and waits until no caller does. */
  async drain() {
    const drained = new Promise((resolve) => (this.#onDrained = () => resolve(undefined)));
    this.server.close();
    for (const call of this.#inFlight) {
      if (call instanceof http.ServerResponse) {
        call.shouldKeepAlive = false;
      } else {
        call.close(GOING_AWAY);
        setTimeout(() => call.terminate(), CLOSE_HANDSHAKE_MS).unref();
      }
    }
    if (this.#inFlight.size > 0) await drained;
    // From here on only the function's work keeps the process alive.
    this.server.removeAllListeners("request").on("request", (request) => request.socket.destroy());
    for (const socket of this.#sockets) socket.unref();
  }

  /** @param {http.ServerResponse | import("ws").WebSocket} call */
  #track(call) {
    this.#inFlight.add(call);
    call.once("close", () => {
      this.#inFlight.delete(call);
      if (this.#onDrained && this.#inFlight.size === 0) setImmediate(this.#onDrained);
    });
  }

  /**
   * @param {express.Request} request
   * @param {express.Response} response
   */
  async #serve(request, response) {
    this.#track(response);
    // Discarding an unread body frees the connection, and a caller that is still sending.
    response.once("finish", () => request.resume());
    try {
      if (request.method === "POST" && SPECIALIZE_PATHS.has(request.path)) {
        await this.#specialize(request, response);
      } else if (!this.#handler && request.method === "POST" && request.path === "/fissile/prime") {
        await this.#prime(request, response);
      } else if (this.#handler && admits(this.terms, request.headers)) {
        await this.#call(this.#handler, request, response);
      } else if (this.#isHealthCheck(request)) {
        sendText(response.set(abilities()), 200, "");
      } else if (this.#handler) {
        sendText(response, 403, "this function takes calls only from a router");
      } else {
        sendText(response, 500, "this runtime holds no function");
      }
    } catch (error) {
      if (!(error instanceof BodyError)) throw error;
      sendText(response, error.status, error.message);
    }
  }

  /** @param {express.Request} request */
  #isHealthCheck({ method, path, headers }) {
    return path === "/healthz" && (!this.#handler || (method === "GET" && !(TOKEN in headers)));
  }

  /** @param {http.IncomingMessage} request */
  #isQuestion(request) {
    const { method, url, headers } = request;
    const isHealthCheck = method === "GET" && url === "/healthz" && !(TOKEN in headers);
    return isHealthCheck && this.specialized && QUESTIONS.has(String(headers[ASK])) && isFromLoopback(request);
  }

  /**
   * @param {http.IncomingMessage} request
   * @param {http.ServerResponse} response
   */
  #answer({ headers }, response) {
    const answer = headers[ASK] === "load" ? usage() : this.#dependencies.imports();
    response.setHeader("Content-Type", "application/json").end(JSON.stringify(answer));
  }

  /**
   * @param {express.Request} request
   * @param {express.Response} response
   */
  async #prime(request, response) {
    if (!isFromLoopback(request)) return sendText(response, 403, "prime is accepted only from loopback");
    const order = parsePrime((await readBody(request)).body);
    if (typeof order === "string") return sendText(response, 400, order);
    if (this.#claimed) return sendText(response, 400, "prime is accepted only before specialize");
    try {
      await this.#dependencies.prime(order.layers, order.imports);
      response.json({ memory: process.memoryUsage.rss() });
    } catch (error) {
      const refusal = error instanceof Refused ? error : new Refused(null, describeFailure(error, order.layers[0]));
      response.status(422).json({ import: refusal.import, cause: refusal.message });
    }
  }

  /**
   * @param {Function} handler
   * @param {express.Request} request
   * @param {express.Response} response
   */
  async #call(handler, request, response) {
    const limit = maxCalls(request.headers);
    present(request);
    // Before the wait: the end of a connection is seen only once all that came before it has been read.
    Object.assign(request, await readBody(request));
    await this.#turns.run(limit, response, async () => {
      if (request.socket.writable) await new Invocation(request, response).run(handler);
    });
  }

  /**
   * @param {express.Request} request
   * @param {express.Response} response
   */
  async #specialize(request, response) {
    if (!isFromLoopback(request)) return sendText(response, 403, "specialize is accepted only from loopback");
    const order = parseSpecialize(request.path === "/specialize" ? { filepath: V1_CODE } : (await readBody(request)).body);
    if (typeof order === "string") return sendText(response, 400, order);
    const terms = parseTerms(request.headers);
    if (!terms) {
      return sendText(response, 400, "X-Fissile-Call-Token-Sha256 or X-Fissile-Background-Seconds is malformed");
    }
    if (this.#claimed) return sendText(response, 400, "specialize is accepted only once");
    this.#claimed = true;
    this.terms = terms;

    try {
      this.#handler = await this.#dependencies.load(order);
    } catch (error) {
      if (error instanceof Declined) return sendText(response, 409, error.message);
      logFailure("the function could not be loaded", error);
      return sendText(response, 500, describeFailure(error, order.filepath));
    }
    sendText(response, 200, "");
  }

  /**
   * @param {http.IncomingMessage} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head
   */
  #upgrade(request, socket, head) {
    const handler = this.#handler;
    socket.on("error", () => socket.destroy());
    if (!handler || !admits(this.terms, request.headers)) {
      const status = handler ? "403 Forbidden" : "500 Internal Server Error";
      socket.end(`HTTP/1.1 ${status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n`, () => socket.destroy());
      return;
    }
    const limit = maxCalls(request.headers);
    present(request);
    const giveUp = () => socket.destroy();
    socket.once("end", giveUp);
    this.#turns.run(limit, socket, async () => {
      if (socket.destroyed || this.#onDrained) return giveUp();
      socket.off("end", giveUp);
      const closed = new Promise((resolve) => socket.once("close", resolve));
      this.#webSockets.handleUpgrade(request, socket, head, (webSocket) => {
        this.#track(webSocket);
        dropWhenSilent(webSocket);
        invokeWebSocket(handler, webSocket, this.#webSockets.clients, request);
      });
      await closed;
    });
  }
}

/** @param {http.IncomingMessage} request */
function isFromLoopback(request) {
  return LOOPBACK.has(request.socket.remoteAddress ?? "");
}

/**
 * Ends a WebSocket whose peer misses a ping, so that a vanished client does not hold the pod.
 * @param {import("ws").WebSocket} webSocket
 */
function dropWhenSilent(webSocket) {
  let answered = true;
  const timer = setInterval(() => {
    if (!answered) return webSocket.terminate();
    answered = false;
    webSocket.ping();
  }, PING_INTERVAL_MS);
  webSocket.on("pong", () => (answered = true));
  webSocket.on("close", () => clearInterval(timer));
}

module.exports = { Runtime };
