"""Calls an AWS Lambda handler as API Gateway would, with a version 2.0 event and a context."""

import inspect
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from fissile_address import Address, visible_headers
from fissile_admission import timeout_millis
from fissile_exchange import Exchange
from fissile_lambda_event import build_event
from fissile_lambda_reply import Reply, parse_result
from fissile_loops import run_coroutine
from fissile_meter import memory_limit

Handler = Callable[[dict[str, Any], "Context"], Any]

VERSION = "$LATEST"
# Lambda's own largest values, for a call with no deadline and a pod with no limit.
MAX_TIMEOUT_MILLIS = 900_000
MAX_MEMORY_MB = 10_240
# The whole body is held in the event.
MAX_BODY_BYTES = 32 << 20
# On a queue trigger's call with a batch, whose body is the event. Routers pass it from no other.
BATCH = "HTTP_X_FISSION_MQTRIGGER_BATCH"


@dataclass(frozen=True)
class Identity:
    cognito_identity_id: None = None
    cognito_identity_pool_id: None = None


@dataclass
class Context:
    function_name: str
    invoked_function_arn: str
    memory_limit_in_mb: str
    aws_request_id: str
    log_group_name: str
    log_stream_name: str
    _deadline: float
    function_version: str = VERSION
    identity: Identity = field(default_factory=Identity)
    client_context: None = None
    tenant_id: None = None

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.monotonic()) * 1000))


def lambda_variables(name: str) -> dict[str, str]:
    """Those that only describe the function.

    Others would mislead libraries: LAMBDA_TASK_ROOT starts X-Ray, and AWS_REGION picks an endpoint.
    """
    return {
        "AWS_LAMBDA_FUNCTION_NAME": name,
        "AWS_LAMBDA_FUNCTION_VERSION": VERSION,
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": _memory_mb(),
    }


class LambdaCall:
    """A WSGI application for one call. It is made as the call arrives, when its time starts."""

    def __init__(self, handler: Handler, exchange: Exchange, address: Address) -> None:
        self._handler = handler
        self._exchange = exchange
        self._address = address
        self._arrival = time.time()
        millis = timeout_millis(exchange.request_headers)
        self._deadline = time.monotonic() + (MAX_TIMEOUT_MILLIS if millis is None else millis) / 1e3

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = environ["wsgi.input"].read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            text = f"a Lambda handler takes a body of at most {MAX_BODY_BYTES >> 20} MiB"
            reply = Reply(413, [("content-type", "text/plain")], text.encode())
        elif BATCH in environ:
            result = self._invoke(environ, body)
            # Lambda heeds no status here.
            if isinstance(result, dict):
                result = {name: value for name, value in result.items() if name != "statusCode"}
            reply = parse_result(result)
        else:
            reply = parse_result(self._invoke(environ, body))
        start_response(f"{reply.status} ", reply.framed_headers())
        return [reply.body]

    def _invoke(self, environ: WSGIEnvironment, body: bytes) -> object:
        name = environ.get("HTTP_X_FISSION_FUNCTION_NAME", "function")
        context = Context(
            function_name=name,
            invoked_function_arn=f"arn:aws:lambda:local:000000000000:function:{name}",
            memory_limit_in_mb=_memory_mb(),
            aws_request_id=environ.get("HTTP_X_FISSION_REQUEST_ID") or str(uuid.uuid4()),
            log_group_name=f"/aws/lambda/{name}",
            log_stream_name=os.uname().nodename,
            _deadline=self._deadline,
        )
        scope = {**self._exchange.scope}
        scope["headers"] = visible_headers(scope, self._address)
        if BATCH in environ:
            event = json.loads(body)
        else:
            event = build_event(scope, self._address, body, context.aws_request_id, self._arrival)
        result = self._handler(event, context)
        return run_coroutine(result) if inspect.iscoroutine(result) else result


def _memory_mb() -> str:
    limit = memory_limit()
    return str(limit >> 20 if limit else MAX_MEMORY_MB)
