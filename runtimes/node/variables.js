/** Which environment variables the primed modules may have read, and whether any of those has changed since. */
"use strict";

const { readFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const { callers } = require("./background");
const { packageAt } = require("./layers");

// Node and its C libraries read these for a module, without `process.env`.
const READ_NATIVELY = /^(TZ|LANG|LANGUAGE|LC_\w+|HOME|TMPDIR|TMP|TEMP|UV_\w+|OPENSSL_\w+|SSL_CERT_\w+)$/;
/** A module that lists all variables may use any. These are known to pick out only some. */
const PICKS = new Map([["debug", /^debug_/i]]);

class Variables {
  #real = process.env;
  #then = { ...process.env };
  #watching = true;
  /** @type {Set<string>} */
  #read = new Set();
  /** @type {Set<string>} Who has listed them all. */
  #listers = new Set();
  #libraries = nativeLibraries();
  /** What looks like a variable's name in the native code that was loaded. */
  #nativeNames = "";

  /** Starts to watch, until `stop`: a timer of a primed module may still read one. */
  constructor() {
    /** @param {string | symbol} name */
    const note = (name) => {
      if (this.#watching && typeof name === "string") this.#read.add(name);
    };
    process.env = new Proxy(this.#real, {
      get: (real, name) => {
        note(name);
        return Reflect.get(real, name);
      },
      has: (real, name) => {
        note(name);
        return Reflect.has(real, name);
      },
      getOwnPropertyDescriptor: (real, name) => {
        // Listing asks this of every variable that there is, and is judged by itself.
        if (!(name in real) || this.#listers.size === 0) note(name);
        return Reflect.getOwnPropertyDescriptor(real, name);
      },
      ownKeys: (real) => {
        if (this.#watching) this.#listers.add(packageAt(callers()[0]?.getFileName() ?? "") ?? "a module");
        return Reflect.ownKeys(real);
      },
      set: (real, name, value) => Reflect.set(real, name, value),
    });
    syncBuiltinESMExports();
  }

  /** Native code calls `getenv` unseen, but the names that it asks for are among its strings. */
  readNativeCode() {
    for (const library of nativeLibraries()) {
      if (this.#libraries.has(library)) continue;
      this.#libraries.add(library);
      const names = readFileSync(library, "latin1").match(/[A-Z0-9_]{3,}/g);
      this.#nativeNames += `${[...new Set(names)].join(" ")} `;
    }
  }

  stop() {
    this.#watching = false;
    process.env = this.#real;
    syncBuiltinESMExports();
  }

  /** @returns {string[]} The variables whose values are not those that priming began with. */
  changed() {
    const now = this.#watching ? this.#real : process.env;
    const names = new Set([...Object.keys(this.#then), ...Object.keys(now)]);
    return [...names].filter((name) => this.#then[name] !== now[name]);
  }

  /** @returns {string | undefined} Why a primed module might have come out otherwise with the present variables. */
  conflict() {
    for (const name of this.changed()) {
      const reader = this.#readerOf(name);
      if (reader) return `the function changes the variable ${name}, ${reader}`;
    }
    return undefined;
  }

  /** @param {string} name */
  #readerOf(name) {
    if (this.#read.has(name)) return "which was read while priming";
    if (READ_NATIVELY.test(name)) return "which Node may have read while priming";
    const lister = [...this.#listers].find((each) => PICKS.get(each)?.test(name) ?? true);
    if (lister) return `and ${lister} listed all variables while priming`;
    // Any part of a string counts, since Rust and Go put nothing between theirs.
    const mayBeNative = /^[A-Z0-9_]{3,}$/.test(name) ? this.#nativeNames.includes(name) : this.#nativeNames !== "";
    return mayBeNative ? "which native code may have read while priming" : undefined;
  }
}

/** @returns {Set<string>} The files that this process runs machine code from. */
function nativeLibraries() {
  const mappings = readFileSync("/proc/self/maps", "utf8").matchAll(/^\S+ r-xp \S+ \S+ \d+ +(\/.*)$/gm);
  return new Set([...mappings].map((mapping) => mapping[1]).filter((file) => !file.endsWith(" (deleted)")));
}

module.exports = { Variables };
