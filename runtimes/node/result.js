/** What the value that a handler returns means. */
"use strict";

const { EventEmitter } = require("node:events");
const { IncomingMessage } = require("node:http");
const { Readable } = require("node:stream");

/** @typedef {{status?: unknown, body?: unknown, headers?: any}} Reply */

// Fission's, and those of AWS Lambda, for which many handlers were written.
const REPLY_KEYS = ["status", "body", "headers", "statusCode", "isBase64Encoded", "multiValueHeaders", "cookies"];

/**
 * @param {any} result
 * @param {boolean} tookResponse Whether the handler has the means to write a reply later.
 * @returns {Reply | undefined} Nothing if the reply is left to a later write.
 */
function interpret(result, tookResponse) {
  if (result === undefined || result === null) {
    // A 204 could hide the refusal that it is about to write.
    if (tookResponse) throw new TypeError("the function took context.response, but wrote nothing and returned nothing");
    return { status: 204 };
  }
  if (typeof result !== "object") return { body: typeof result === "string" ? result : asJson(result) };
  if (statusOf(result) !== undefined) return asReply(result);
  if (result instanceof Error) throw result;
  if (tookResponse && isPlaceholder(result)) return undefined;
  if ("body" in result && hasOnlyReplyKeys(result)) return asReply(result);
  return { body: result };
}

/**
 * @param {any} result
 * @returns {number | undefined} Its HTTP status. That of `{status: "ok"}` is data.
 */
function statusOf(result) {
  const status = [result?.status, result?.statusCode].find((value) => /^[1-9]\d\d$/.test(scalarText(value)));
  return status === undefined ? undefined : Number(status);
}

/**
 * @param {any} result
 * @returns {Reply}
 */
function asReply(result) {
  const status = statusOf(result) ?? result.status ?? result.statusCode ?? 200;
  // Another server's reply, as `http.get` gives it.
  if (result instanceof Readable) return { status, headers: Object(result).headers, body: result };
  const headers = { ...headersOf(result.headers), ...result.multiValueHeaders };
  if (Array.isArray(result.cookies)) headers["Set-Cookie"] = result.cookies;
  if (result.isBase64Encoded) return { status, headers, body: Buffer.from(result.body ?? "", "base64") };
  // As in `{status: 404, message: "no such item"}`.
  const isOwnBody = !("body" in result) && isPlain(result) && !hasOnlyReplyKeys(result);
  return { status, headers, body: isOwnBody ? result : result.body };
}

/** @param {any} headers An object, a `Map` or the `Headers` of `fetch`. */
function headersOf(headers) {
  if (!headers?.[Symbol.iterator]) return headers;
  const plain = Object.fromEntries(headers);
  if (!headers.getSetCookie) return plain;
  // `fetch` has decoded the body that these describe.
  for (const name of ["content-encoding", "content-length", "transfer-encoding"]) delete plain[name];
  return { ...plain, "set-cookie": headers.getSetCookie() };
}

/** @param {any} result Whether it is `{}`, or what `setTimeout(...)` or `source.on(...)` happens to return. */
function isPlaceholder(result) {
  if (isPlain(result)) return Object.keys(result).length === 0;
  if (result instanceof Readable) return result.readableFlowing !== null || result instanceof IncomingMessage;
  return result instanceof EventEmitter || typeof result.hasRef === "function";
}

/** @param {object} value */
function isPlain(value) {
  return [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** @param {object} value */
function hasOnlyReplyKeys(value) {
  return Object.keys(value).every((key) => REPLY_KEYS.includes(key));
}

/** @param {unknown} value */
function scalarText(value) {
  return typeof value === "number" || typeof value === "string" ? String(value) : "";
}

/** @param {unknown} value */
function asJson(value) {
  if (typeof value === "number" || typeof value === "boolean") return value;
  throw new TypeError(`the function returned a ${typeof value}, which cannot be sent`);
}

module.exports = { asReply, headersOf, interpret, statusOf };
