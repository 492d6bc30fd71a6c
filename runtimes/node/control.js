/** The fetcher's requests: prime, specialize, and its questions to a specialized runtime. */
"use strict";

const { DEFAULT_TERMS, TOKEN, parseTerms } = require("./admission");
const { readBody } = require("./body");
const { Dependencies } = require("./dependencies");
const { track } = require("./exceptions");
const { describeFailure, logFailure } = require("./failure");
const { V1_CODE, parsePrime, parseSpecialize } = require("./orders");
const { Declined, Refused } = require("./priming");
const { sendJson, sendText } = require("./reply");
const { usage } = require("./usage");

/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */

const ASK = "x-fissile-ask";
const QUESTIONS = new Set(["imports", "load"]);
// Not all of 127.0.0.0/8: service meshes deliver outside traffic from 127.0.0.6.
const LOOPBACK = new Set(["127.0.0.1", "::ffff:127.0.0.1", "::1"]);

class Control {
  /** @type {import("./calls").Service | undefined} */
  service;
  terms = DEFAULT_TERMS;
  /** Stays set after a failed load, which may have run part of the function's code. */
  #claimed = false;
  #dependencies = new Dependencies();
  #hold;

  /** @param {import("./startup").Hold} hold */
  constructor(hold) {
    this.#hold = hold;
  }

  /** @param {Request} request */
  isQuestion(request) {
    const { method, url, headers } = request;
    const isHealthCheck = method === "GET" && url === "/healthz" && !(TOKEN in headers);
    return isHealthCheck && this.service !== undefined && QUESTIONS.has(String(headers[ASK])) && isFromLoopback(request);
  }

  /**
   * @param {Request} request
   * @param {Response} response
   */
  answer({ headers }, response) {
    const isLoad = headers[ASK] === "load";
    sendJson(response, 200, isLoad ? { ...usage(), alone: this.service?.alone } : this.#dependencies.imports());
  }

  /**
   * @param {Request} request
   * @param {Response} response
   */
  async prime(request, response) {
    if (!isFromLoopback(request)) return sendText(response, 403, "prime is accepted only from loopback");
    const order = parsePrime((await readBody(request)).body);
    if (typeof order === "string") return sendText(response, 400, order);
    if (this.#claimed) return sendText(response, 400, "prime is accepted only before specialize");
    try {
      await this.#dependencies.prime(order.layers, order.imports);
      sendJson(response, 200, { memory: process.memoryUsage.rss() });
    } catch (error) {
      const refusal = error instanceof Refused ? error : new Refused(null, describeFailure(error, order.layers[0]));
      sendJson(response, 422, { import: refusal.import, cause: refusal.message });
    }
  }

  /**
   * @param {Request} request
   * @param {Response} response
   * @param {1 | 2} version
   */
  async specialize(request, response, version) {
    if (!isFromLoopback(request)) return sendText(response, 403, "specialize is accepted only from loopback");
    const order = parseSpecialize(version === 1 ? { filepath: V1_CODE } : (await readBody(request)).body);
    if (typeof order === "string") return sendText(response, 400, order);
    const terms = parseTerms(request.headers);
    if (!terms) {
      return sendText(response, 400, "X-Fissile-Call-Token-Sha256 or X-Fissile-Background-Seconds is malformed");
    }
    if (this.#claimed) return sendText(response, 400, "specialize is accepted only once");
    this.#claimed = true;
    this.terms = terms;
    track(order.filepath);

    try {
      this.service = await this.#dependencies.load(order, this.#hold);
    } catch (error) {
      if (error instanceof Declined) return sendText(response, 409, error.message);
      logFailure("the function could not be loaded", error);
      return sendText(response, 500, describeFailure(error, order.filepath));
    }
    sendText(response, 200, "");
  }
}

/** @param {Request} request */
function isFromLoopback(request) {
  return LOOPBACK.has(request.socket.remoteAddress ?? "");
}

module.exports = { Control };
