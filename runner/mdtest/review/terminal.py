"""The user's own terminal: as a sandbox's, and for asking a question."""

import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import anyio


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


class RawTerminal:
    def __init__(self, resizes: AsyncIterator[signal.Signals]) -> None:
        self._resizes = resizes

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = termios.tcgetwinsize(1)
        return rows or 24, columns or 80

    async def next_size(self, size: tuple[int, int]) -> tuple[int, int]:
        while self.size == size:
            await anext(self._resizes)
        return self.size

    async def receive(self) -> bytes:
        if not (typed := await _typed()):
            await anyio.sleep_forever()
        return typed

    async def send(self, data: bytes) -> None:
        # On a thread: a terminal that has been paused must not hold up the sandbox's helpers.
        await anyio.to_thread.run_sync(write_bytes, sys.stdout, data)


@contextmanager
def raw_terminal() -> Iterator[RawTerminal]:
    """Within the block, keys such as Ctrl-C are bytes to pass on."""
    before = termios.tcgetattr(0)
    with anyio.open_signal_receiver(signal.SIGWINCH) as resizes:
        tty.setraw(0, termios.TCSANOW)
        try:
            yield RawTerminal(resizes)
        finally:
            with suppress(termios.error):  # its window was closed
                termios.tcsetattr(0, termios.TCSANOW, before)


async def read_answer(prompt: str) -> str | None:
    """Return a line, or None for Ctrl-D. What was typed before the question is no answer."""
    termios.tcflush(0, termios.TCIFLUSH)
    write_bytes(sys.stdout, prompt.encode())
    typed = await _typed()
    return typed.decode(errors="replace").strip() if typed else None


def write_bytes(file: TextIO, data: bytes) -> bool:
    """Write past the file's buffer. Return False if its reader has gone."""
    rest = memoryview(data)
    with suppress(OSError):
        while rest:
            rest = rest[os.write(file.fileno(), rest) :]
    return not rest


async def _typed() -> bytes:
    await anyio.wait_readable(0)
    try:
        return os.read(0, 4096)
    except OSError:  # its window was closed, and SIGHUP follows
        return b""
