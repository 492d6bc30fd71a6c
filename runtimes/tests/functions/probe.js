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
  address: (request) => ({
    url: `${request.protocol}://${request.host}${request.originalUrl}`,
    prefix: request.baseUrl,
    path: request.path,
  }),
  headers: (request) => [request.headers, request.rawHeaders, request.headersDistinct],
  nothing: () => {},
  note: (request) => {
    console.log("note", request.query.name);
    return { status: 200 };
  },
  // Goes on for as long as the test wants, whether or not the caller is there.
  lingering: () =>
    stream(async function* () {
      try {
        yield "first\n";
        await released;
        yield "second\n";
      } finally {
        await released;
        console.log("generator closed");
      }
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

process.on("SIGUSR2", release);

module.exports = ({ request }) => {
  const action = "address" in request.query ? "address" : request.path.slice(1);
  return (actions[action] ?? echo)(request);
};
