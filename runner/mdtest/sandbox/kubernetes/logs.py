"""A service's output, read while the kubelet may be restarting the service."""

import re
import time

from mdtest.errors import SandboxError
from mdtest.sandbox.kubernetes.api import Api, RefusedError

LOG_BYTES = 256 * 1024

_STAMP = re.compile(rb"^\d{4}-\S+ ", re.MULTILINE)
_SETTLING_SECONDS = 5


def service_log(api: Api, pod: str, container: str) -> bytes:
    """Of its last two lives. If it has ever ended, one of them is whole and tells why."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    # In this order, a restart between the two looks cannot hide the life that ended.
    now, before = (_life(api, pod, container, previous) for previous in (False, True))
    if before is None:  # removed because the next life has ended too, perhaps after that look
        now, before = None, b""
    while now is None and time.monotonic() < deadline:
        time.sleep(0.1)
        now = _life(api, pod, container, previous=False)
    if now is None:
        now = b"mdtest: the node no longer has this service's latest output\n"
    return (now if before == now else before + now)[-LOG_BYTES:]


def _life(api: Api, pod: str, container: str, previous: bool) -> bytes | None:
    """None if the node has removed what its status still names."""
    try:
        log = api.log(pod, container, previous=previous)
    except SandboxError as error:
        is_denied = isinstance(error, RefusedError) and error.is_about_rights
        return f"mdtest: {error}\n".encode() if is_denied and not previous else b""
    # The kubelet sends its own complaints in place of the log, but with no time stamp.
    return None if log and not _STAMP.match(log) else _STAMP.sub(b"", log)
