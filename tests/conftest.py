"""Keeps the machine's credentials out of every test, and offers the real engine."""

import inspect
import os
import signal
import tempfile
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

pytest.register_assert_rewrite("support")

from support import engine as engines  # noqa: E402
from support.machine import GIT_IDENTITY, unavailable  # noqa: E402
from support.model import scripted_model  # noqa: E402
from support.project import Project  # noqa: E402

_KEPT_OUT = ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GITHUB_", "XDG_")

# Started in the background, a process ignores SIGINT, and so would all that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs `async def` tests in an event loop of their own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    fixtures = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    with start_blocking_portal() as portal:
        portal.call(partial(test, **fixtures))
    return True


@pytest.fixture(scope="session", autouse=True)
def _clean_session():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        for name in list(os.environ):
            if name.startswith(_KEPT_OUT) or name in ("NO_COLOR", "FORCE_COLOR"):
                patch.delenv(name)
        for name, value in {"HOME": home, **GIT_IDENTITY}.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def _outside_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)


@pytest.fixture(scope="session")
def engine():
    """A Docker SDK client of the engine that DOCKER_HOST names."""
    if "DOCKER_HOST" not in os.environ:
        unavailable('no engine: use ./scripts/test, or first eval "$(scripts/engine env)"')
    try:
        client = engines.connect()
        client.ping()
    except Exception as error:
        unavailable(f"no engine answers at {os.environ['DOCKER_HOST']}: {error}")
    yield client
    client.close()


@pytest.fixture(scope="session")
def default_image(engine):
    return engines.default_image()


@pytest.fixture(scope="session")
def python_image(engine):
    """An image with bash and python3, and no agent."""
    return engines.python_image(engine)


@pytest.fixture(scope="session")
def model_server(engine):
    with scripted_model(engine) as server:
        yield server


@pytest.fixture
def make_project(tmp_path, engine, default_image, model_server):
    """Makes projects in folders of the given names, each with a request log of its own."""
    projects = []

    def make(name="project"):
        root = tmp_path.resolve()
        projects.append(Project(root / name, root, engine, model_server.client()))
        return projects[-1]

    yield make
    for project in projects:
        project.close()


@pytest.fixture
def project(make_project):
    return make_project()
