"""One run's pods: making them when there is room, and removing them and those of dead runs."""

import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from kubernetes.utils.quantity import parse_quantity

from mdtest.errors import MdtestError, SandboxError, StoppedError
from mdtest.events import Notice
from mdtest.sandbox import owner
from mdtest.sandbox.kubernetes.api import Api, Object, RefusedError
from mdtest.sandbox.kubernetes.manifest import KEPT, KEPT_SECONDS, PROCESS, SESSION, WORKDIR
from mdtest.sandbox.once import in_background, result_of
from mdtest.sandbox.protocol import Context
from mdtest.text import one_line

T = TypeVar("T")

# Long enough for most autoscalers to add a node.
_SCHEDULING_SECONDS = 120
_CALL_SECONDS = 60
_CLOSING_SECONDS = 10


class Pods:
    def __init__(self, context: Context) -> None:
        self.context, self.api = context, Api(context.project.settings)
        self.session = os.urandom(6).hex()
        self._lock = threading.Lock()
        self._made: set[str] = set()
        self._placed: set[str] = set()
        self._chores: set[Future[Any]] = set()
        self._said: set[str] = set()
        self._freed_at = 0.0
        self._no_room_since: float | None = None
        self._later(lambda: sweep(self.api, spared=self.session))

    def ask(self, call: Callable[[], T]) -> T:
        """Make a blocking call, but give up on it when the run stops."""
        future, deadline = in_background(call), time.monotonic() + _CALL_SECONDS
        while not wait([future], timeout=0.1).done:
            if self.context.stop.is_set():
                raise StoppedError
            if time.monotonic() > deadline:
                raise SandboxError("the cluster does not answer; check its health", transient=True)
        return future.result()

    def pause(self, since: float) -> None:
        """Between two looks at something: the longer it has taken, the longer the pause."""
        if self.context.stop.wait(min(0.1 + (time.monotonic() - since) / 30, 1)):
            raise StoppedError

    def create(self, pod: Object, patience: float) -> None:
        """Waits while a quota is full, until none of the run's pods has ended for `patience`."""
        since = time.monotonic()
        while True:
            try:
                return result_of(self._chore(lambda: self._create(pod)), self.context.stop)
            except RefusedError as error:
                if not re.search(
                    "exceeded quota|status unknown for quota|on resourcequotas", error.said
                ):
                    raise
                said = one_line(error.said.partition("forbidden: ")[2] or error.said, 500)
            if _can_never_fit(said):
                raise SandboxError(
                    f"a sandbox needs more than the namespace's whole quota ({said}); "
                    "lower `memory` or `cpus`, or raise the quota"
                )
            if time.monotonic() - max(since, self._freed_at) > patience:
                raise SandboxError(
                    f"the namespace's quota stayed full for {patience:g} s ({said}); "
                    "remove pods from it, or raise the quota"
                )
            self.say_once("quota", f"waiting for room in the namespace's quota ({said})")
            self.pause(since - 10)

    def placed(self, name: str) -> None:
        with self._lock:
            self._placed.add(name)
            self._no_room_since = None

    def may_find_room(self, since: float, patience: float) -> bool:
        """Whether a pod that no node has taken `since` then should wait on."""
        now = time.monotonic()
        with self._lock:
            if self._placed:  # they will make room
                return now - max(since, self._freed_at) < patience
            # One wait for the whole run, not one for each of its specs.
            self._no_room_since = self._no_room_since or now
            waited = now - max(self._no_room_since, self._freed_at)
        return waited < min(patience, _SCHEDULING_SECONDS)

    def remove(self, name: str) -> None:
        self._later(lambda: self._delete(name))

    def leave(self, name: str) -> None:
        with self._lock:
            self._made.discard(name)
            self._placed.discard(name)

    def say_once(self, topic: str, message: str) -> None:
        with self._lock:
            is_new = topic not in self._said
            self._said.add(topic)
        if is_new:
            self.context.emit(Notice(level="info", message=message))

    def close(self) -> None:
        with self._lock:
            chores = list(self._chores)
        wait(chores, timeout=_CLOSING_SECONDS)
        try:
            for name in list(self._made):
                self._delete(name)
        except SandboxError as error:
            message = f"{error}; `mdtest clean` removes what this run left"
            self.context.emit(Notice(level="warning", message=message))
        self.api.close()

    def _create(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        with self._lock:
            self._made.add(name)  # first, since an answer may get lost
        try:
            self.api.create(pod)
        except RefusedError:
            self.leave(name)
            raise

    def _delete(self, name: str) -> None:
        self.api.delete(name)
        if name in self._placed:
            self._freed_at = time.monotonic()
        self.leave(name)

    def _later(self, chore: Callable[[], object]) -> None:
        def quietly() -> None:
            with suppress(MdtestError):  # closing tries again, and so does the next run
                chore()

        self._chore(quietly)

    def _chore(self, chore: Callable[[], T]) -> Future[T]:
        future = in_background(chore)
        with self._lock:
            self._chores = {each for each in self._chores if not each.done()} | {future}
        return future


def sweep(api: Api, *, kept_by: str | None = None, spared: str = "") -> int:
    """Remove what dead runs left, and what that workdir's runs kept. Returns how many pods."""
    pods = api.labelled(f"{SESSION},{SESSION}!={spared}")
    return sum(api.delete(p["metadata"]["name"]) for p in pods if _is_abandoned(p, kept_by))


def _is_abandoned(pod: Object, kept_by: str | None) -> bool:
    facts, phase = pod["metadata"], pod["status"].get("phase")
    notes = facts.get("annotations", {})
    lives = owner.lives(notes.get(PROCESS, ""))
    if KEPT in facts["labels"] and phase == "Running":
        return notes.get(WORKDIR, "") == kept_by and not lives
    if lives is not None:
        return not lives
    age = time.time() - datetime.fromisoformat(facts["creationTimestamp"]).timestamp()
    if phase in ("Succeeded", "Failed"):
        return age > _CALL_SECONDS  # a live run may be about to read its probe
    # The deadline ends a pod that has started, but not one that still waits for a node.
    return bool(age > 2 * pod["spec"].get("activeDeadlineSeconds", KEPT_SECONDS))


def _can_never_fit(said: str) -> bool:
    def amounts(part: str) -> dict[str, Any]:
        listed = re.search(rf"{part}: (\S+)", said)
        pairs = re.findall(r"([^,=]+)=([^,]+)", listed[1] if listed else "")
        return {name: parse_quantity(amount) for name, amount in pairs}

    limits = amounts("limited")
    return any(wanted > limits.get(name, wanted) for name, wanted in amounts("requested").items())
