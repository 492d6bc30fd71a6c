"use strict";

const js = require("@eslint/js");
const globals = require("globals");

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

module.exports = [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "commonjs", globals: globals.node },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", strict: "error" },
  },
  { files: ["tests/console/**"], languageOptions: { sourceType: "module" } },
  {
    files: ["src/cli/console/web/**"],
    languageOptions: { sourceType: "module", globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property }))] },
  },
];
