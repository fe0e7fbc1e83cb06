import pytest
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
def chroma(tmp_path_factory):
    with chroma_server(tmp_path_factory.mktemp("chroma")) as running:
        yield running


@pytest.fixture
def anyio_backend():
    return "asyncio"
