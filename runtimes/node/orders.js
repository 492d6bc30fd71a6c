/** Reads the bodies of the fetcher's requests. */
"use strict";

const path = require("node:path");

const V1_CODE = path.join(process.env.USERFUNCVOL ?? "/userfunc", "user");

/**
 * @param {unknown} body
 * @returns {import("./dependencies").Order | string} Or what is wrong with it.
 */
function parseSpecialize(body) {
  const { filepath, functionName = "", env = {}, layers = [], pending } = Object(body);
  const isMap = typeof env === "object" && env !== null && !Array.isArray(env);
  if (!isMap || !areStrings([filepath, functionName, ...Object.values(env)])) {
    return "expected JSON with the strings filepath and functionName, and a map env";
  }
  if (!arePaths(layers) || !arePaths([pending ?? "/"])) return "expected absolute paths in layers and pending";
  return { filepath, functionName, env, layers, pending };
}

/**
 * @param {unknown} body
 * @returns {{layers: string[], imports: string[]} | string} Or what is wrong with it.
 */
function parsePrime(body) {
  const { layers, imports = [] } = Object(body);
  if (!arePaths(layers) || layers.length === 0 || !areStrings(imports)) {
    return "expected JSON with the lists layers, of absolute paths, and imports";
  }
  return { layers, imports };
}

/**
 * @param {unknown} list
 * @returns {list is string[]}
 */
function areStrings(list) {
  return Array.isArray(list) && list.every((each) => typeof each === "string");
}

/**
 * @param {unknown} list
 * @returns {list is string[]}
 */
function arePaths(list) {
  return areStrings(list) && list.every((each) => path.isAbsolute(each));
}

module.exports = { V1_CODE, parsePrime, parseSpecialize };
