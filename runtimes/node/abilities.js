/** What a generic runtime says of itself on /healthz. */
"use strict";

const { WAITS_FOR } = require("./pending");
const { memoryLimit } = require("./usage");

/** @returns {Record<string, string>} Headers. */
function abilities() {
  const limit = memoryLimit();
  return {
    "X-Fissile-Features": "env, call-token, layers, prime, load",
    "X-Fissile-Waits-For": WAITS_FOR.join(","),
    ...(limit && { "X-Fissile-Memory-Limit": String(limit) }),
  };
}

module.exports = { abilities };
