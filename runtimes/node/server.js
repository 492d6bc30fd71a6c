/** The Node runtime's process: warm up, listen, and drain on SIGTERM. */
"use strict";

const { once } = require("node:events");
const { watchForWork } = require("./background");
const { logFailure, failCurrentCall } = require("./invoke");
const { Runtime } = require("./runtime");
const { exitAfterWork } = require("./shutdown");
const { warmUp } = require("./warmup");

const PORT = Number(process.env.RUNTIME_PORT ?? 8888);
const BACKLOG = 4096;

async function main() {
  const runtime = new Runtime();
  let stopping = false;
  const stop = async () => {
    if (!runtime.specialized) process.exit(0);
    if (stopping) return;
    stopping = true;
    const since = performance.now();
    await runtime.drain();
    exitAfterWork(since, runtime.terms.backgroundSeconds);
  };
  process.on("SIGTERM", stop).on("SIGINT", stop);
  watchForWork();
  await warmUp();

  // With no host, Node listens on IPv6 and IPv4, or on IPv4 alone where IPv6 is off.
  await once(runtime.server.listen({ port: PORT, backlog: BACKLOG }), "listening");

  // A stray exception fails the call that caused it, not the others in this process.
  process.on("uncaughtException", failCurrentCall);
  process.on("unhandledRejection", failCurrentCall);
}

main().catch((error) => {
  logFailure("the runtime could not start", error);
  process.exit(1);
});
