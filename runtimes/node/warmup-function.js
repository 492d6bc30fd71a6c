/** The function that the warm-up loads and calls. */
"use strict";

/** @param {{request: import("express").Request}} context */
module.exports = async ({ request }) => ({ status: 200, body: request.method === "GET" ? "warm" : request.query });
