/** A router says that the caller has left by closing its half, and holds the call's slot until this side closes too. */
"use strict";

/**
 * If that happens before `ended`, the handler sees its request, response and socket close as usual, while the
 * connection itself stays open until then.
 * @param {import("node:net").Socket} socket
 * @param {Promise<unknown>} ended
 */
function closeOnlyAfter(socket, ended) {
  const onEnd = () => {
    const destroy = socket._destroy;
    socket._destroy = (error, callback) => {
      process.nextTick(() => {
        socket.emit("close", false);
        // They must not hear of it a second time.
        socket.removeAllListeners("close");
        ended.then(() => destroy.call(socket, error, callback));
      });
    };
    socket.destroy();
  };
  // Ahead of the server's listener, which would close this half.
  socket.prependOnceListener("end", onEnd);
  ended.then(() => socket.off("end", onEnd));
}

module.exports = { closeOnlyAfter };
