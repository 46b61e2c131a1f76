"""The random key of a results folder. Without it, a checksum says nothing about a secret."""

import fcntl
import os

from mdtest.files import adopt
from mdtest.results.folder import ResultsFolder

_SIZE = 32


def checksum_key(results: ResultsFolder) -> bytes:
    """Made on first use. Losing it only makes every spec look changed."""
    results.prepare()
    path = results.path / "checksum.key"
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # two first runs at once must agree on one key
        key = file.read(_SIZE + 1)
        if len(key) != _SIZE:
            key = os.urandom(_SIZE)
            file.seek(0)
            file.truncate()
            file.write(key)
            adopt(path)
    return key
