"""Turning Ctrl-C and SIGTERM into an orderly stop."""

import os
import signal
import time
from collections.abc import Callable
from typing import Self

from mdtest.errors import ExitCode

# Wrappers such as `timeout` and `uv run` deliver one Ctrl-C twice, in the same instant.
_SAME_PRESS_SECONDS = 1


class Signals:
    """While it is entered, a signal calls what was given to `forward`, even if that comes later."""

    def __init__(self) -> None:
        self._stop: Callable[[ExitCode], None] | None = None
        self._first: tuple[ExitCode, float] | None = None

    def forward(self, stop: Callable[[ExitCode], None]) -> None:
        self._stop = stop
        if self._first:
            stop(self._first[0])

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        code = ExitCode.INTERRUPTED if number == signal.SIGINT else ExitCode.TERMINATED
        if self._first is None:
            self._first = code, time.monotonic()
            if self._stop:
                self._stop(code)
        elif number == signal.SIGINT and time.monotonic() > self._first[1] + _SAME_PRESS_SECONDS:
            os._exit(code)  # the containers end with this process
