"""The connection to the engine, with the SDK's errors and raw sockets tamed in one place."""

import os
import selectors
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
import requests
import urllib3
from docker.context.api import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException
from docker.utils import version_gte

from mdtest.errors import SandboxError
from mdtest.sandbox.channel import POLL_SECONDS
from mdtest.sandbox.protocol import Stream
from mdtest.text import one_line

_CALL_SECONDS = 120
_CONNECTION_ERRORS = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    DockerException,
    OSError,
)


class RefusedError(SandboxError):
    """The engine answered, and said no."""

    def __init__(self, doing: str, status: int, said: str) -> None:
        transient = status >= 500 or status == 409 or "no such container" in said.lower()
        super().__init__(f"Docker could not {doing}: {said}", transient=transient)
        self.status, self.said = status, said


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        said = one_line(str(error.explanation or error), 600)
        raise RefusedError(doing, error.status_code or 500, said) from None
    except _CONNECTION_ERRORS as error:
        raise SandboxError(
            f"lost the Docker engine while trying to {doing} ({_root_cause(error)}); "
            "check that it is running",
            transient=True,
        ) from None


class Engine:
    def __init__(self) -> None:
        """Connects as the `docker` command would. Raises SandboxError."""
        self.address = os.environ.get("DOCKER_HOST") or _context_address()
        try:
            client = docker.from_env(max_pool_size=256, timeout=10)
        except (*_CONNECTION_ERRORS, ValueError) as error:
            cause = _root_cause(error)
            remedy = (
                "add yourself to the docker group, or use rootless Docker"
                if "permission denied" in cause.lower()
                else "start Docker (https://docs.docker.com/get-docker/), or set DOCKER_HOST"
            )
            raise SandboxError(f"no Docker engine at {self.address} ({cause}); {remedy}") from None
        self.in_doubt = False
        """Whether a sandbox has been lost since the engine last answered."""
        self.api: Any = client.api
        self.api.timeout = _CALL_SECONDS
        if self.address.startswith("unix:"):
            # Looking up proxies for a local socket takes longer than most calls.
            self.api.trust_env = False

    @cached_property
    def info(self) -> dict[str, Any]:
        with translated("describe itself"):
            return dict(self.api.info())

    @property
    def is_desktop(self) -> bool:
        return "Docker Desktop" in self.info.get("OperatingSystem", "")

    def answers(self) -> bool:
        """On a new connection: an engine that is shutting down still serves its old ones."""
        try:
            with closing(docker.from_env(version=self.api.api_version, timeout=10)) as client:
                client.ping()
        except _CONNECTION_ERRORS:
            self.in_doubt = True
        else:
            self.in_doubt = False
        return not self.in_doubt

    @cached_property
    def has_bridge(self) -> bool:
        with translated("list networks"):
            return any(each["Name"] == "bridge" for each in self.api.networks(names=["bridge"]))

    @property
    def has_subpaths(self) -> bool:
        """Whether it can mount one folder of a volume, as Docker 26 and later can."""
        return version_gte(self.api.api_version, "1.45")

    def attach(self, container: str) -> "Connection":
        """Attach before starting, so that no output is lost."""
        with translated("attach to a container"):
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            return Connection(self.api.attach_socket(container, params=streams))

    def execute(self, container: str, argv: Sequence[str]) -> tuple[str, "Connection"]:
        with translated("run a command in the container"):
            made = self.api.exec_create(container, list(argv), stdin=True)["Id"]
            return made, Connection(self.api.exec_start(made, socket=True))

    def remove(self, container: str) -> None:
        """Return once the container and its unnamed volumes are gone."""
        deadline = time.monotonic() + _CALL_SECONDS
        while True:
            try:
                with translated("remove a container"):
                    self.api.remove_container(container, force=True, v=True)
                return
            except RefusedError as error:
                if error.status == 404:
                    return
                # 409: the engine is removing it by itself.
                if error.status != 409 or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def close(self) -> None:
        self.api.close()


class Connection:
    """A channel over one of the engine's hijacked sockets, which have no timeouts of their own."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._socket = getattr(handle, "_sock", handle)
        self._socket.setblocking(False)
        # A TLS socket must not be read and written at the same moment.
        self._lock = threading.Lock()
        self._closed = False
        self._buffer = b""
        self._stream: Stream = "out"
        self._left_in_frame = 0

    def send(self, data: bytes) -> None:
        rest, deadline = memoryview(data), time.monotonic() + _CALL_SECONDS
        while rest:
            sent = self._attempt(self._socket.send, rest[: 256 * 1024])
            if sent:
                rest, deadline = rest[sent:], time.monotonic() + _CALL_SECONDS
            elif time.monotonic() > deadline:
                raise EOFError
            else:
                self._wait(selectors.EVENT_WRITE)

    def receive(self) -> tuple[Stream, bytes] | None:
        while not (self._left_in_frame and self._buffer):
            if not self._left_in_frame and len(self._buffer) >= 8:
                header, self._buffer = self._buffer[:8], self._buffer[8:]
                self._stream = "out" if header[0] == 1 else "err"
                self._left_in_frame = int.from_bytes(header[4:])
            elif (data := self._attempt(self._socket.recv, 64 * 1024)) is not None:
                if not data:
                    raise EOFError
                self._buffer += data
            elif not self._wait(selectors.EVENT_READ):
                return None
        data, self._buffer = (
            self._buffer[: self._left_in_frame],
            self._buffer[self._left_in_frame :],
        )
        self._left_in_frame -= len(data)
        return self._stream, data

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                with suppress(OSError):
                    self._socket.shutdown(2)
                for part in (getattr(self._handle, "_response", self._handle), self._socket):
                    with suppress(OSError, ValueError):
                        part.close()

    def _attempt(self, call: Any, argument: object) -> Any:
        with self._lock:
            if self._closed:
                raise EOFError
            try:
                return call(argument)
            except (BlockingIOError, TimeoutError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return None
            except OSError:
                raise EOFError from None

    def _wait(self, event: int) -> bool:
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, event)
                return bool(selector.select(POLL_SECONDS))
        except (ValueError, OSError):
            raise EOFError from None


def _context_address() -> str:
    # The SDK would fall back to the default socket in silence, which may be another engine.
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    try:
        context = ContextAPI.get_context(name)
    except Exception:  # it raises a bare Exception for a damaged context
        context = None
    if context is None:
        raise SandboxError(
            f'the Docker context "{name}" does not exist; pick one from `docker context ls`'
        )
    return str(context.Host).replace("http+unix:", "unix:")


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)
