"""The time that goes into images, which is the run's and no spec's."""

import time

from mdtest.events import Progress


class BuildClock:
    """It runs while any image is being built or pulled."""

    def __init__(self) -> None:
        self._tasks: set[str] = set()
        self._counted = self._since = 0.0

    @property
    def seconds(self) -> float:
        return self._counted + (time.monotonic() - self._since if self._tasks else 0)

    def note(self, progress: Progress) -> None:
        self._counted, self._since = self.seconds, time.monotonic()
        (self._tasks.discard if progress.done else self._tasks.add)(progress.task)
