/** What a handler sees of the router's headers, and of the address that its caller used. */
"use strict";

const { MAX_CALLS, TOKEN } = require("./admission");

const HIDDEN = [TOKEN, MAX_CALLS];

/** @param {import("node:http").IncomingMessage} request */
function present(request) {
  // Node derives both from `rawHeaders` on first use, so they are taken before that changes.
  const { headers, headersDistinct } = request;
  for (const name of HIDDEN) {
    delete headers[name];
    delete headersDistinct[name];
  }
  request.rawHeaders = request.rawHeaders.filter(
    (_, index, raw) => !HIDDEN.includes(raw[index - (index % 2)].toLowerCase()),
  );

  // The router writes its own headers in UTF-8, and Node reads all as Latin-1.
  for (const [name, value] of Object.entries(headers)) {
    if (name.startsWith("x-fission-") && /[\x80-\xff]/.test(String(value))) {
      headers[name] = Buffer.from(String(value), "latin1").toString();
      headersDistinct[name] = [headers[name]];
    }
  }

  // Through a mesh, Host has to name the function's Service.
  if (headers["x-fission-host"]) headers.host = String(headers["x-fission-host"]);
  // As if Express had mounted the function at its route.
  Object.assign(request, {
    originalUrl: headers["x-fission-full-url"] ?? request.url,
    baseUrl: String(headers["x-fission-prefix"] ?? "").replace(/\/$/, ""),
  });
}

/**
 * Express's own "trust proxy" would also let a caller choose `request.ip`.
 * @param {import("express").Express} app
 */
function followForwardedProtocol(app) {
  Object.defineProperty(app.request, "protocol", {
    configurable: true,
    enumerable: true,
    get() {
      // Each proxy may append to it.
      return /^https\s*(,|$)/i.test(this.headers["x-forwarded-proto"] ?? "") ? "https" : "http";
    },
  });
}

module.exports = { followForwardedProtocol, present };
