"""Telling a run that is going on from one that ended or was killed."""

import fcntl
import os
import time

from mdtest.results.folder import RunFolder

_STARTING_SECONDS = 60


def is_live(run: RunFolder) -> bool:
    """A run holds a lock on its log, which the system releases however the process ends."""
    try:
        if not run.events_file.exists() or run.events_file.stat().st_size == 0:
            # It may be about to take its lock, and a probe must not get in the way.
            return time.time() - os.stat(run.path).st_mtime < _STARTING_SECONDS
        with run.events_file.open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
