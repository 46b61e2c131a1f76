"""The Docker back end: it opens sandboxes, keeps one ready, and leaves nothing behind."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from mdtest.errors import MdtestError, SandboxError, StoppedError
from mdtest.events import Notice
from mdtest.sandbox import assets, shell
from mdtest.sandbox.docker import sweep
from mdtest.sandbox.docker.containers import Container, Containers, bind, is_about_mounts
from mdtest.sandbox.docker.engine import Engine, RefusedError
from mdtest.sandbox.docker.sandbox import DockerSandbox, Parts
from mdtest.sandbox.docker.services import Services
from mdtest.sandbox.docker.supply import Supply, explain_start
from mdtest.sandbox.docker.workspaces import View, Workspaces
from mdtest.sandbox.once import Once, in_background, result_of
from mdtest.sandbox.protocol import HOME, Context, Request, Sandbox
from mdtest.specs.settings import Settings

_SOCKET = "/var/run/docker.sock"
_CLOSING_SECONDS = 120
_RESTART_SECONDS = 60
# After this a sandbox starts out of turn, so that a hung engine's delays do not add up.
_TURN_SECONDS = 30


@dataclass(frozen=True)
class _Connected:
    containers: Containers
    supply: Supply
    workspaces: Workspaces
    turns: threading.Semaphore


class DockerBackend:
    def __init__(self, *, overlay: bool = True) -> None:
        self._overlay = overlay
        self._lock = threading.Lock()
        self._connected: _Connected | None = None
        self._chores: set[Future[Any]] = set()
        self._spare: tuple[Request, Future[Parts]] | None = None
        self._gone = False

    def attach(self, context: Context) -> None:
        self._context = context
        self._once = Once(context.stop)

    def refusal(self, request: Request, settings: Settings) -> str | None:
        if request.services and settings.network == "host":
            return 'services cannot join network = "host"; use a bridge network'
        return None

    def image_id(self, request: Request) -> str:
        supply = self._connect().supply
        services = (supply.image(service.image) for service in request.services.values())
        return " ".join([supply.image(request.image, request.tool), *services])

    def describe(self) -> str:
        engine = self._connect().containers.engine
        return f"Docker {engine.info.get('ServerVersion')} at {engine.address}"

    def method(self) -> str:
        why = self._connect().workspaces.no_overlay
        return f"a copy for each attempt, because {why}" if why else "a copy-on-write overlay"

    def open(self, request: Request) -> Sandbox:
        connected = self._connect()
        if connected.containers.engine.in_doubt:
            self._await_engine()
        try:
            parts = self._take_spare(request) or self._assemble(request)
        except SandboxError as error:
            if not (error.transient and self._await_engine()):
                raise
            parts = self._assemble(request)
        self._prepare_spare(request)
        return DockerSandbox(
            self._context,
            request.label,
            parts,
            connected.containers,
            connected.workspaces,
            self._later,
        )

    def close(self) -> None:
        self._once.settle(2)
        if self._connected is None:
            return
        containers = self._connected.containers
        self._discard_spare()
        with self._lock:
            chores = list(self._chores)
        wait(chores, timeout=_CLOSING_SECONDS)
        self._connected.workspaces.close()
        own = None if self._context.keep else containers.labels[sweep.SESSION]
        try:
            # Others' too: a run killed just before this one was still ending at the first sweep.
            sweep.sweep(containers.engine, own=own)
        except SandboxError as error:
            message = f"{error}; `mdtest clean` removes what this run left"
            self._context.emit(Notice(level="warning", message=message))
        containers.engine.close()

    def _connect(self) -> _Connected:
        return self._connected or self._once.get(("engine",), self._first_connection)

    def _first_connection(self) -> _Connected:
        context, engine = self._context, Engine()
        labels = sweep.new_labels(context.run_id, context.project.workdir, keep=context.keep)
        containers = Containers(engine, labels, context.project.settings)
        supply = Supply(context, containers, self._once)
        workspaces = Workspaces(context, containers, supply.keeper_image)
        if not self._overlay:
            workspaces.give_up_overlays("overlays are switched off")
        self._later(lambda: sweep.sweep(engine))
        turns = threading.Semaphore(engine.info["NCPU"])
        self._connected = _Connected(containers, supply, workspaces, turns)
        return self._connected

    def _await_engine(self) -> bool:
        """Wait for a restarting engine, so that no retry is spent on it. Whether it was away."""
        engine, was_away = self._connect().containers.engine, False
        deadline = time.monotonic() + _RESTART_SECONDS
        while not engine.answers():
            was_away = True
            if self._gone or time.monotonic() > deadline:
                self._gone = True
                raise SandboxError(
                    "the Docker engine went away and has not come back; start it again"
                )
            if self._context.stop.wait(0.25):
                raise StoppedError
        self._gone = False
        return was_away

    def _assemble(self, request: Request) -> Parts:
        connected = self._connect()
        containers, supply = connected.containers, connected.supply
        on_bridge = self._context.project.settings.network == "bridge"
        if request.tool and request.needs_tool and on_bridge and not containers.engine.has_bridge:
            # The engine would start it with no network, and the agent would retry for a minute.
            raise SandboxError(
                "this Docker engine has no default bridge, so the agent could not reach its "
                "model; name a network from `docker network ls` with --network"
            )
        image = supply.image(request.image, request.tool)
        keeper_image = supply.keeper_image(request.tool)
        services = Services(self._context, containers) if request.services else None
        try:
            if services:
                images = {name: supply.image(s.image) for name, s in request.services.items()}
                # Only the keeper tells another machine's sweep that these are in use.
                connected.workspaces.start_keeper()
                services.start(request.services, images, keeper_image, request.lifetime)
            while True:
                view = connected.workspaces.open(request.workspace)
                try:
                    return Parts(self._start(request, image, view, services), view, services)
                except RefusedError as error:
                    view.keeper.call("drop", view=view.name)
                    overlay_failed = view.method == "overlay" and is_about_mounts(error)
                    why = "the engine could not mount an overlay (it needs Linux 5.11)"
                    if not (overlay_failed and connected.workspaces.give_up_overlays(why)):
                        raise explain_start(error, request.image) from None
        except BaseException:
            if services:
                services.close()
            raise

    def _start(
        self, request: Request, image: str, view: View, services: Services | None
    ) -> Container:
        context, connected = self._context, self._connect()
        uid, gid = connected.workspaces.owner
        networks = [context.project.settings.network]
        if services:
            networks = [*(name for name in networks if name != "none"), services.network]
        mounts = [*view.mounts, *connected.supply.agent_mounts(request)]
        host = connected.containers.limits() | {
            "Mounts": mounts,
            "NetworkMode": networks[0],
            "AutoRemove": not context.keep,
        }
        if request.engine_socket:
            source, group = _engine_socket(connected.containers.engine)
            mounts.append(bind(source, _SOCKET))
            host["GroupAdd"] = [str(group)]
        user = "mdtest" if uid else "root"
        with self._turn():
            return connected.containers.start(
                "sandbox",
                image,
                (*shell.BASH, assets.script("hold.sh"), "mdtest", "keep" if context.keep else ""),
                hint=request.label if context.keep else "",
                host=host,
                networks=networks[1:],
                User=f"{uid}:{gid}",
                Hostname="" if networks[0] == "host" else "mdtest",
                WorkingDir=str(context.project.workdir),
                Env=[f"HOME={HOME}", f"USER={user}", f"LOGNAME={user}"],
            )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A start keeps a core busy. If all shared the cores, each would be ready only last."""
        turns = self._connect().turns
        has_turn = turns.acquire(timeout=_TURN_SECONDS)
        try:
            if self._context.stop.is_set():
                raise StoppedError
            yield
        finally:
            if has_turn:
                turns.release()

    def _prepare_spare(self, request: Request) -> None:
        """Start the next sandbox while this one works. It is as fresh as one made on demand."""
        plain = request.workspace == "private" and not request.services
        if plain and request.more_follow and not self._context.keep:
            with self._lock:
                if self._spare is None:
                    self._spare = _kind(request), in_background(lambda: self._assemble(request))

    def _take_spare(self, request: Request) -> Parts | None:
        with self._lock:
            spare = self._spare
            if spare is None or spare[0] != _kind(request):
                return None
            self._spare = None
        try:
            parts = result_of(spare[1], self._context.stop)
        except StoppedError:
            self._discard(spare[1])
            raise
        except SandboxError:
            return None
        if parts.view.keeper.alive:
            return parts
        self._discard(spare[1])
        return None

    def _discard_spare(self) -> None:
        with self._lock:
            spare, self._spare = self._spare, None
        if spare:
            self._discard(spare[1])

    def _discard(self, spare: Future[Parts]) -> None:
        self._later(lambda: spare.result().remove(self._connect().containers))

    def _later(self, chore: Callable[[], object]) -> None:
        def quietly() -> None:
            with suppress(MdtestError):  # the last sweep tries again
                chore()

        future = in_background(quietly)
        with self._lock:
            self._chores = {each for each in self._chores if not each.done()} | {future}


def _kind(request: Request) -> Request:
    """The request less what makes no difference to the container."""
    needs_tool = request.needs_tool and request.image is not None
    return replace(request, label="", lifetime=0, more_follow=False, needs_tool=needs_tool)


def _engine_socket(engine: Engine) -> tuple[str, int]:
    """The socket's path on the engine's host, and the group that may use it."""
    if engine.is_desktop or not engine.address.startswith("unix:"):
        return _SOCKET, 0
    path = "/" + engine.address.removeprefix("unix:").lstrip("/")
    return path, os.stat(path).st_gid
