/** What a generic runtime says of itself on /healthz. */
"use strict";

const { readFileSync } = require("node:fs");

// On cgroup v2 and v1.
const MEMORY_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/** @param {string} path */
function readLimit(path) {
  try {
    return readFileSync(path, "utf8").trim();
  } catch {
    return "";
  }
}

/** @returns {Record<string, string>} Headers. */
function abilities() {
  const limit = MEMORY_LIMITS.map(readLimit).find((text) => /^\d+$/.test(text));
  return { "X-Fissile-Features": "env, call-token", ...(limit && { "X-Fissile-Memory-Limit": limit }) };
}

module.exports = { abilities };
