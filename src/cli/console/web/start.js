/** Loads the page's modules. A browser drops its requests when the machine's network changes, so it tries twice. */

try {
  await import("./main.js");
  sessionStorage.removeItem("reloaded");
} catch (error) {
  if (sessionStorage.getItem("reloaded")) throw error;
  sessionStorage.setItem("reloaded", "true");
  location.reload();
}

export {};
