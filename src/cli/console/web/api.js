/** Talks to `fissile console`. */

import { redraw } from "./dom.js";

/** @typedef {{status: number, message: string}} Failure A status of 0 means that the console does not answer. */
/**
 * @template T
 * @typedef {{value?: T, failure?: Failure, reload: () => Promise<void>}} Loaded
 */

const RETRY_MS = 2000;
/** A browser gives all tabs six connections together, so a tab that nobody sees gives up its streams. */
const HIDDEN_MS = 5000;
const STOPPED = "The console does not answer. Is `fissile console` still running?";

export class Refusal extends Error {
  /** @param {Failure} failure */
  constructor({ status, message }) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @returns {Failure}
 */
export function failureOf(error) {
  return error instanceof Refusal ? error : { status: 0, message: STOPPED };
}

/** Takes the token out of the address, where it would be copied and kept in the history. */
export async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  history.replaceState(null, "", location.pathname + location.search);
  const response = await send("/session", { headers: { Authorization: `Bearer ${given}` } });
  localStorage.setItem("token", (await response.json()).token);
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api${path}`, { headers, ...options });
  if (!response.ok) throw new Refusal({ status: response.status, message: (await response.json()).message });
  return response;
}

/**
 * A number that a double cannot hold keeps its digits, where the browser can do that.
 * @param {Response} response
 * @returns {Promise<any>}
 */
async function read(response) {
  const { rawJSON } = /** @type {any} */ (JSON);
  /** @type {(key: string, value: any, context?: {source?: string}) => any} */
  const exact = (_, value, context) =>
    rawJSON && Math.abs(typeof value === "number" ? value : 0) > Number.MAX_SAFE_INTEGER
      ? rawJSON(context?.source)
      : value;
  return JSON.parse(await response.text(), exact);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export async function get(path, signal) {
  return read(await send(path, { signal }));
}

/**
 * @param {string} path
 * @param {object | boolean | string} [body] A string is sent as it is.
 * @param {AbortSignal} [signal] Stops the waiting, and not the work.
 */
export async function post(path, body = "", signal) {
  return read(
    await send(path, { method: "POST", signal, body: typeof body === "string" ? body : JSON.stringify(body) }),
  );
}

/** @param {number} milliseconds */
function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

async function visible() {
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * Keeps a value fresh until `signal`. It stays while a reload fails.
 * @template [T=any]
 * @param {string | (() => Promise<T>)} source A path, or what gets the value.
 * @param {AbortSignal} signal
 * @param {number} [seconds] Between reloads. Without it, it is loaded once.
 * @returns {Loaded<T>}
 */
export function load(source, signal, seconds) {
  /** @type {Loaded<T>} */
  const loaded = {
    async reload() {
      try {
        loaded.value = await (typeof source === "string" ? get(source, signal) : source());
        loaded.failure = undefined;
      } catch (error) {
        loaded.failure = failureOf(error);
      }
      redraw();
    },
  };
  void (async () => {
    while (!signal.aborted) {
      await loaded.reload();
      if (!seconds && !loaded.failure) return;
      await pause(seconds ? seconds * 1000 : RETRY_MS);
      await visible();
    }
  })();
  return loaded;
}

/**
 * Reads lines of JSON until `signal`, and starts again whenever they stop.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {{opened: () => void, line: (line: any) => void, failed: (failure: Failure) => void}} reader
 */
export async function stream(path, signal, reader) {
  while (!signal.aborted) {
    const unseen = new AbortController();
    const timer = setInterval(() => document.hidden && unseen.abort(), HIDDEN_MS);
    try {
      const { body } = await send(path, { signal: AbortSignal.any([signal, unseen.signal]) });
      reader.opened();
      if (body) await readLines(body, reader.line);
    } catch (error) {
      if (!unseen.signal.aborted) reader.failed(failureOf(error));
    }
    clearInterval(timer);
    redraw();
    await pause(RETRY_MS);
    await visible();
  }
}

/**
 * @param {ReadableStream<Uint8Array<ArrayBuffer>>} body
 * @param {(line: any) => void} take
 */
async function readLines(body, take) {
  const chunks = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await chunks.read(); !chunk.done; chunk = await chunks.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) take(JSON.parse(line));
    redraw();
  }
}
