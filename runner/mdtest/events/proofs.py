"""What a proof shows of its spec, and how it differs from the proof before it."""

from typing import Literal

from mdtest.events.record import Record


class RequirementResult(Record):
    """One requirement of a spec, and whether the proof shows it."""

    id: str
    text: str
    checks: tuple[str, ...] = ()
    """The names of the checks that cite it."""
    state: Literal["shown", "not-shown", "missing", "unknown"] = "unknown"
    reason: str | None = None
    """Why it is not shown, or missing."""


class ProofReview(Record):
    """How a new proof differs from the old one."""

    diff: str
    """Unified, from the old proof to the new, with no file header."""
    dropped: tuple[str, ...] = ()
    """The names of the checks that are gone."""
    loosened: tuple[str, ...] = ()
    """The names of the checks that accept more than they did."""
    no_longer_shown: tuple[str, ...] = ()
    """Requirements that only the old proof showed, each as "R3: text"."""
    lost_faults: tuple[str, ...] = ()
    """Faults that only the old proof caught, each as "R1: what it does (file)"."""
