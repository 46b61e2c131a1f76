"""Telling whether the runner that made a container or a pod is still there."""

import os
import socket
from functools import cache
from pathlib import Path


def this_process() -> str:
    return f"{_machine()} {os.getpid()} {_birth(os.getpid())}"


def lives(process: str) -> bool | None:
    """Whether what `this_process` described still runs; None if it is on another machine."""
    machine, _, rest = process.partition(" ")
    pid, _, birth = rest.partition(" ")
    return _birth(int(pid)) == birth if machine == _machine() and pid.isdecimal() else None


@cache
def _machine() -> str:
    """The same for exactly those processes that can see each other's ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname().replace(" ", "-")


def _birth(pid: int) -> str | None:
    """What tells a process from a later one with its id; None if there is none."""
    try:
        os.kill(pid, 0)
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except ProcessLookupError:
        return None
    except OSError:
        return "unknown"
    return None if fields[0] == "Z" else fields[19]
