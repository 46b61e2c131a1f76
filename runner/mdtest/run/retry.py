"""Whether another attempt follows, and after how long. Pure: it neither sleeps nor looks around."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Setback = Literal["fault", "failure", "proof", "final"]
"""How an attempt fell short: a passing fault, a failure, a new proof that did not hold, or
something that no further attempt could change."""


def count_failures(setbacks: Sequence[Setback]) -> int:
    """Those that cost a retry and make a later pass flaky: not the first proof to fall short."""
    return setbacks.count("failure") + max(setbacks.count("proof") - 1, 0)


@dataclass(frozen=True)
class RetryPolicy:
    seed: str
    failures: int = 0
    faults: int = 2
    first_delay: float = 1.0
    longest_delay: float = 30.0

    def delay(self, setbacks: Sequence[Setback]) -> float | None:
        """Seconds to wait after the last of these setbacks, or None to give up."""
        last = setbacks[-1]
        if last == "final":
            return None
        if last == "fault":
            return self._backoff(setbacks.count("fault"), self.faults, "fault")
        if last == "proof" and setbacks.count("proof") == 1:
            return 0.0  # one fresh attempt, shown the mismatch, costs no retry
        return self._backoff(count_failures(setbacks), self.failures, "failure")

    def _backoff(self, nth: int, allowed: int, kind: str) -> float | None:
        if nth > allowed:
            return None
        ceiling = min(self.first_delay * 2.0 ** min(nth - 1, 32), self.longest_delay)
        # Jitter keeps parallel specs from retrying in step; the seed keeps a run repeatable.
        return ceiling * random.Random(f"{self.seed}/{kind}/{nth}").uniform(0.5, 1.0)
