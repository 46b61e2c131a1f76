"""One attempt's container on Docker."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress

from mdtest.errors import MdtestError, SandboxError
from mdtest.events import Notice
from mdtest.sandbox import shell
from mdtest.sandbox.channel import Channel
from mdtest.sandbox.container import ContainerSandbox
from mdtest.sandbox.docker.containers import Container, Containers
from mdtest.sandbox.docker.links import Links
from mdtest.sandbox.docker.services import Services
from mdtest.sandbox.docker.workspaces import View, Workspaces
from mdtest.sandbox.protocol import Command, Context, Exit, File, OnOutput


@dataclasses.dataclass(frozen=True)
class Parts:
    """A started container that no attempt has used yet."""

    container: Container
    view: View
    services: Services | None

    def remove(self, containers: Containers) -> None:
        containers.end(self.container)
        if self.services:
            self.services.close()
        with suppress(MdtestError):  # what stays goes with the keeper's volume
            self.view.keeper.call("drop", view=self.view.name)


class DockerSandbox(ContainerSandbox):
    def __init__(
        self,
        context: Context,
        label: str,
        parts: Parts,
        containers: Containers,
        workspaces: Workspaces,
        later: Callable[[Callable[[], None]], None],
    ) -> None:
        inside = shell.Shell(self._connect, self._lost, str(context.project.workdir), context.stop)
        view = parts.view
        super().__init__(context, inside, view.keeper, view.name, layered=view.method == "overlay")
        self._label, self._parts, self._containers = label, parts, containers
        self._workspaces, self._later = workspaces, later
        self._links = Links(context.project.workdir) if view.method == "real" else None
        self._closed = False

    def run(self, command: Command, on_output: OnOutput) -> Exit:
        if self._links:
            targets = [self._links.place(name) for name in command.clears]
            command = dataclasses.replace(command, clears=targets)
        return super().run(command, on_output)

    def written(self, name: str, limit: int) -> File:
        if self._links is None:
            return super().written(name, limit)
        if self._links.intact(name):
            return self._read("home", name, limit)
        there = super().written(name, 0)
        return there if there.kind in ("missing", "not-a-file") else File("replaced")

    def service_logs(self) -> dict[str, bytes]:
        return dict(self._parts.services.logs) if self._parts.services else {}

    def keep_as_base(self) -> None:
        self._closed = True
        self._containers.end(self._parts.container)
        self._workspaces.keep(self._parts.view)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._parts.container.connection.close()
        if self._context.keep:
            self._say_how_to_enter()
        elif self._links:
            # Nothing may touch the real folder once the next spec has it.
            self._parts.remove(self._containers)
        else:
            self._later(lambda: self._parts.remove(self._containers))
        if self._links:
            self._links.remove()

    def _connect(self) -> Channel:
        try:
            return self._containers.engine.execute(self._parts.container.name, shell.COMMAND)[1]
        except SandboxError:
            self._containers.engine.in_doubt = True
            raise

    def raise_if_lost(self, code: int | None) -> None:
        # An engine that shuts down may end the services seconds before the sandbox.
        if self._parts.services and not self._containers.engine.answers():
            raise self._lost()

    def _lost(self) -> SandboxError:
        self._containers.engine.in_doubt = True
        return SandboxError(
            "the sandbox's container ended or the engine went away; check that Docker is "
            "running, and that `memory` and `pids` are high enough",
            transient=True,
        )

    def _say_how_to_enter(self) -> None:
        name, services = self._parts.container.name, self._parts.services
        if services:
            services.hang_up()
        message = (
            f"kept the container of {self._label}; enter it with `docker exec -it {name} bash`, "
            f"and remove it with `docker rm -fv {name}`, or all that was kept with `mdtest clean`"
        )
        self._context.emit(Notice(level="info", message=message))
