"""Docker 26 or Podman, started by scripts/other-engine, in place of the usual engine."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import docker
import pytest

from support.engine import copy_images
from support.machine import REPOSITORY, unavailable
from support.project import wait_until


@contextlib.contextmanager
def other_engine(kind, images):
    """Yields its client. It has these images, and DOCKER_HOST and DOCKER_CONFIG name it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mdtest-")))
        log, address = folder / "log", f"unix://{folder}/sock"
        argv = [REPOSITORY / "scripts/other-engine", kind, folder]
        process = subprocess.Popen(argv, stderr=stack.enter_context(log.open("w")))
        stack.callback(end, process)
        wait_until(lambda: (folder / "sock").exists() or process.poll() is not None, 240)
        if process.poll() is not None:
            unavailable(f"{kind} did not start: {log.read_text()[-1000:]}")
        copy_images(address, *images)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("DOCKER_HOST", address)
        patch.setenv("DOCKER_CONFIG", str(folder / "config"))
        yield stack.enter_context(contextlib.closing(docker.DockerClient(address)))


def end(process):
    """Ending the first process of its namespace ends all, and `unshare` waits for that."""
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            os.kill(int(child), 9)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(30)
    process.kill()
