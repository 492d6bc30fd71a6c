/** Finds a function's handler by Fission's entry point rules, and explains a failure briefly. */
"use strict";

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

/** @typedef {{file: string, exportName?: string}} Entry */

const EXTENSIONS = [".js", ".mjs", ".cjs"];
const HINT = "check the entry point (functionName, or --entrypoint)";
const MAX_MESSAGE_LENGTH = 300;
const SYNTAX_CHECK_MS = 5000;

/**
 * @param {string} filepath One source file, or a directory.
 * @param {string} entryPoint `file.export`, `file` or empty. A single file ignores the file part.
 * @returns {Entry}
 */
function findEntry(filepath, entryPoint) {
  const [fileName, exportName] = entryPoint.trim().split(".");
  const file = fs.statSync(filepath).isDirectory() ? findFile(filepath, fileName) : filepath;
  return { file: path.resolve(file), exportName };
}

/**
 * @param {Entry} entry
 * @returns {Promise<Function>}
 */
async function load({ file, exportName }) {
  const exported = await evaluate(file);

  const handler = exportName
    ? (exported?.[exportName] ?? exported?.default?.[exportName])
    : (exported?.default ?? exported);
  if (typeof handler !== "function") {
    const wanted = exportName ? `export "${exportName}"` : "default export";
    throw new TypeError(`the ${wanted} is missing or is not a function; ${HINT}`);
  }
  return handler;
}

/**
 * @param {string} file
 * @returns {Promise<any>}
 */
async function evaluate(file) {
  // `require` is the faster of the two, and takes ES modules too unless they await at top level.
  try {
    return require(file);
  } catch (error) {
    if (error instanceof SyntaxError) locateSyntaxError(error, file);
    if (!["ERR_REQUIRE_ASYNC_MODULE", "ERR_REQUIRE_ESM"].includes(Object(error).code)) throw error;
    return import(pathToFileURL(file).href);
  }
}

/**
 * Node leaves the place out of an ES module's syntax error, but prints it when checking syntax.
 * @param {SyntaxError} error
 * @param {string} file
 */
function locateSyntaxError(error, file) {
  if (!error.stack?.startsWith("SyntaxError")) return;
  const options = { input: fs.readFileSync(file), timeout: SYNTAX_CHECK_MS };
  const report = String(spawnSync(process.execPath, ["--input-type=module", "--check"], options).stderr);
  const line = /^\[stdin\]:(\d+)/.exec(report)?.[1];
  if (line && report.includes(error.message)) error.stack = `${file}:${line}\n${error.stack}`;
}

/**
 * @param {string} directory
 * @param {string} name The file part of the entry point.
 */
function findFile(directory, name) {
  const candidates = name ? [...withExtensions(name), name] : defaultFiles(directory);
  const found = candidates
    .map((candidate) => path.join(directory, candidate))
    .find((file) => fs.statSync(file, { throwIfNoEntry: false })?.isFile());
  if (!found) throw new Error(`the package has no file ${candidates[0]}; ${HINT}`);
  return found;
}

/** @param {string} directory */
function defaultFiles(directory) {
  const entries = fs.readdirSync(directory).sort();
  const scripts = entries.filter((entry) => EXTENSIONS.includes(path.extname(entry)));
  if (scripts.length === 1) return scripts;

  const main = entries.includes("package.json") && require(path.resolve(directory, "package.json")).main;
  const declared = typeof main === "string" ? [main, ...withExtensions(main)] : [];
  return [...declared, ...withExtensions("index"), ...withExtensions("main"), ...scripts];
}

/** @param {string} name */
function withExtensions(name) {
  return EXTENSIONS.map((extension) => name + extension);
}

/**
 * One line for the Function's status: error type, message and place, with no source text.
 * @param {unknown} error
 * @param {string} filepath
 */
function describeFailure(error, filepath) {
  const summary = error instanceof Error ? `${error.name}: ${error.message}` : `Error: threw a ${typeof error}`;
  const message = summary.split("\n", 1)[0].slice(0, MAX_MESSAGE_LENGTH);

  // Both a stack frame and the heading of a syntax error read <path>:<line>.
  for (const line of error instanceof Error ? String(error.stack).split("\n") : []) {
    const place = /^\/?([^:]*):(\d+)/.exec(line.split(filepath)[1] ?? "");
    if (place) return `${message} (${place[1] ? `${place[1]}, ` : ""}line ${place[2]})`;
  }
  return message;
}

module.exports = { describeFailure, findEntry, load };
