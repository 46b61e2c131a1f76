"""The runner's end of the keeper (docker/keeper/), which tends workspaces from outside them."""

import itertools
import json
import threading
from concurrent.futures import Future
from typing import IO, Any

from mdtest.errors import SandboxError
from mdtest.sandbox import assets
from mdtest.sandbox.channel import Channel
from mdtest.sandbox.once import result_of

_MODULES = ("layers", "changes", "views", "serve")
_CHUNK = 4 * 1024**2
_LAST_WORDS_SECONDS = 2
# The keeper's source arrives on stdin, so any image with Python 3.8 or later can run it.
_BOOT = """
import json, sys, types
for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = module = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)
module.main()
"""
COMMAND = ("python3", "-I", "-S", "-X", "utf8", "-c", _BOOT)


class Keeper:
    """Calls may come from many threads at once. They raise SandboxError or StoppedError."""

    def __init__(self, channel: Channel, stop: threading.Event) -> None:
        """`channel` leads to a process started as COMMAND."""
        self._channel, self._stop = channel, stop
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._complaints = b""
        self.alive = True
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        sources = [(name, assets.text(f"keeper/{name}.py")) for name in _MODULES]
        self._send(json.dumps(sources).encode() + b"\n")

    def call(self, method: str, data: bytes | None = None, /, **arguments: object) -> Any:
        """Call a method of the keeper's Views."""
        future: Future[Any] = Future()
        with self._lock:
            if not self.alive:
                raise self._lost()
            number = next(self._numbers)
            self._waiting[number] = future
        request = {"id": number, "call": method, "arguments": arguments}
        if data is not None:
            request["size"] = len(data)
        self._send(json.dumps(request).encode() + b"\n" + (data or b""))
        return result_of(future, self._stop)

    def upload(self, archive: IO[bytes], into: str) -> None:
        """Unpack a tar archive into a folder below the keeper's /scratch."""
        name, offset = f"upload-{next(self._numbers)}.tar", 0
        while chunk := archive.read(_CHUNK):
            self.call("receive", chunk, name=name, offset=offset)
            offset += len(chunk)
        self.call("unpack", name=name, into=into)

    def close(self) -> None:
        self._channel.close()

    def _send(self, data: bytes) -> None:
        try:
            with self._sending:
                self._channel.send(data)
        except EOFError:
            self._listener.join(_LAST_WORDS_SECONDS)  # they say why it has gone
            self._channel.close()  # the listener then fails every waiting call

    def _listen(self) -> None:
        buffer, reply = bytearray(), None
        try:
            while True:
                if reply is None and (end := buffer.find(b"\n")) >= 0:
                    reply = json.loads(buffer[:end])
                    del buffer[: end + 1]
                if reply is not None and len(buffer) >= (size := reply.get("size", 0)):
                    self._deliver(reply, bytes(buffer[:size]))
                    del buffer[:size]
                    reply = None
                elif received := self._channel.receive():
                    if received[0] == "out":
                        buffer += received[1]
                    else:
                        self._complaints = (self._complaints + received[1])[-500:]
        except (EOFError, ValueError):
            pass
        finally:
            with self._lock:
                self.alive = False
                for future in self._waiting.values():
                    future.set_exception(self._lost())

    def _deliver(self, reply: dict[str, Any], data: bytes) -> None:
        with self._lock:
            future = self._waiting.pop(reply["id"])
        if "error" in reply:
            problem = f"the workspace could not be handled ({reply['error']})"
            future.set_exception(SandboxError(f"{problem}; check the engine's free disk space"))
        else:
            future.set_result(data if "size" in reply else reply["value"])

    def _lost(self) -> SandboxError:
        said = self._complaints.decode(errors="replace").strip()
        return SandboxError(
            "lost the connection to mdtest's helper container" + (f": {said}" if said else ""),
            transient=True,
        )
