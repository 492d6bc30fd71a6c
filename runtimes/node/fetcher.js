/** Keeps the pod's fetcher running, so that a runtime that is stopping can still call functions. */
"use strict";

const { connect } = require("node:net");

// The image's value: a function may be given another.
const FUNCTIONS_URL = process.env.FISSILE_FUNCTIONS_URL ?? "";

/** The fetcher stays while it has a connection, and this one lasts until the process exits. */
function holdFetcher() {
  if (!URL.canParse(FUNCTIONS_URL)) return;
  const { hostname, port } = new URL(FUNCTIONS_URL);
  // Without a fetcher there is nothing to keep, and the runtime must still stop.
  connect(Number(port), hostname)
    .on("error", () => {})
    .unref();
}

module.exports = { FUNCTIONS_URL, holdFetcher };
