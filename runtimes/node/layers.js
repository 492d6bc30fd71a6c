/** Where a function's layers are. The fetcher links their packages where Node looks, so resolution needs no help. */
"use strict";

const { existsSync, realpathSync } = require("node:fs");
const Module = require("node:module");
const path = require("node:path");

// Taken now, so that the guards on `fs` can use it.
const nativeRealPath = realpathSync.native;

class Layers {
  /** @type {string[]} As Node names the files that it loads: with no links. */
  #prefixes;

  /** @param {string[]} folders At least one, each as `ROOT/layers/N`. */
  constructor(folders) {
    this.folders = folders;
    this.#prefixes = folders.map((folder) => realPath(folder) + path.sep);
    /** Holds the code, and the `node_modules` that links to the layers' packages. */
    this.root = realPath(path.resolve(folders[0], "../.."));
  }

  /** @param {string} file A path with no links. */
  holds(file) {
    return this.#prefixes.some((prefix) => file.startsWith(prefix));
  }

  /**
   * @param {string} specifier
   * @param {string} importer A file.
   * @returns {boolean} Whether it names a package, and the importer would find that in a layer.
   */
  provides(specifier, importer) {
    const name = packageOf(specifier);
    if (!name) return false;
    const places = Module.createRequire(importer).resolve.paths(name) ?? [];
    const found = places.map((place) => path.join(place, name)).find((folder) => existsSync(folder));
    return found !== undefined && this.holds(realPath(found));
  }

  /** @param {string | undefined} searchPath A value of PATH, which gets the layers' programs in front. */
  withPrograms(searchPath) {
    const programs = this.folders.map((folder) => path.join(folder, "node_modules/.bin"));
    const added = programs.filter((folder) => existsSync(folder) && !searchPath?.split(":").includes(folder));
    return [...added, ...(searchPath ? [searchPath] : [])].join(":");
  }
}

/**
 * @param {string} specifier
 * @returns {string | undefined} Nothing for a path, a URL or a built-in module.
 */
function packageOf(specifier) {
  if (Module.isBuiltin(specifier)) return undefined;
  return /^((?:@[^/]+\/)?[^./#@][^/:]*)(?:\/|$)/.exec(specifier)?.[1];
}

/**
 * @param {string} file
 * @returns {string | undefined} The package that it is part of.
 */
function packageAt(file) {
  return /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file)?.[1];
}

/**
 * @param {string} specifier
 * @param {string} importer A file.
 * @returns {string | undefined} The file that `require` would load.
 */
function resolveFile(specifier, importer) {
  try {
    return Module.isBuiltin(specifier) ? undefined : Module.createRequire(importer).resolve(specifier);
  } catch {
    return undefined;
  }
}

/** @param {string} file */
function realPath(file) {
  try {
    return nativeRealPath(file);
  } catch {
    return path.resolve(file);
  }
}

module.exports = { Layers, packageAt, packageOf, realPath, resolveFile };
