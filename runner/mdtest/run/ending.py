"""How an attempt ends, and what a spec's attempts pass on to each other."""

from dataclasses import dataclass, field

from mdtest.events import AttemptResult, Reason, Status, Trust
from mdtest.proofs.stored import Stored
from mdtest.run.retry import Setback


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: Reason | None = None
    error: str | None = None
    setback: Setback = "final"
    trust: Trust | None = None
    new_proof: str | None = None
    """To be stored if the spec ends as a success."""


class EndedError(Exception):
    """Ends an attempt from wherever it is; sandboxes close on the way out."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.error)
        self.ending = ending


def failure(reason: Reason, error: str, setback: Setback = "failure") -> EndedError:
    return EndedError(Ending("failure", reason, error, setback))


def no_verdict(reason: Reason, error: str, *, transient: bool = False) -> EndedError:
    return EndedError(Ending("error", reason, error, "fault" if transient else "final"))


@dataclass
class Story:
    """What earlier attempts of a spec have found."""

    stored: Stored
    stored_mismatch: str | None = None
    new_mismatch: str | None = None
    needs_proof: bool = False
    """Once any proof has fallen short, only one that holds can pass the spec."""
    replays: bool = True
    """Off for an attempt that only continues a judgement."""
    attempts: list[AttemptResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def spent(self) -> float:
        """As far as it is known."""
        return sum(attempt.cost_usd or 0.0 for attempt in self.attempts)
