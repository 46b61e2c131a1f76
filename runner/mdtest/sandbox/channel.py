"""A two-way connection to one process in a container."""

from typing import Protocol

from mdtest.sandbox.protocol import Stream


class Channel(Protocol):
    """One task may send while another receives. Both raise EOFError once the connection ends."""

    async def send(self, data: bytes) -> None:
        """Write to the process's stdin. If cancelled, a part may have been written."""
        ...

    async def receive(self) -> tuple[Stream, bytes]:
        """Wait for some output. If cancelled, none is lost."""
        ...

    def close(self) -> None:
        """Close stdin and wake whoever waits. It never blocks, and may be called twice."""
        ...
