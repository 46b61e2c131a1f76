"""One attempt's services, on a network of their own."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import anyio

from mdtest.errors import SandboxError, ServiceError
from mdtest.sandbox.container import LOG_BYTES, READY_SECONDS
from mdtest.sandbox.docker.containers import NOBODY, Container, Containers
from mdtest.sandbox.docker.engine import RefusedError
from mdtest.sandbox.protocol import Context, Request
from mdtest.sandbox.shell import BASH
from mdtest.sandbox.tasks import Background
from mdtest.specs.settings import Service


class Services:
    def __init__(self, context: Context, containers: Containers, tasks: Background) -> None:
        self._context, self._containers, self._tasks = context, containers, tasks
        self._engine, self._api = containers.engine, containers.engine.api
        self._started: list[Container] = []
        self.logs: dict[str, bytes] = {}
        self.network = containers.name("services")

    async def start(
        self, request: Request, find_image: Callable[[str], Awaitable[str]], bash_image: str
    ) -> None:
        """Start them in the order written, each once the one before is ready."""
        images = {name: await find_image(each.image) for name, each in request.services.items()}
        await self._engine.change(
            "make a network for the services",
            self._api.create_network,
            self.network,
            internal=True,
            labels=self._containers.labels,
        )
        host = self._containers.limits() | {
            "NetworkMode": self.network,
            # Their entry points change users and owners, so they keep the engine's usual rights.
            "CapDrop": ["NET_RAW"],
            "AutoRemove": not self._context.keep,
        }
        if not self._context.keep:
            # A service does not watch its stdin. It dies with this process, which does.
            argv = (*BASH, "while read -r _; do :; done")
            watchdog = await self._containers.start(
                "watchdog", bash_image, argv, User=NOBODY, WorkingDir="/"
            )
            self._started.append(watchdog)
            host["PidMode"] = f"container:{watchdog.name}"
        for name, service in request.services.items():
            container = await self._start_one(name, service, images[name], host)
            await self._await_ready(name, service, container, min(request.lifetime, READY_SECONDS))

    def disconnect(self) -> None:
        for container in self._started:
            container.connection.close()

    async def close(self) -> None:
        self.disconnect()
        while self._started:
            await self._containers.end(self._started.pop())
        with suppress(SandboxError):
            await self._engine.change("remove a network", self._api.remove_network, self.network)

    async def _start_one(
        self, name: str, service: Service, image: str, host: dict[str, object]
    ) -> Container:
        try:
            container = await self._containers.start(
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
        return container

    async def _await_ready(
        self, name: str, service: Service, container: Container, seconds: float
    ) -> None:
        # Without a `ready` command, one that fails at once should still be named as the cause.
        waiting = anyio.move_on_after(seconds if service.ready else 0.3)
        ended, pause, self.logs[name] = anyio.Event(), 0.05, b""

        async def read_log() -> None:
            with suppress(EOFError):
                while True:
                    _, data = await container.connection.receive()
                    self.logs[name] = (self.logs[name] + data)[-LOG_BYTES:]
            ended.set()
            waiting.cancel()

        self._tasks.start(read_log)
        with waiting:
            while not (service.ready and await self._succeeds(container, service.ready_argv)):
                await anyio.sleep(pause)
                pause = min(pause * 2, 0.5)
            return
        if ended.is_set():
            # Its output also ends when the engine goes away.
            await self._engine.ask("reach the engine", self._api.ping)
            raise self._failed(name, "ended before it was ready")
        if service.ready:
            raise self._failed(name, f"was not ready after {seconds:g} s")

    async def _succeeds(self, container: Container, argv: tuple[str, ...]) -> bool:
        try:
            exec_id, connection = await self._engine.execute(container.name, argv)
            with closing(connection):
                await connection.read_to_end(1)
            state = await self._engine.ask("inspect a command", self._api.exec_inspect, exec_id)
        except RefusedError:
            return False
        return not state["Running"] and state["ExitCode"] == 0

    def _failed(self, name: str, what: str) -> ServiceError:
        return ServiceError(
            f'the service "{name}" {what}; check its image, command, env and ready', self.logs, name
        )
