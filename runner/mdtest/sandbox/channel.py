"""A two-way connection to one process in a container: all that a back end must provide."""

from typing import Protocol

from mdtest.sandbox.protocol import Stream

POLL_SECONDS = 0.1


class Channel(Protocol):
    """One thread may send while another receives."""

    def send(self, data: bytes) -> None:
        """Write to the process's stdin. Raises EOFError once the connection is lost."""
        ...

    def receive(self) -> tuple[Stream, bytes] | None:
        """Some output, or None after POLL_SECONDS without any. Raises EOFError at the end."""
        ...

    def close(self) -> None: ...
