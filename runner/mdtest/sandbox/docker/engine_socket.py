"""Finding the engine's socket as its own host has it, for specs with `docker: true`."""

import re

from mdtest.errors import SandboxError
from mdtest.sandbox.docker.containers import Containers, bind
from mdtest.sandbox.docker.engine import RefusedError

USUAL_PATH = "/var/run/docker.sock"
# Only this very engine knows the container that asks.
_PROBE = r"""
import os, socket
engine = socket.socket(socket.AF_UNIX)
engine.connect("/socket")
engine.sendall(f"GET /containers/{socket.gethostname()}/json HTTP/1.0\r\nHost: x\r\n\r\n".encode())
if b" 200 " in engine.recv(20):
    print("group", os.stat("/socket").st_gid)
"""


async def find_socket(containers: Containers, python_image: str) -> tuple[str, str]:
    """Return its path, and its group as a container sees it.

    The address that mdtest uses may only be forwarded, as from a virtual machine or a server.
    """
    scheme, _, path = containers.engine.address.partition(":")
    paths = dict.fromkeys([f"/{path.lstrip('/')}"] * (scheme == "unix") + [USUAL_PATH])
    for path in paths:
        argv, host = ("python3", "-I", "-c", _PROBE), {"Mounts": [bind(path, "/socket")]}
        try:
            said = await containers.output_of(python_image, argv, user="0:0", host=host)
        except RefusedError:
            continue
        if found := re.search(r"(?m)^group (\d+)$", said):
            return path, found[1]
    raise SandboxError(
        f"`docker: true` needs the engine's socket, which is not at {' or '.join(paths)} on its "
        "host; run mdtest on that host, with the socket's path in DOCKER_HOST"
    )
