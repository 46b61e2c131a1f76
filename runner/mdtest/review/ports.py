"""`shell -p`: a port of the sandbox, offered on this machine's loopback address."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import Listener, SocketAttribute, SocketStream

from mdtest.errors import SandboxError, UsageError
from mdtest.sandbox.protocol import Sandbox
from mdtest.text import one_line

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Port:
    listener: Listener[SocketStream]
    inside: int

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.listener.extra(SocketAttribute.local_port)}"

    async def serve(self, sandbox: Sandbox) -> None:
        async def connect(client: SocketStream) -> None:
            async with client:
                with suppress(SandboxError):  # the shell itself reports a lost sandbox
                    await sandbox.relay(self.inside, client)

        await self.listener.serve(connect)


def parse_port(given: str) -> tuple[int, int]:
    """Return the port on this machine, where 0 is any free one, and the one in the sandbox."""
    if found := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", given):
        local, inside = int(found[1] or found[2]), int(found[2])
        if inside and max(local, inside) < 2**16:
            return local, inside
    raise UsageError(
        f'-p "{one_line(given)}" is not a port; write 8000, or 9000:8000 to use 9000 on this '
        f"machine (the address is always {LOOPBACK})"
    )


@asynccontextmanager
async def listening(ports: Sequence[tuple[int, int]]) -> AsyncIterator[list[Port]]:
    """Raises UsageError for a port that cannot be had."""
    async with AsyncExitStack() as stack:
        opened = []
        for local, inside in ports:
            try:
                listener = await anyio.create_tcp_listener(local_host=LOOPBACK, local_port=local)
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else error
                raise UsageError(
                    f"cannot listen on {LOOPBACK}:{local} ({cause}); "
                    f"-p 0:{inside} takes any free port"
                ) from None
            opened.append(Port(await stack.enter_async_context(listener), inside))
        yield opened
