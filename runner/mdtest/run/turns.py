"""Taking turns at the workdir: a soft attempt has it alone, across threads and processes."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mdtest.errors import SandboxError, StoppedError


@contextmanager
def turn(
    workdir: Path, *, alone: bool, stop: threading.Event, on_wait: Callable[[], None]
) -> Iterator[None]:
    # Locking the folder itself needs no file, and the lock goes with a killed process.
    folder = os.open(workdir, os.O_RDONLY)
    try:
        waits = 0
        while not _locked(folder, workdir, alone):
            if (waits := waits + 1) == 40:
                on_wait()
            if stop.wait(0.05):
                raise StoppedError
        yield
    finally:
        os.close(folder)


def _locked(folder: int, workdir: Path, alone: bool) -> bool:
    try:
        fcntl.flock(folder, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if alone:
            raise SandboxError(
                f"{workdir} cannot be locked ({error.strerror}), so two specs could be in it at "
                "once; use strict isolation, or a local file system"
            ) from None
    return True
