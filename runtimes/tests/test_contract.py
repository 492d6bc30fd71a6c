"""What both runtimes promise to the sidecar, the router and a function."""

import http.client
import json
import socket
from urllib.parse import unquote

import pytest

from harness import PROBES, TIMEOUT, wait_until

BINARY = bytes(range(256)) * 4096


def test_a_generic_runtime_is_healthy_but_serves_no_call(generic):
    assert generic.call("/healthz").status == 200
    assert generic.call("/").status == 500


def test_it_listens_on_ipv6_wherever_the_host_has_it(generic):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        host = "::1"
    except OSError:
        host = "127.0.0.1"
    connection = http.client.HTTPConnection(host, generic.port, TIMEOUT)
    connection.request("GET", "/healthz")
    assert connection.getresponse().status == 200


def test_v1_loads_the_fixed_path_once(generic):
    generic.place(PROBES[generic.language].read_bytes())
    assert generic.post("/specialize", b"", "text/plain").status == 200
    assert generic.post("/specialize", b"", "text/plain").status == 400
    again = json.dumps({"filepath": str(generic.code), "functionName": ""})
    assert generic.post("/v2/specialize", again, "application/json").status == 400
    assert generic.call("/").status == 201


def test_a_refused_specialize_leaves_the_runtime_generic(generic):
    forged = {"X-Forwarded-For": "127.0.0.1"}
    for path in ("/specialize", "/v2/specialize"):
        assert generic.call(path, "POST", headers=forged, source="127.0.0.6").status == 403
    for body in ("", "{", "[]", "null", '{"filepath": 1}'):
        assert generic.post("/v2/specialize", body, "application/json").status == 400
    assert generic.specialize(PROBES[generic.language].read_bytes()).status == 200


def test_variables_are_set_before_the_code_loads(generic):
    features = generic.call("/healthz").headers["X-Fissile-Features"]
    assert features == "env, call-token, layers, prime, load"
    source = {
        "python": "import os, time\n"
        "seen = f'{os.environ[\"A b\"]} {time.localtime(0).tm_hour}'\n"
        "def main(): return seen",
        "node": "const body = `${process.env['A b']} ${new Date(0).getHours()}`;"
        "module.exports = async () => ({status: 200, body});",
    }[generic.language]
    for bad in ([], None, "A=1", {"A": 1}):
        body = json.dumps({"filepath": "", "env": bad})
        assert generic.post("/v2/specialize", body, "application/json").status == 400
    assert generic.specialize(source, env={"A b": "é $x\n", "TZ": "JST-9"}).status == 200
    assert generic.call("/").text == "é $x\n 9"


def test_a_failed_load_uses_up_the_runtime(generic):
    assert generic.specialize("(").status == 500
    assert generic.post("/specialize", b"", "text/plain").status == 400
    assert generic.call("/").status == 500


def test_source_may_have_a_bom_and_crlf(generic):
    source = b"\xef\xbb\xbf" + PROBES[generic.language].read_bytes().replace(b"\n", b"\r\n")
    assert generic.specialize(source).status == 200
    assert generic.call("/").status == 201


def test_every_other_method_and_path_reaches_the_function(probe):
    for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"):
        for path in ("/", "/healthz", "/static/a", "/a//b/", "/%zz"):
            reply = probe.call(path, method)
            assert (reply.status, reply.headers["X-Method"]) == (201, method), path
    assert probe.call("/specialize").status == 201


def test_query_and_path_parameters_reach_the_function(probe):
    reply = probe.call("/describe?q=%C3%A9", headers={"X-Fission-Params-user_id": "7"})
    assert reply.json == {"query": {"q": "é"}, "param": "7"}


@pytest.mark.parametrize("text", ["café", "日本 🍵", "a/b", "50%25", "Ã©"])
def test_a_path_parameter_stays_text(probe, text):
    reply = probe.call("/describe", headers={"X-Fission-Params-user_id": text.encode()})
    assert reply.json["param"] == text


@pytest.mark.parametrize(
    ("path", "prefix", "full", "proto", "expected"),
    [
        (
            "/address?a=1",
            "/shop",
            "/shop/address?a=1",
            "http",
            "http://a.example:81/shop/address?a=1",
        ),
        ("/address", "", "/address", "https, http", "https://a.example:81/address"),
        ("/?address", "/u/7", "/u/7?address", "HTTPS", "https://a.example:81/u/7?address"),
        ("/address", "/a%2Fb", "/a%2Fb/address", "javascript", "http://a.example:81/a%2Fb/address"),
    ],
)
def test_a_function_knows_the_address_that_its_caller_used(
    probe, path, prefix, full, proto, expected
):
    headers = {"Host": "a.example:81", "X-Fission-Full-Url": full, "X-Forwarded-Proto": proto}
    seen = probe.call(path, headers=headers | ({"X-Fission-Prefix": prefix} if prefix else {})).json
    assert seen["url"] == expected
    assert (unquote(seen["prefix"]), seen["path"]) == (unquote(prefix), path.partition("?")[0])


def test_only_the_router_can_name_another_host(probe):
    headers = {"Host": "a.example", "X-Forwarded-Host": "forged.example"}
    assert probe.call("/address", headers=headers).json["url"] == "http://a.example/address"
    headers["X-Fission-Host"] = "b.example"
    assert probe.call("/address", headers=headers).json["url"] == "http://b.example/address"


def test_head_gets_the_head_of_get_even_if_its_body_is_endless(probe):
    whole, head = probe.call("/describe"), probe.call("/describe", "HEAD")
    assert (head.status, head.headers["Content-Length"]) == (200, str(len(whole.body)))
    for _ in range(2):
        assert probe.call("/endless", "HEAD", headers={"X-Fissile-Max-Calls": "1"}).status == 200
    assert probe.log == ""


def test_a_job_that_returns_nothing_succeeds(probe):
    reply = probe.call("/nothing", "POST")
    assert (reply.status, reply.body, probe.log) == (204, b"", "")


def test_bodies_and_headers_pass_unchanged(probe):
    for content_type, body in [
        ("application/json", b'{ "a" :1 }\r\n'),
        ("application/x-www-form-urlencoded", b"a=%41+b"),
        ("text/plain", b"\xff\xfe"),
        ("application/octet-stream", BINARY),
        ("image/png", BINARY),
        ("image/png", b""),
    ]:
        for framed in (body, iter([body[:3], body[3:]])):
            reply = probe.post("/", framed, content_type)
            assert (reply.status, reply.body) == (201, body), content_type
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]


def test_calls_share_a_connection(probe):
    connection = probe.connect()
    original = connection.sock
    for path in ("/", "/fail", "/release", "/events", "/"):
        connection.request("POST", path, BINARY)
        connection.getresponse().read()
        assert connection.sock is original, path


def test_a_small_reply_arrives_in_one_piece(probe):
    with probe.connect().sock as connection:
        for _ in range(50):
            connection.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody")
            assert connection.recv(4096).endswith(b"\r\n\r\nbody")


def test_hundreds_of_calls_block_at_once_beside_idle_connections(probe):
    idle = [probe.connect() for _ in range(300)]
    held = [probe.connect() for _ in range(200)]
    for connection in held:
        connection.request("GET", "/hold")
    wait_until(lambda: probe.log.count("holding") == len(held), "every handler is running")
    idle[0].request("GET", "/release")
    assert {connection.getresponse().read() for connection in held} == {b"released"}


def test_each_event_is_sent_as_it_is_produced(probe):
    response = probe.open("/events")
    assert response.read1() == b"data: first\n\n"
    probe.call("/release")
    assert response.read() == b"data: second\n\n"


def test_a_generator_stops_when_its_caller_leaves(probe):
    with probe.open("/endless") as response:
        assert response.readline() == b"more\n"
    probe.wait_for_log("generator closed")
    assert probe.call("/").status == 201
    assert "failed" not in probe.log


def test_an_exception_is_logged_and_not_sent(probe):
    reply = probe.call("/fail", headers={"X-Fission-Request-ID": "id-1"})
    assert (reply.status, reply.text) == (500, "Internal server error")
    assert "request id-1" in probe.log
    assert "private detail" in probe.log
    assert probe.call("/").status == 201


def test_a_stream_that_fails_is_seen_to_be_incomplete(probe):
    with pytest.raises(http.client.IncompleteRead):
        probe.call("/broken", headers={"X-Fission-Request-ID": "id-2"})
    probe.wait_for_log("request id-2")


def test_an_exit_ends_the_process_and_the_held_connection(probe):
    held = probe.connect()
    with pytest.raises(ConnectionError):
        probe.call("/die")
    assert probe.process.wait(TIMEOUT) == 3
    assert held.sock.recv(1) == b""


def test_sigterm_ends_a_generic_runtime(generic):
    with generic.connect().sock:
        generic.process.terminate()
        assert generic.process.wait(5) == 0


def test_sigterm_waits_for_calls_but_not_for_idle_connections(probe):
    held, upload = probe.connect(), probe.connect()
    upload.putrequest("POST", "/")
    upload.putheader("Content-Length", "4")
    upload.putheader("Expect", "100-continue")
    upload.endheaders()
    assert upload.sock.recv(100).startswith(b"HTTP/1.1 100")

    probe.process.terminate()
    wait_until(lambda: not probe.listening(), "it stops listening")
    upload.send(b"late")
    assert upload.getresponse().read() == b"late"
    assert probe.process.wait(5) == 0
    assert held.sock.recv(1) == b""
