"""Reading what a short command prints."""

from collections.abc import Sequence

import anyio

from mdtest.sandbox.protocol import Command, File, Sandbox, Stream

_SECONDS = 30


async def output_of(
    sandbox: Sandbox, argv: Sequence[str], limit: int, stderr: bytearray | None = None
) -> File:
    """Its stdout, which is `missing` if it fails. `limit` is for both streams together."""
    streams = {"out": bytearray(), "err": bytearray() if stderr is None else stderr}

    def keep(stream: Stream, data: bytes) -> None:
        streams[stream] += data
        if sum(map(len, streams.values())) > limit:
            too_large.cancel()

    with anyio.CancelScope() as too_large:
        ended = await sandbox.run(Command(argv, _SECONDS), keep)
        if not too_large.cancel_called:
            return File("file", bytes(streams["out"])) if ended.code == 0 else File("missing")
    return File("too-large")
