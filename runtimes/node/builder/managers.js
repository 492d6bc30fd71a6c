/** Which package manager a project's lock file asks for, and how each one builds. */
"use strict";

const fs = require("node:fs");
const { BuildError, defaultRegistryOf, offer, readText, registryOf, run } = require("./tools");

/** @typedef {(hasBuildScript: boolean) => void} Manager */

/** By precedence. */
const LOCKS = new Map([
  ["npm-shrinkwrap.json", "npm"],
  ["package-lock.json", "npm"],
  ["pnpm-lock.yaml", "pnpm"],
  ["yarn.lock", "yarn"],
  ["bun.lock", "bun"],
  ["bun.lockb", "bun"],
  ["deno.lock", "deno"],
  ["vlt-lock.json", "vlt"],
  ["shrinkwrap.yaml", "pnpm 2"],
]);

/**
 * @param {string[]} files The names in the project's folder.
 * @param {unknown} packageManager The field of package.json, such as `pnpm@10.0.0`.
 * @returns {{lock?: string, unused: string[]}}
 */
function chooseLock(files, packageManager) {
  const locks = [...LOCKS.keys()].filter((lock) => files.includes(lock));
  const usable = locks.filter((lock) => ["npm", "pnpm", "yarn"].includes(String(LOCKS.get(lock))));
  if (locks.length > 0 && usable.length === 0) {
    throw new BuildError(`the builder cannot install from ${locks[0]}; add a lock file of npm, pnpm or Yarn`);
  }
  const declared = usable.find((lock) => LOCKS.get(lock) === String(packageManager).split("@")[0]);
  if (!declared && usable.length > 1 && LOCKS.get(usable[0]) !== "npm") {
    throw new BuildError(`there are both ${usable.join(" and ")}; remove one, or set packageManager in package.json`);
  }
  const lock = declared ?? usable[0];
  return { lock, unused: locks.filter((other) => other !== lock) };
}

/**
 * @param {string | undefined} lock
 * @returns {Manager}
 */
function managerFor(lock) {
  if (lock === "pnpm-lock.yaml") return pnpm;
  if (lock === "yarn.lock") return /^__metadata:/m.test(readText(lock)) ? yarnBerry : yarnClassic;
  return (hasBuildScript) => npm(lock ? "ci" : "install", hasBuildScript);
}

/**
 * @param {string} install
 * @param {boolean} hasBuildScript
 */
function npm(install, hasBuildScript) {
  if (!hasBuildScript) return run(`npm ${install} --omit=dev`);
  run(`npm ${install} --include=dev`);
  run("npm run build");
  run("npm prune --omit=dev");
}

/** @type {Manager} */
function pnpm(hasBuildScript) {
  offer("pnpm", "pnpm/bin/pnpm.cjs");
  // Otherwise it downloads the release that package.json names, and fails where a mirror lacks its signature.
  process.env.npm_config_manage_package_manager_versions = "false";
  // A zip holds no links, and pnpm's own layout is made of them.
  const install = "pnpm install --frozen-lockfile --config.node-linker=hoisted --config.confirm-modules-purge=false";
  if (hasBuildScript) {
    run(`${install} --prod=false`);
    run("pnpm --config.node-linker=hoisted run build");
  }
  run(`${install} --prod`);
  // It holds the registry's URL, which may hold a password.
  fs.rmSync("node_modules/.modules.yaml", { force: true });
}

/** @type {Manager} */
function yarnClassic(hasBuildScript) {
  offer("yarn", "yarn/bin/yarn.js");
  // The lock holds whole URLs. npm sends those of the public registry to the one that is set; so do we.
  const defaults = [defaultRegistryOf("yarn"), defaultRegistryOf("npm")];
  const registry = [registryOf("yarn"), registryOf("npm")].find((each) => !defaults.includes(each));
  const original = fs.readFileSync("yarn.lock");
  let lock = readText("yarn.lock");
  for (const url of registry ? defaults : []) lock = lock.replaceAll(`resolved "${url}`, `resolved "${registry}`);
  fs.writeFileSync("yarn.lock", lock);
  if (registry) process.env.YARN_REGISTRY = registry;
  // Otherwise it sends the registry its token only for a package with a scope.
  if (process.env.NPM_TOKEN) fs.appendFileSync(`${process.env.HOME}/.npmrc`, "always-auth=true\n");
  // As root it pays no heed to HOME.
  process.env.YARN_CACHE_FOLDER ??= `${process.env.HOME}/yarn-cache`;

  const install = "yarn install --frozen-lockfile --non-interactive --no-progress";
  if (hasBuildScript) {
    run(`${install} --production=false`);
    run("yarn run build");
  }
  run(`${install} --production=true`);
  // The registry's URL may hold a password.
  fs.writeFileSync("yarn.lock", original);
  fs.rmSync("node_modules/.yarn-integrity", { force: true });
}

/** @type {Manager} */
function yarnBerry(hasBuildScript) {
  offer("yarn", "@yarnpkg/cli-dist/bin/yarn.js");
  for (const [name, value] of Object.entries(berrySettings(process.env))) if (value) process.env[name] ??= value;
  Object.assign(process.env, {
    // The runtime has no loader for Plug'n'Play.
    YARN_NODE_LINKER: "node-modules",
    YARN_ENABLE_TELEMETRY: "false",
    // That would refuse a lock merely for its older format, so the versions are compared here.
    YARN_ENABLE_IMMUTABLE_INSTALLS: "false",
  });

  const locked = resolutions();
  run("yarn install --mode=update-lockfile");
  const added = resolutions().filter((resolution) => !locked.includes(resolution));
  if (added.length > 0) throw new BuildError(`yarn.lock lacks ${added[0]}; run \`yarn install\` to update it`);
  if (hasBuildScript) {
    run("yarn install");
    run("yarn run build");
  }
  run("yarn workspaces focus --all --production");
  // A second copy of every package, which would only slow a cold start.
  fs.rmSync(".yarn/cache", { recursive: true, force: true });
}

/** @param {NodeJS.ProcessEnv} env npm's variables, of which Yarn Berry reads none. */
function berrySettings({ NPM_CONFIG_REGISTRY, NPM_REGISTRY, NPM_TOKEN, HTTP_PROXY, HTTPS_PROXY, NO_PROXY = "" }) {
  const registry = NPM_CONFIG_REGISTRY ? new URL(NPM_CONFIG_REGISTRY) : undefined;
  // A token for another host must not go to this registry.
  const tokenHost = NPM_REGISTRY?.replace(/^.*?:\/\//, "").split("/")[0];
  const token = !tokenHost || tokenHost === registry?.host ? NPM_TOKEN : undefined;
  const domains = NO_PROXY.split(",").map((domain) => domain.trim().replace(/^\*?\./, ""));
  const direct = domains.some((domain) => domain === "*" || `.${registry?.hostname}`.endsWith(`.${domain}`));
  return {
    YARN_NPM_REGISTRY_SERVER: NPM_CONFIG_REGISTRY?.replace(/\/$/, ""),
    YARN_UNSAFE_HTTP_WHITELIST: registry?.hostname,
    YARN_NPM_AUTH_TOKEN: token,
    YARN_NPM_ALWAYS_AUTH: token && "true",
    YARN_HTTP_PROXY: direct ? undefined : HTTP_PROXY,
    YARN_HTTPS_PROXY: direct ? undefined : HTTPS_PROXY,
  };
}

/** @returns {string[]} The packages in Yarn Berry's lock, less the patches that differ between its releases. */
function resolutions() {
  const all = [...readText("yarn.lock").matchAll(/^ {2}resolution: "(.*)"$/gm)].map((match) => match[1]);
  return all.filter((resolution) => !/@(patch|workspace):/.test(resolution));
}

module.exports = { chooseLock, managerFor };
