"""A Channel over the WebSocket of an exec or an attach."""

import json
import selectors
import socket
import ssl
import threading
import time
from contextlib import suppress

from websocket import ABNF, WebSocket, WebSocketException

from mdtest.sandbox.channel import POLL_SECONDS
from mdtest.sandbox.protocol import Stream

# The first byte of a message names its stream.
_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"
_FRAME = 32 * 1024
_STALL_SECONDS = 60
_PING_SECONDS = 15


class Socket:
    def __init__(self, connection: WebSocket) -> None:
        assert connection.sock is not None
        self._connection, self._raw = connection, connection.sock
        connection.settimeout(_STALL_SECONDS)
        # TLS state must not be touched by a sender and a receiver at once.
        self._turn = threading.Lock()
        self._selector = selectors.PollSelector()
        self._selector.register(self._raw, selectors.EVENT_READ)
        self._quiet_since, self._unanswered = time.monotonic(), 0
        self._closed = False

    def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _FRAME):
                with self._turn:
                    self._connection.send_binary(_STDIN + data[start : start + _FRAME])
        except (WebSocketException, OSError, ValueError):
            raise EOFError from None

    def receive(self) -> tuple[Stream, bytes] | None:
        try:
            message = self._next_message()
        except (WebSocketException, OSError, ValueError):
            raise EOFError from None
        stream, data = message[:1], message[1:]
        if data and stream in (_STDOUT, _STDERR):
            return ("out" if stream == _STDOUT else "err"), data
        if data and stream == _STATUS:
            status = json.loads(data)
            if status.get("reason") == "InternalError":  # the process never started
                return "err", str(status.get("message")).encode()
        return None

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            socket.socket.shutdown(self._raw, socket.SHUT_RDWR)  # wakes whoever has the turn
        with self._turn:
            self._raw.close()

    def _next_message(self) -> bytes:
        if self._closed:
            raise EOFError
        with self._turn:
            decrypted = isinstance(self._raw, ssl.SSLSocket) and self._raw.pending()
        if not decrypted and not self._selector.select(POLL_SECONDS):
            self._keep_alive()
            return b""
        with self._turn:
            kind, frame = self._connection.recv_data_frame(control_frame=True)
        self._quiet_since, self._unanswered = time.monotonic(), 0
        if kind == ABNF.OPCODE_CLOSE:
            raise EOFError
        return bytes(frame.data) if kind == ABNF.OPCODE_BINARY else b""

    def _keep_alive(self) -> None:
        """Load balancers cut idle connections, and a cut one may never say so."""
        if time.monotonic() - self._quiet_since > _PING_SECONDS:
            if self._unanswered * _PING_SECONDS > _STALL_SECONDS:
                raise EOFError
            self._quiet_since, self._unanswered = time.monotonic(), self._unanswered + 1
            with self._turn:
                self._connection.ping()
