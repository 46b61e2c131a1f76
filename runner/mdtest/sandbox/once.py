"""Slow work that many threads need and only one should do."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from mdtest.errors import SandboxError, StoppedError

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, so that a blocked call cannot keep the process from ending."""
    future: Future[T] = Future()

    def perform() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=perform, daemon=True).start()
    return future


def result_of(future: Future[T], stop: threading.Event) -> T:
    while not wait([future], timeout=0.1).done:
        if stop.is_set():
            raise StoppedError
    return future.result()


class Once:
    """Remembers results, and failures too unless trying again may help."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._lock = threading.Lock()
        self._futures: dict[Hashable, Future[Any]] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._lock:
            known = self._futures.get(key)
            error = known.exception() if known and known.done() else None
            if known is None or (isinstance(error, SandboxError) and error.transient):
                known = self._futures[key] = in_background(work)
        future: Future[T] = known
        return result_of(future, self._stop)

    def settle(self, seconds: float) -> None:
        """Wait for work that its callers gave up on."""
        with self._lock:
            futures = list(self._futures.values())
        wait(futures, timeout=seconds)
