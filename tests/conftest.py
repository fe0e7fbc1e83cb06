import contextlib
import functools

import pytest
from gates import SETUPS, Listener, one_envoy
from programs import own_envoy, serve, up
from stores import chroma_server
from upstream import Upstream


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="session")
def backend():
    with serve() as running:
        yield running


@pytest.fixture(scope="session")
def held(upstream):
    """`toolgate up`, which holds headers."""
    with up(upstream.url) as running:
        yield running


@pytest.fixture(scope="session")
def portable(upstream, backend, tmp_path_factory):
    """envoy/envoy.yaml, which lets headers go."""
    with own_envoy(tmp_path_factory.mktemp("envoy"), upstream.port, backend.port) as running:
        yield running


@pytest.fixture(params=["held", "portable"])
def gate(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def gates(upstream, backend, tmp_path_factory):
    """From a version of Envoy to its gate for each setup. Each version starts on first use."""
    listeners = {setup: Listener(setup, upstream.port) for setup in SETUPS}

    @functools.cache
    def start(version):
        folder = tmp_path_factory.mktemp("envoy")
        return stack.enter_context(one_envoy(folder, backend.port, listeners, version))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def chroma(tmp_path_factory):
    with chroma_server(tmp_path_factory.mktemp("chroma")) as running:
        yield running


@pytest.fixture
def anyio_backend():
    return "asyncio"
