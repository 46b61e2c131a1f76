"""Starting one sandbox: its workspace, its services and its container."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio

from mdtest.errors import SandboxError
from mdtest.sandbox import assets, shell
from mdtest.sandbox.docker import sweep
from mdtest.sandbox.docker.containers import Container, Containers, bind, is_about_mounts
from mdtest.sandbox.docker.engine import Engine, RefusedError
from mdtest.sandbox.docker.provisioning import Provisioner, explain_start
from mdtest.sandbox.docker.services import Services
from mdtest.sandbox.docker.workspaces import View, Workspaces
from mdtest.sandbox.protocol import HOME, Context, Request
from mdtest.sandbox.tasks import Background

_SOCKET = "/var/run/docker.sock"
# After this a sandbox starts regardless, so that a hung engine's delays do not add up.
_QUEUE_SECONDS = 30


@dataclass(frozen=True)
class Parts:
    """What one sandbox is made of."""

    container: Container
    view: View
    services: Services | None
    cleanup: AsyncExitStack
    """Closing it removes them all."""


class Launcher:
    def __init__(self, context: Context, engine: Engine, tasks: Background) -> None:
        self._context, self._tasks, self.engine = context, tasks, engine
        labels = sweep.new_labels(context.run_id, context.project.workdir, keep=context.keep)
        self.containers = Containers(engine, labels, context.project.settings)
        self.provisioner = Provisioner(context, self.containers, tasks)
        self.workspaces = Workspaces(context, self.containers, tasks, self.provisioner.keeper_image)
        self._cores = anyio.Semaphore(engine.info["NCPU"])

    async def start(self, request: Request) -> Parts:
        on_bridge = self._context.project.settings.network == "bridge"
        if request.tool and request.needs_tool and on_bridge and not await self.engine.has_bridge():
            # The engine would start it with no network, and the agent would retry for a minute.
            raise SandboxError(
                "this Docker engine has no default bridge, so the agent could not reach its "
                "model; name a network from `docker network ls` with --network"
            )
        image = await self.provisioner.image(request.image, request.tool)
        keeper_image = await self.provisioner.keeper_image(request.tool)
        while True:
            cleanup = AsyncExitStack()
            try:
                view = await self.workspaces.open(request.workspace)
                cleanup.push_async_callback(view.drop)
                services = None
                if request.services:
                    services = Services(self._context, self.containers, self._tasks)
                    cleanup.push_async_callback(services.close)
                    await services.make_network(request, self.provisioner.image)
                if container := await self._start_container(request, image, view, services):
                    cleanup.push_async_callback(self.containers.end, container)
                    if services:
                        # They mount its workspace, so they start after it and end before it.
                        cleanup.push_async_callback(services.stop)
                        await services.start(request, container, keeper_image)
                    return Parts(container, view, services, cleanup.pop_all())
            finally:
                with anyio.CancelScope(shield=True):
                    await cleanup.aclose()

    async def _start_container(
        self, request: Request, image: str, view: View, services: Services | None
    ) -> Container | None:
        """Return None if the overlay cannot be mounted, and a copy should be tried."""
        context = self._context
        uid, gid = self.workspaces.owner
        networks = [context.project.settings.network]
        if services:
            networks = [*(name for name in networks if name != "none"), services.network]
        mounts = [*view.mounts, *await self.provisioner.agent_mounts(request)]
        host = self.containers.limits() | {
            "Mounts": mounts,
            "NetworkMode": networks[0],
            "AutoRemove": not context.keep,
        }
        if request.engine_socket:
            source, group = _engine_socket(self.engine)
            mounts.append(bind(source, _SOCKET))
            host["GroupAdd"] = [str(group)]
        user = "mdtest" if uid else "root"
        argv = (*shell.BASH, assets.script("hold.sh"), "mdtest", "keep" if context.keep else "")
        try:
            async with self._free_core():
                return await self.containers.start(
                    "sandbox",
                    image,
                    argv,
                    hint=request.label if context.keep else "",
                    host=host,
                    networks=networks[1:],
                    User=f"{uid}:{gid}",
                    Hostname="" if networks[0] == "host" else "mdtest",
                    WorkingDir=str(context.project.workdir),
                    Env=[f"HOME={HOME}", f"USER={user}", f"LOGNAME={user}"],
                )
        except RefusedError as error:
            overlay_failed = view.method == "overlay" and is_about_mounts(error)
            why = "the engine could not mount an overlay (it needs Linux 5.11)"
            if overlay_failed and self.workspaces.give_up_overlays(why):
                return None
            raise explain_start(error, request.image) from None

    @asynccontextmanager
    async def _free_core(self) -> AsyncIterator[None]:
        """A start keeps a core busy. If all shared the cores, each would be ready only last."""
        with anyio.move_on_after(_QUEUE_SECONDS) as queue:
            await self._cores.acquire()
        try:
            yield
        finally:
            if not queue.cancelled_caught:
                self._cores.release()


def _engine_socket(engine: Engine) -> tuple[str, int]:
    """The socket's path on the engine's host, and the group that may use it."""
    if engine.is_desktop or not engine.address.startswith("unix:"):
        return _SOCKET, 0
    path = "/" + engine.address.removeprefix("unix:").lstrip("/")
    return path, os.stat(path).st_gid
