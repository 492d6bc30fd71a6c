// A runtime that answers the end of every request's head with the time in Unix milliseconds, and
// counts them. A real one would take more of the two cores than the platform does.
let calls = 0;
let last = 0;

function answer(head) {
  if (head.startsWith("GET /count")) return JSON.stringify({ calls, last });
  calls += 1;
  last = performance.timeOrigin + performance.now();
  return String(last);
}

process.on("SIGTERM", () => process.exit());
require("node:net")
  .createServer({ noDelay: true }, (socket) => {
    socket.on("error", () => {});
    socket.on("data", (data) => {
      if (!data.includes("\r\n\r\n")) return;
      const body = answer(data.toString("latin1", 0, 16));
      socket.write(`HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
    });
  })
  .listen(8888);
