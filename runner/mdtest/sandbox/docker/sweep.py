"""Labels that say whose a container, volume or network is, and removing those of dead runs."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from mdtest.errors import SandboxError
from mdtest.sandbox.docker.engine import Engine, translated

RUN = "mdtest.run"
SESSION = "mdtest.session"
ROLE = "mdtest.role"
KEPT = "mdtest.kept"
_PROCESS = "mdtest.process"
_STARTED = "mdtest.started"
# A run on another machine has this long to start the keeper that shows it to be alive.
_STARTING_SECONDS = 600

Labels = dict[str, str]


def new_labels(run_id: str, workdir: Path, *, keep: bool) -> Labels:
    return {
        RUN: run_id,
        "mdtest.workdir": str(workdir),
        SESSION: os.urandom(6).hex(),
        _PROCESS: f"{_machine()} {os.getpid()} {_birth(os.getpid())}",
        _STARTED: str(int(time.time())),
        **({KEPT: "true"} if keep else {}),
    }


def sweep(engine: Engine, *, kept_too: bool = False) -> int:
    """Remove what dead runs left, and spare live ones. Returns how many things were removed."""
    with translated("list containers"):
        keepers = engine.api.containers(all=True, filters={"label": f"{ROLE}=keeper"})
    running = {c["Labels"][SESSION] for c in keepers if c["State"] == "running"}
    starting = {c["Labels"][SESSION] for c in keepers if c["State"] == "created"}
    listed_at = time.time()

    def abandoned(labels: Labels) -> bool:
        if labels[SESSION] in running or (KEPT in labels and not kept_too):
            return False
        machine, _, process = labels.get(_PROCESS, "").partition(" ")
        if machine == _machine():
            pid, _, birth = process.partition(" ")
            return _birth(int(pid)) != birth
        age = listed_at - int(labels.get(_STARTED, 0))
        return age > (_STARTING_SECONDS if labels[SESSION] in starting else 10)

    return remove_all(engine, SESSION, abandoned)


def remove_all(engine: Engine, label: str, wanted: Callable[[Labels], bool]) -> int:
    """Containers first, since they hold on to the rest. One refusal does not stop the others."""
    api, only, removed = engine.api, {"label": label}, 0
    with translated("list what mdtest made"):
        things = [(engine.remove, c["Id"], c) for c in api.containers(all=True, filters=only)]
        things += [(api.remove_network, n["Id"], n) for n in api.networks(filters=only)]
        things += [(api.remove_volume, v["Name"], v) for v in api.volumes(only)["Volumes"] or ()]
    for remove, name, thing in things:
        if wanted(thing["Labels"]):
            with suppress(SandboxError), translated("remove it"):
                remove(name)
                removed += 1
    return removed


@cache
def _machine() -> str:
    """The same for exactly those processes that can see each other's ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname().replace(" ", "-")


def _birth(pid: int) -> str | None:
    """What tells a process from a later one with its id; None if there is none."""
    try:
        os.kill(pid, 0)
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except ProcessLookupError:
        return None
    except OSError:
        return "unknown"
    return None if fields[0] == "Z" else fields[19]
