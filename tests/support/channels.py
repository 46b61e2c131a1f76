"""A channel whose other end the test plays."""

import math

import anyio


class FakeChannel:
    """What was sent is in `sent`; `say` and `end` play the process."""

    def __init__(self):
        self.sent, self.closed = [], False
        self._output, self._unread = anyio.create_memory_object_stream(math.inf)

    def say(self, data, stream="out"):
        self._output.send_nowait((stream, data))

    def end(self):
        self._output.close()

    async def send(self, data):
        self.sent.append(data)

    async def receive(self):
        try:
            return await self._unread.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            raise EOFError from None

    def close(self):
        self.closed = True
        self._output.close()
        self._unread.close()
