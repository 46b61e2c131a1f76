"""One attempt's services, on a network of their own."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from mdtest.errors import SandboxError, ServiceError, StoppedError
from mdtest.sandbox.docker.containers import NOBODY, Container, Containers
from mdtest.sandbox.docker.engine import RefusedError, translated
from mdtest.sandbox.protocol import Context
from mdtest.sandbox.shell import BASH
from mdtest.specs.settings import Service

READY_SECONDS = 60
LOG_BYTES = 256 * 1024


class Services:
    def __init__(self, context: Context, containers: Containers) -> None:
        self._context, self._containers = context, containers
        self._api = containers.engine.api
        self._started: list[Container] = []
        self._readers: dict[str, threading.Thread] = {}
        self.logs: dict[str, bytes] = {}
        self.network = containers.name("services")

    def start(
        self,
        services: Mapping[str, Service],
        images: Mapping[str, str],
        leash_image: str,
        patience: float,
    ) -> None:
        """Start them in the order written, each once the one before is ready."""
        with translated("make a network for the services"):
            self._api.create_network(self.network, internal=True, labels=self._containers.labels)
        host = self._containers.limits() | {
            "NetworkMode": self.network,
            # Their entry points change users and owners, so they keep the engine's usual rights.
            "CapDrop": ["NET_RAW"],
            "AutoRemove": not self._context.keep,
        }
        if not self._context.keep:
            # A service does not watch its stdin. It dies with this process, which does.
            argv = (*BASH, "while read -r _; do :; done")
            leash = self._containers.start("leash", leash_image, argv, User=NOBODY, WorkingDir="/")
            self._started.append(leash)
            host["PidMode"] = f"container:{leash.name}"
        for name, service in services.items():
            container = self._start_one(name, service, images[name], host)
            self._await(name, service, container, min(patience, READY_SECONDS))

    def hang_up(self) -> None:
        for container in self._started:
            container.connection.close()

    def close(self) -> None:
        self.hang_up()
        while self._started:
            self._containers.end(self._started.pop())
        with suppress(SandboxError), translated("remove a network"):
            self._api.remove_network(self.network)

    def _start_one(
        self, name: str, service: Service, image: str, host: dict[str, object]
    ) -> Container:
        try:
            container = self._containers.start(
                "service",
                image,
                None,
                hint=name,
                host=host,
                OpenStdin=False,
                AttachStdin=False,
                Cmd=service.command_argv,
                Env=[f"{key}={value}" for key, value in service.env.items()],
                NetworkingConfig={"EndpointsConfig": {self.network: {"Aliases": [name]}}},
            )
        except RefusedError as error:
            if error.transient:
                raise
            raise self._failed(name, f"could not be started ({error.said})") from None
        self._started.append(container)
        self.logs[name] = b""
        self._readers[name] = threading.Thread(target=self._read, args=(name, container))
        self._readers[name].daemon = True
        self._readers[name].start()
        return container

    def _read(self, name: str, container: Container) -> None:
        with suppress(EOFError):
            while True:
                if received := container.connection.receive():
                    self.logs[name] = (self.logs[name] + received[1])[-LOG_BYTES:]

    def _await(self, name: str, service: Service, container: Container, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.05
        # Without a `ready` command, one that fails at once should still be named as the cause.
        self._readers[name].join(0 if service.ready else 0.3)
        while self._readers[name].is_alive():
            if not service.ready or self._is_ready(container, service.ready_argv, deadline):
                return
            if time.monotonic() > deadline:
                raise self._failed(name, f"was not ready after {seconds:g} s")
            if self._context.stop.wait(pause):
                raise StoppedError
            pause = min(pause * 2, 0.5)
        with translated("reach the engine"):
            self._api.ping()  # its output also ends when the engine goes away
        raise self._failed(name, "ended before it was ready")

    def _is_ready(self, container: Container, argv: tuple[str, ...], until: float) -> bool:
        try:
            made, connection = self._containers.engine.execute(container.name, argv)
            with closing(connection), suppress(EOFError):
                while time.monotonic() < until and not self._context.stop.is_set():
                    connection.receive()
            with translated("inspect a command"):
                state = self._api.exec_inspect(made)
        except RefusedError:
            return False
        return not state["Running"] and state["ExitCode"] == 0

    def _failed(self, name: str, what: str) -> ServiceError:
        return ServiceError(
            f'the service "{name}" {what}; check its image, command, env and ready', self.logs, name
        )
