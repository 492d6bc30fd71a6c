/** Does what the request's path names. `probe.py` is its twin. */
"use strict";

let release;
const released = new Promise((resolve) => (release = resolve));

function echo({ method, rawBody }) {
  return { status: 201, body: rawBody, headers: { "X-Method": method, "Set-Cookie": ["a=1", "b=2"] } };
}

function fail() {
  throw new Error("private detail");
}

const stream = (generate) => ({ status: 200, body: generate(), headers: { "Content-Type": "text/event-stream" } });

const actions = {
  describe: (request) => ({
    status: 200,
    body: { query: request.query, param: request.get("X-Fission-Params-user_id") },
  }),
  hold: async () => {
    console.log("holding");
    await released;
    return { status: 200, body: "released" };
  },
  release: () => {
    release();
    return { status: 200 };
  },
  events: () =>
    stream(async function* () {
      yield "data: first\n\n";
      await released;
      yield "data: second\n\n";
    }),
  endless: () =>
    stream(function* () {
      try {
        for (;;) yield "more\n";
      } finally {
        console.log("generator closed");
      }
    }),
  broken: () =>
    stream(async function* () {
      yield "partial";
      fail();
    }),
  fail,
  die: () => process.exit(3),
};

module.exports = ({ request }) => (actions[request.path.slice(1)] ?? echo)(request);
