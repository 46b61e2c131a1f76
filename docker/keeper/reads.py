"""Which files any process opens, and which folders it lists, as the kernel's inotify reports."""

from __future__ import annotations

import os
import struct
import threading
from contextlib import suppress

_ACCESS, _OPEN, _CREATE, _OVERFLOW, _IS_FOLDER = 0x1, 0x20, 0x100, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")


class Reads:
    def __init__(self, folders: list[str]) -> None:
        """Watch these folders and what lies directly in them."""
        import ctypes

        libc = ctypes.CDLL(None)
        self._queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders = {
            libc.inotify_add_watch(self._queue, os.fsencode(each), _ACCESS | _OPEN | _CREATE): each
            for each in folders
        }
        self._paths: set[str] = set()
        self._is_complete, self._is_heard = -1 not in self._folders, False
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()

    def finish(self) -> set[str] | None:
        """Return the paths, or None if the kernel may have missed some."""
        self._done.set()
        self._reader.join()
        self._drain()
        with suppress(OSError):
            os.close(self._queue)
        # A runtime with a kernel of its own, such as gVisor, reports nothing at all.
        return self._paths if self._is_complete and self._is_heard else None

    def _follow(self) -> None:
        while not self._done.wait(0.01):
            self._drain()

    def _drain(self) -> None:
        with suppress(OSError):
            while True:
                data, at = os.read(self._queue, 1 << 16), 0
                while at < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    self._is_heard = True
                    if mask & _OVERFLOW:
                        self._is_complete = False
                    elif mask & (_ACCESS if mask & _IS_FOLDER else _OPEN):
                        name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                        self._paths.add(f"{self._folders[watch]}/{name}".rstrip("/"))
