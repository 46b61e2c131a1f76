"""Running an attempt's proofs, each in a sandbox of its own."""

import time
from dataclasses import dataclass, field, replace

from mdtest.events import Check, Phase
from mdtest.judge.verdict import outside
from mdtest.proofs.format import ProofFormatError, parse_proof
from mdtest.proofs.replayer import Checker
from mdtest.proofs.stored import ProofText
from mdtest.run.state import Run
from mdtest.run.visit import Visit, Visits
from mdtest.sandbox.protocol import Change

NO_COMMAND = "has no `console` block with a command"


@dataclass(frozen=True)
class Trial:
    """How a proof fared on a clean copy."""

    mismatch: str | None
    """None if it holds. Masked."""
    is_empty: bool = False
    checks: tuple[Check, ...] = ()
    changes: list[Change] = field(default_factory=list)
    seconds: float = 0.0


class Prover:
    def __init__(self, run: Run, visits: Visits, edits: tuple[str, ...]) -> None:
        self._run, self._visits, self._edits = run, visits, edits

    def on_a_clean_copy(self, proof: ProofText, shown: str, phase: Phase) -> Trial:
        """`shown` names the proof's file."""
        began = time.monotonic()
        try:
            checker = self._checker(proof)
        except ProofFormatError as error:
            return Trial(f"{shown}:{error.line}: {error}")
        if not checker.sections:
            return Trial(f"{shown}: {NO_COMMAND}", is_empty=True)
        with self._visits.project(for_agent=False) as visit:
            self._visits.transcript.enter(phase)
            if phase == "check":  # once is enough, and in a copied workspace it reads every file
                checker = replace(checker, between_steps=lambda: self._note_tampering(visit))
            checked = checker.run(visit.sandbox, visit.env, visit.time_left)
            visit.failed = not checked.holds
        return Trial(
            None if checked.holds else checked.mismatch(shown),
            checks=checked.checks,
            changes=visit.changes,
            seconds=time.monotonic() - began,
        )

    def holds_without_the_project(self, proof: ProofText, trial: Trial) -> bool:
        # Its output is of no interest, and would read like a failure in the transcript.
        checker = replace(self._checker(proof), add=lambda entry: None)
        # With no project it may well wait for ever, say for a server.
        with self._visits.empty(patience=2 * trial.seconds + 5) as visit:
            self._visits.transcript.enter("empty-check")
            return checker.run(visit.sandbox, visit.env, visit.time_left, to_the_end=False).holds

    def _note_tampering(self, visit: Visit) -> None:
        """A proof might patch the project, show it working, and put it back."""
        if not visit.changes:
            visit.changes = outside(visit.sandbox.changes(), self._edits, added=False)

    def _checker(self, proof: ProofText) -> Checker:
        run, sections = self._run, parse_proof(proof.body, proof.first_line)
        return Checker(
            sections, str(run.project.workdir), run.secrets.mask, self._visits.transcript.add
        )
