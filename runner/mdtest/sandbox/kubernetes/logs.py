"""A service's output, read while the kubelet may be restarting the service."""

import re

import anyio

from mdtest.errors import SandboxError
from mdtest.sandbox.container import LOG_BYTES
from mdtest.sandbox.kubernetes.api import Api, RefusedError

_STAMP = re.compile(rb"^\d{4}-\S+ ", re.MULTILINE)
_SETTLING_SECONDS = 5


async def service_log(api: Api, pod: str, container: str) -> bytes:
    """Return the output of its last two starts. If it ever exited, one of them shows why."""
    # In this order, a restart between the two requests cannot hide the start that failed.
    now, before = [await _log(api, pod, container, previous) for previous in (False, True)]
    if before is None:  # removed because the next one has exited too, perhaps after that request
        now, before = None, b""
    with anyio.move_on_after(_SETTLING_SECONDS):
        while now is None:
            await anyio.sleep(0.1)
            now = await _log(api, pod, container, previous=False)
    if now is None:
        now = b"mdtest: the node no longer has this service's latest output\n"
    return (now if before == now else before + now)[-LOG_BYTES:]


async def _log(api: Api, pod: str, container: str, previous: bool) -> bytes | None:
    """Return None if the node has removed a container that the pod's status still names."""
    try:
        log = await api.log(pod, container, previous=previous)
    except SandboxError as error:
        is_denied = isinstance(error, RefusedError) and error.is_about_rights
        return f"mdtest: {error}\n".encode() if is_denied and not previous else b""
    # The kubelet sends its own complaints in place of the log, but with no time stamp.
    return None if log and not _STAMP.match(log) else _STAMP.sub(b"", log)
