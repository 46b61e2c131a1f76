"""The results of trying faults on a proof."""

from typing import Literal

from mdtest.events.proofs import RequirementResult
from mdtest.events.record import Record


class FaultResult(Record):
    """A small change that breaks one requirement, and whether the proof noticed."""

    requirement: str
    what: str
    file: str
    diff: str
    """Unified, from the original file to the faulty one."""
    witness: str
    """A command whose output the fault changes."""
    witness_diff: str = ""
    """The witness's output without (-) and with (+) the fault."""
    state: Literal["caught", "survived", "dropped", "stale", "dismissed"]
    reason: str | None = None
    """Why it was dropped, is stale or was dismissed."""
    caught_by: str | None = None
    """The name of the first check that failed."""


class SpecAudit(Record):
    """The faults of one spec."""

    test_file: str
    name: str
    requirements: tuple[RequirementResult, ...] = ()
    faults: tuple[FaultResult, ...] = ()
    error: str | None = None
    """Why it was not scored."""
