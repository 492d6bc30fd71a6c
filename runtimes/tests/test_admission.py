"""Whose calls a runtime takes, how many at once, and what becomes of one whose caller leaves."""

import hashlib
import random
import re
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PROBES, TIMEOUT

TOKEN = {"X-Fissile-Call-Token": "s3cret"}
DIGEST = hashlib.sha256(b"s3cret").hexdigest()
ONE = {"X-Fissile-Max-Calls": "1"}
# Long enough for a runtime to do what it must not.
A_WHILE = 0.3


def release(probe):
    """Let the probe's handlers go on, without a call, which would have to wait its turn."""
    probe.process.send_signal(signal.SIGUSR2)


def is_silent(connection):
    return not select.select([connection], [], [], A_WHILE)[0]


def leave_in_mid_reply(probe, path, body=None):
    """Close the sending half once the first chunk has come, as a router does."""
    connection = probe.send(path, "POST", body, ONE).sock
    received = b""
    while not re.search(rb"\r\n\r\n.*\n\r\n", received, re.DOTALL):
        received += connection.recv(4096)
    connection.shutdown(socket.SHUT_WR)
    return connection


@pytest.fixture
def guarded(generic):
    code = PROBES[generic.language].read_bytes()
    assert generic.specialize(code, headers={"X-Fissile-Call-Token-Sha256": DIGEST}).status == 200
    return generic


def test_only_a_call_with_the_token_reaches_the_function(guarded):
    for wrong in ({}, *({"X-Fissile-Call-Token": text} for text in ("", "s3cre", "é", DIGEST))):
        assert guarded.call("/note?name=intruder", "POST", b"body", wrong).status == 403
    assert guarded.log == ""
    assert guarded.call("/", headers=TOKEN).status == 201


def test_the_runtime_itself_answers_a_health_check_with_no_token(guarded):
    assert guarded.call("/healthz").status == 200
    assert guarded.call("/healthz", "POST").status == 403
    assert guarded.call("/healthz", headers={"X-Fissile-Call-Token": "wrong"}).status == 403
    assert guarded.call("/healthz", headers=TOKEN).status == 201


def test_a_second_specialize_cannot_change_the_token(guarded):
    assert guarded.call("/specialize", "POST").status == 400
    assert guarded.call("/").status == 403


def test_v1_takes_a_token_too_and_refuses_malformed_terms(generic):
    generic.place(PROBES[generic.language].read_bytes())
    for name in ("X-Fissile-Call-Token-Sha256", "X-Fissile-Background-Seconds"):
        for value in ("", "-1", "x"):
            assert generic.call("/specialize", "POST", headers={name: value}).status == 400
    terms = {"X-Fissile-Call-Token-Sha256": DIGEST.upper()}
    assert generic.call("/specialize", "POST", headers=terms).status == 200
    assert [generic.call("/", headers=each).status for each in ({}, TOKEN)] == [403, 201]


def test_the_handler_sees_neither_the_token_nor_the_limit(guarded):
    seen = guarded.call("/headers", headers={**TOKEN, **ONE, "X-Other": "kept"}).text.lower()
    assert "kept" in seen
    assert not re.search("s3cret|call.token|max.calls", seen)


def test_calls_over_the_limit_wait_in_order_and_one_that_gave_up_never_runs(probe):
    running = probe.send("/hold", headers=ONE)
    probe.wait_for_log("holding")
    waiting = {}
    for name, size in [("a", 0), ("gone", 0), ("b", 300_000), ("gone-large", 3 << 20), ("c", 0)]:
        waiting[name] = probe.send(f"/note?name={name}", "POST", bytes(size), ONE)
        assert is_silent(waiting[name].sock)
    waiting.pop("gone").close()
    large = waiting.pop("gone-large").sock
    large.shutdown(socket.SHUT_WR)
    assert large.recv(1) == b""
    release(probe)
    assert {each.getresponse().status for each in [running, *waiting.values()]} == {200}
    assert probe.log == "holding\nnote a\nnote b\nnote c\n"


COUNTERS = {
    "python": """
import time
running, most = [], [0]
def main():
    running.append(1)
    most.append(len(running))
    time.sleep(0.005)
    running.pop()
    return str(max(most))
""",
    "node": """
let running = 0, most = 0;
module.exports = async () => {
  most = Math.max(most, ++running);
  await new Promise((resolve) => setTimeout(resolve, 5));
  running--;
  return String(most);
};
""",
}


@pytest.mark.parametrize("seed", [1, 2])
def test_callers_that_come_and_go_never_exceed_the_limit_or_lose_a_turn(generic, seed):
    generic.specialize(COUNTERS[generic.language])
    limit = {"X-Fissile-Max-Calls": "3"}

    def caller(stays):
        connection = generic.send("/", headers=limit)
        if stays:
            assert connection.getresponse().status == 200
        connection.close()

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(caller, random.Random(seed).choices([True, False], k=200)))
    assert generic.call("/", headers=limit).text == "3"
    # This one can run only if every other has given its turn back.
    assert generic.call("/", headers=ONE).status == 200


def test_a_handler_keeps_its_connection_and_its_turn_until_it_has_ended(probe):
    left = leave_in_mid_reply(probe, "/lingering")
    following = probe.send("/note?name=next", headers=ONE)
    assert is_silent(left)
    assert probe.log == ""
    release(probe)
    assert following.getresponse().status == 200
    assert left.recv(1) == b""
    assert probe.log == "generator closed\nnote next\n"


@pytest.mark.parametrize("unread", [0, 1 << 20])
def test_a_generator_that_never_waits_stops_though_its_chunks_are_still_read(probe, unread):
    left = leave_in_mid_reply(probe, "/endless", bytes(unread))
    for _ in range(1_000_000):
        if not left.recv(1 << 20):
            break
    assert probe.log == "generator closed\n"


def test_sigterm_waits_for_a_live_call_but_not_for_an_abandoned_handler(probe):
    abandoned = [leave_in_mid_reply(probe, "/lingering"), probe.send("/hold")]
    probe.wait_for_log("holding")
    abandoned[1].close()
    live = probe.connect().sock
    live.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n")
    assert live.recv(100).startswith(b"HTTP/1.1 100")

    probe.process.terminate()
    assert is_silent(live)
    live.sendall(b"late")
    assert live.recv(4096).endswith(b"late")
    assert probe.process.wait(TIMEOUT) == 0
    assert probe.log == "holding\n"
