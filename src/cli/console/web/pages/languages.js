/** The languages that a new function can be written in. */

/** @type {Record<string, {title: string, starter: string}>} */
export const LANGUAGES = {
  python: {
    title: "Python",
    starter: `from flask import request


def main():
    name = request.args.get("name", "world")
    print("greeting", name)
    return {"greeting": f"Hello, {name}!"}
`,
  },
  node: {
    title: "Node.js",
    starter: `module.exports = async ({ request }) => {
  const name = request.query.name ?? "world";
  console.log("greeting", name);
  return { status: 200, body: { greeting: \`Hello, \${name}!\` } };
};
`,
  },
};

/**
 * @param {string} environment
 * @param {string} image
 * @returns {string} Empty for another language.
 */
export function starterFor(environment, image) {
  const language = Object.keys(LANGUAGES).find((it) => `${environment} ${image.split("/").at(-1)}`.includes(it));
  return language ? LANGUAGES[language].starter : "";
}

/**
 * A runtime's image is usually beside Fissile's own, as `fissile-python` is beside `fissile`.
 * @param {string} language
 * @param {string} own Empty if the user may not see it.
 */
export function likelyImage(language, own) {
  const [, repository, tag] = /^(.*fissile)(:[^/@]+)$/.exec(own) ?? [];
  return repository ? `${repository}-${language}${tag}` : "";
}
