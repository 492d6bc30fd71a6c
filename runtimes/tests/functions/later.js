/** Starts the kind of work that the path names, and replies at once. `later.py` is its twin. */
"use strict";

const { execFile } = require("node:child_process");
const { existsSync } = require("node:fs");
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const pool = require("pool");

const GO = `${process.env.USERFUNCVOL}/go`;
const done = () => console.log("work done");

// Stands for a connection made at load: it answers queries, and nothing in it belongs to a call.
const queries = [];
setInterval(() => existsSync(GO) && queries.splice(0).forEach((answer) => answer()), 10);
const query = () => new Promise((resolve) => queries.push(resolve));
const server = http.createServer((request, response) => {
  if (request.url === "/slow") queries.push(() => response.end());
  else response.end("quick");
});
server.listen(0, "127.0.0.1");
const url = (path) => `http://127.0.0.1:${server.address().port}${path}`;

function poll() {
  if (existsSync(GO)) done();
  else setTimeout(poll, 10);
}

const starters = {
  waitUntil: (context) => context.waitUntil(query().then(done)),
  promise: () => query().then(done),
  chain: () => sleep(50).then(() => query().then(done)),
  timer: poll,
  fetch: () => fetch(url("/slow")).then(done),
  request: () => http.get(url("/slow"), (response) => response.resume().on("end", done)),
  command: () => execFile("sh", ["-c", 'until [ -e "$0" ]; do sleep 0.01; done', GO], done),
};

/** Leaves nothing but what idles. */
async function housekeeping() {
  await (await fetch(url("/"), { signal: AbortSignal.timeout(600_000) })).text();
  await fetch(url("/"));
  await new Promise((resolve) => http.get(url("/"), (response) => response.resume().on("end", resolve)));
  let timer;
  await Promise.race([sleep(1), new Promise((resolve) => (timer = setTimeout(resolve, 600_000)))]);
  clearTimeout(timer);
  setInterval(done, 600_000).unref();
  pool.connect();
}

async function stuck() {
  console.log("stuck");
  await sleep(600_000);
}

module.exports = (context) => {
  const name = context.request.path.slice(1);
  if (!starters[name]) return { housekeeping, stuck }[name]();
  starters[name](context);
};
