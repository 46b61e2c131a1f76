"""The real engine as tests see it: its images, and what is left on it."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import docker
from anyio.from_thread import start_blocking_portal

from support.machine import REPOSITORY


def connect():
    return docker.from_env(timeout=300)


@contextlib.contextmanager
def one_builder(what):
    """Makes test processes on one engine take turns, so that all but one find the image cached."""
    key = f"{os.getuid()} {os.environ.get('DOCKER_HOST')} {what}"
    name = hashlib.sha256(key.encode()).hexdigest()
    with open(Path(tempfile.gettempdir(), f"mdtest-build-{name[:12]}.lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build(client, context, tag, **options):
    """Builds a Dockerfile on the base image and network that mdtest itself would use."""
    base = os.environ.get("MDTEST_BASE_IMAGE")
    with one_builder(tag):
        client.images.build(
            path=str(context),
            tag=tag,
            buildargs={"BASE_IMAGE": base} if base else {},
            network_mode=os.environ.get("MDTEST_BUILD_NETWORK"),
            forcerm=True,
            rm=True,
            **options,
        )
    return tag


def python_image(client):
    """Debian with bash and python3, and no agent."""
    return build(client, REPOSITORY / "docker", "mdtest-test-python", target="keeper")


def default_image(agent="claude-code"):
    """Builds mdtest's image, with an agent or as `tools`, unless it is there. Returns its tag."""
    from mdtest.sandbox.docker.engine import Engine
    from mdtest.sandbox.docker.images import Images, own_tag

    with (
        one_builder("default"),
        contextlib.closing(Engine()) as engine,
        start_blocking_portal() as portal,
    ):
        for variant in ("tools", agent):
            portal.call(Images(engine, lambda event: None).own, variant)
    return own_tag(agent)


def copy_images(address, *images):
    """From the main engine to another."""
    copy = 'set -o pipefail; docker save "${@:2}" | docker --host "$1" load --quiet'
    subprocess.run(["bash", "-c", copy, "-", address, *images], check=True)


def labelled(client, label):
    """The containers, networks and volumes with a label, in an order fit for removal."""
    filters = {"label": label}
    return [
        *client.containers.list(all=True, filters=filters, ignore_removed=True),
        *client.networks.list(filters=filters),
        *client.volumes.list(filters=filters),
    ]


def remove(things):
    for thing in things:
        # Its owner, or the engine, may be removing it at the same moment.
        with contextlib.suppress(docker.errors.APIError):
            if isinstance(thing, docker.models.networks.Network):
                thing.remove()
            else:
                thing.remove(force=True)


if __name__ == "__main__":
    print(python_image(connect()), default_image("claude-code"), default_image("codex"))
