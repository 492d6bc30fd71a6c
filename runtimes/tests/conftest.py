import pytest

from harness import COMMANDS, PROBES, Runtime
from indexes import Index


@pytest.fixture(params=COMMANDS)
def language(request):
    return request.param


@pytest.fixture
def env():
    return {}


@pytest.fixture
def generic(language, env, tmp_path):
    runtime = Runtime(language, tmp_path, env)
    try:
        runtime.wait_until_listening()
        yield runtime
    finally:
        runtime.stop()
        print(runtime.log)


@pytest.fixture
def probe(generic):
    """A runtime specialized with the probe function, which acts on the request's path."""
    assert generic.specialize(PROBES[generic.language].read_bytes()).status == 200
    return generic


@pytest.fixture
def index():
    with Index() as server:
        yield server
        server.shutdown()
