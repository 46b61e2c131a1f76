"""A Channel over the WebSocket of an exec or an attach. It uses no thread."""

import json
import ssl
from contextlib import suppress
from typing import Any

import anyio
from websocket import ABNF, WebSocketException

from mdtest.sandbox.protocol import Stream

# The first byte of a message names its stream.
_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE = b"\0", b"\1", b"\2", b"\3", b"\4"
_FRAME = 32 * 1024
# Load balancers cut idle connections, and a cut one may never say so.
_PING_SECONDS, _PINGS = 15, 5
_BROKEN = (WebSocketException, OSError, ValueError, anyio.ClosedResourceError)


class WebSocketChannel:
    def __init__(self, connection: Any) -> None:
        """`connection` is a `websocket.WebSocket` after its handshake."""
        self._connection, self._socket = connection, connection.sock
        self._socket.setblocking(False)
        self._sending = anyio.Lock()
        self._unsent, self._stream = bytearray(), b""

    async def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _FRAME):
                await self._send_frame(ABNF.OPCODE_BINARY, _STDIN + data[start : start + _FRAME])
        except _BROKEN:
            raise EOFError from None

    async def resize(self, rows: int, columns: int) -> None:
        size = json.dumps({"Height": rows, "Width": columns}).encode()
        with suppress(*_BROKEN):  # `receive` reports the end
            await self._send_frame(ABNF.OPCODE_BINARY, _RESIZE + size)

    async def receive(self) -> tuple[Stream, bytes]:
        with suppress(*_BROKEN):
            while (frame := await self._receive_frame()).opcode != ABNF.OPCODE_CLOSE:
                data = frame.data
                if frame.opcode == ABNF.OPCODE_PING:
                    await self._send_frame(ABNF.OPCODE_PONG, data)
                if frame.opcode == ABNF.OPCODE_BINARY:
                    self._stream, data = data[:1], data[1:]
                elif frame.opcode != ABNF.OPCODE_CONT:  # a proxy may split a message
                    continue
                if data and self._stream in (_STDOUT, _STDERR):
                    return ("out" if self._stream == _STDOUT else "err"), data
                if data and self._stream == _STATUS:
                    status = json.loads(data)
                    if status.get("reason") == "InternalError":  # the process never started
                        return "err", str(status.get("message")).encode()
        raise EOFError

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            anyio.notify_closing(self._socket)
            self._socket.close()

    async def _send_frame(self, opcode: int, data: bytes) -> None:
        async with self._sending:
            # The rest of a frame whose sender was cancelled goes first.
            self._unsent += ABNF.create_frame(data, opcode).format()
            while self._unsent:
                try:
                    del self._unsent[: self._socket.send(self._unsent)]
                except (BlockingIOError, ssl.SSLWantWriteError):
                    with anyio.fail_after(_PING_SECONDS * _PINGS):
                        await anyio.wait_writable(self._socket)

    async def _receive_frame(self) -> Any:
        await anyio.lowlevel.checkpoint()
        for _ in range(_PINGS):
            with anyio.move_on_after(_PING_SECONDS):
                while True:
                    try:
                        return self._connection.recv_frame()  # it keeps half a frame for later
                    except (BlockingIOError, ssl.SSLWantReadError):
                        await anyio.wait_readable(self._socket)
            await self._send_frame(ABNF.OPCODE_PING, b"")
        raise TimeoutError
