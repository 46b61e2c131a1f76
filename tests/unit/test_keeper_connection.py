import threading

import pytest

from mdtest.errors import SandboxError
from mdtest.sandbox.keeper import Keeper


class GoneAtOnce:
    """A process that has ended before the first word to it, and whose complaint is still unread."""

    def __init__(self):
        self._unread = [("err", b"python3: not found")]
        self._closed = threading.Event()

    def send(self, data):
        raise EOFError

    def receive(self):
        if self._closed.wait(0.05) or not self._unread:
            raise EOFError
        return self._unread.pop()

    def close(self):
        self._closed.set()


def test_a_keeper_that_cannot_start_says_why_though_sending_to_it_fails_first():
    with pytest.raises(SandboxError, match="python3: not found"):
        Keeper(GoneAtOnce(), threading.Event()).call("open")
