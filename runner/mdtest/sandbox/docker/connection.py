"""A channel over a socket that the engine has hijacked for an attach or an exec."""

import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from mdtest.sandbox.protocol import Stream

_STALL_SECONDS = 120
_HEADER_BYTES = 8


class Connection:
    """Output comes in frames: the stream's number, three zeros, a 4-byte length, and the data."""

    def __init__(self, handle: Any, *, tty: bool = False) -> None:
        """`handle` is what the SDK returns: a socket, or a file object around one."""
        self._handle = handle
        self._socket = getattr(handle, "_sock", handle)
        self._socket.setblocking(False)
        self._closed = False
        self._buffer = b""
        self._stream: Stream = "out"
        # A terminal's output has no frames: it is read as a single one that never ends.
        self._left_in_frame = 2**63 if tty else 0

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with anyio.move_on_after(_STALL_SECONDS) as stall:
                sent = await self._retry(self._socket.send, rest[: 256 * 1024], anyio.wait_writable)
            if stall.cancelled_caught:
                raise EOFError
            rest = rest[sent:]

    async def receive(self) -> tuple[Stream, bytes]:
        while not (self._left_in_frame and self._buffer):
            if not self._left_in_frame and len(self._buffer) >= _HEADER_BYTES:
                self._stream = "out" if self._buffer[0] == 1 else "err"
                self._left_in_frame = int.from_bytes(self._buffer[4:_HEADER_BYTES])
                self._buffer = self._buffer[_HEADER_BYTES:]
            elif more := await self._retry(self._socket.recv, 64 * 1024, anyio.wait_readable):
                self._buffer += more
            else:
                raise EOFError
        data = self._buffer[: self._left_in_frame]
        self._buffer = self._buffer[len(data) :]
        self._left_in_frame -= len(data)
        return self._stream, data

    async def read_to_end(self, limit: int) -> bytes:
        """Wait for the process's end, and return the last `limit` bytes of both streams."""
        output = b""
        with suppress(EOFError):
            while True:
                output = (output + (await self.receive())[1])[-limit:]
        return output

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            anyio.notify_closing(self._socket)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            for part in (getattr(self._handle, "_response", self._handle), self._socket):
                with suppress(OSError, ValueError):
                    part.close()

    async def _retry(
        self, call: Callable[[Any], Any], argument: object, wait: Callable[[Any], Awaitable[None]]
    ) -> Any:
        """Make a non-blocking call, and `wait` for the socket until the call succeeds."""
        await anyio.lowlevel.checkpoint()
        with suppress(OSError, anyio.ClosedResourceError):
            while not self._closed:
                with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return call(argument)
                await wait(self._socket)
        raise EOFError
