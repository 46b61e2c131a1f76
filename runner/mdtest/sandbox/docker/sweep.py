"""Labels that say whose a container, volume or network is, and removing those of dead runs."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mdtest.errors import SandboxError
from mdtest.sandbox import owner
from mdtest.sandbox.docker.engine import Engine, translated

RUN = "mdtest.run"
SESSION = "mdtest.session"
ROLE = "mdtest.role"
KEPT = "mdtest.kept"
_WORKDIR = "mdtest.workdir"
_PROCESS = "mdtest.process"
_STARTED = "mdtest.started"
# A run on another machine has this long to start the keeper that shows it to be alive.
_STARTING_SECONDS = 600

Labels = dict[str, str]


def new_labels(run_id: str, workdir: Path, *, keep: bool) -> Labels:
    return {
        RUN: run_id,
        _WORKDIR: str(workdir),
        SESSION: os.urandom(6).hex(),
        _PROCESS: owner.this_process(),
        **({KEPT: "true"} if keep else {}),
    }


def dated(labels: Labels) -> Labels:
    """For one new thing. A run may build images for minutes before it starts its keeper."""
    return {**labels, _STARTED: str(int(time.time()))}


def sweep(engine: Engine, *, kept_by: Path | None = None, own: str | None = None) -> int:
    """Remove what dead runs and the session `own` left, and what that workdir's runs kept.

    Returns how many things were removed.
    """
    with translated("list containers"):
        keepers = engine.api.containers(all=True, filters={"label": f"{ROLE}=keeper"})
    running = {c["Labels"][SESSION] for c in keepers if c["State"] == "running"}
    starting = {c["Labels"][SESSION] for c in keepers if c["State"] == "created"}
    listed_at = time.time()

    def abandoned(labels: Labels) -> bool:
        if labels[SESSION] == own:
            return True
        if KEPT in labels and labels[_WORKDIR] != str(kept_by):
            return False
        if (lives := owner.lives(labels.get(_PROCESS, ""))) is not None:
            return not lives  # even if its keeper, which was just starting, has yet to end
        if labels[SESSION] in running:
            return False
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
