/** Rehearses a cold start on a throwaway runtime, so that the real one finds its code compiled. */
"use strict";

const { once } = require("node:events");
const net = require("node:net");
const { Runtime } = require("./runtime");

async function warmUp() {
  const { server } = new Runtime();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {net.AddressInfo} */ (server.address());

  const specialize = { filepath: require.resolve("./warmup-function.js"), functionName: "" };
  await call(port, "POST /v2/specialize", JSON.stringify(specialize));
  await call(port, "GET /", "");
  await call(port, "POST /?warm=up", "{}");
  server.close();
}

/**
 * @param {number} port
 * @param {string} target
 * @param {string} body
 */
async function call(port, target, body) {
  const socket = net.connect(port, "127.0.0.1");
  socket.write(
    `${target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n` +
      `Content-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`,
  );
  const reply = String(await once(socket, "data"));
  socket.destroy();
  if (!reply.startsWith("HTTP/1.1 200")) throw new Error(`warm-up call ${target} was answered: ${reply}`);
}

module.exports = { warmUp };
