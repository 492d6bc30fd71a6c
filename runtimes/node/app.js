/** Feeds an app's own HTTP server with the calls that arrive on the runtime's port. */
"use strict";

const http = require("node:http");
const { createRequire } = require("node:module");
const { mount } = require("./address");
const { trackExpress } = require("./exceptions");
const { sendText } = require("./reply");
const { passUpgrade, refuseUpgrade } = require("./websockets");

/** @typedef {import("./calls").Service} Service */

/** @implements {Service} */
class App {
  alone = false;
  #server;
  /** Whether the server has listened. If so, the app may close it. */
  #listened = false;
  /** @type {Set<import("node:stream").Duplex>} The connections on which the app has a call. */
  #sockets = new Set();

  /**
   * @param {http.Server} server
   * @param {import("./listening").Listening} listening
   * @param {() => http.Server | undefined} pick The best of the servers that listen.
   */
  constructor(server, listening, pick) {
    this.#server = server;
    this.#adopt(server);
    // A better one may come late. But when the app's closes, that of its metrics must not take its place.
    listening.on("open", (opened) => {
      if (opened === pick()) this.#adopt(opened);
    });
  }

  /** @param {http.Server} server */
  #adopt(server) {
    this.#server = server;
    this.#listened = server.listening;
    server.closeAllConnections = () => {
      Object.getPrototypeOf(server).closeAllConnections?.call(server);
      for (const socket of this.#sockets) socket.destroy();
    };
  }

  /** @type {Service["accept"]} */
  accept(request, response) {
    mount(request, response);
    return (invocation) => {
      if (this.#listened && !this.#server.listening) {
        sendText(response, 503, "the app has closed its server");
        // As a program with no server would end. The container then restarts.
        if (!invocation.stopping) process.kill(process.pid, "SIGTERM");
        return;
      }
      // Only now, since an app may add routes after it has begun to listen.
      trackExpress(this.#server);
      this.#count(request.socket, response);
      invocation.followPromises();
      invocation.work(async () => this.#server.emit("request", request, response));
    };
  }

  /** @type {Service["upgrade"]} */
  upgrade(request, socket, head, track) {
    if (this.#server.listenerCount("upgrade") === 0) return refuseUpgrade(socket, 400);
    mount(request);
    this.#count(socket, socket);
    passUpgrade(this.#server, request, socket, head, track);
  }

  /**
   * Counts a call as one of the server's connections, so that `server.close(callback)` waits for it.
   * @param {import("node:stream").Duplex} socket
   * @param {NodeJS.EventEmitter} call Emits "close" at its end.
   */
  #count(socket, call) {
    /** @type {any} */
    const server = this.#server;
    this.#sockets.add(socket);
    server._connections++;
    call.once("close", () => {
      this.#sockets.delete(socket);
      server._connections--;
      // A server that never listened would take this for its own closing.
      if (this.#listened) server._emitCloseIfDrained();
    });
  }
}

/**
 * @param {import("./kinds").Offer} offer An exported app.
 * @param {string} file The one that exports it.
 * @returns {Promise<http.Server>} It need not listen.
 */
async function serverFor({ kind, value }, file) {
  if (kind === "server") return value;
  if (kind === "koa") return http.createServer(value.callback());
  if (kind === "listener") return http.createServer(value.handle && !value.listen ? asApp(value) : value);
  const fastify = kind === "plugin" ? withFastify(value, file) : value;
  await fastify.ready();
  return fastify.server;
}

/**
 * @param {import("express").Router} router It needs an app around it, for `res.json` and for the 404.
 */
function asApp(router) {
  return require("express")().use(router);
}

/**
 * Does what `fastify start` does for the plug-in that Fastify's template exports.
 * @param {any} plugin
 * @param {string} file
 */
function withFastify(plugin, file) {
  const fastify = createRequire(file)("fastify")({ logger: true });
  fastify.register(plugin);
  return fastify;
}

module.exports = { App, serverFor };
