"""One attempt: replay the stored proof; if that settles nothing, judge, and check the new proof."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from mdtest.agents.base import Agent, Login, Reader
from mdtest.agents.registry import agents_of
from mdtest.errors import CredentialsError, SandboxError, StoppedError
from mdtest.events import AttemptResult, ChangedFile, Check, Tokens, Trust
from mdtest.judge.prompt import build_prompt
from mdtest.judge.verdict import STATUS_LIMIT, added_files, edited_files, read_verdict, tampering
from mdtest.proofs.format import PROOF_LIMIT
from mdtest.proofs.stored import ProofText, as_stored, with_placeholder
from mdtest.run.agent import AgentRun
from mdtest.run.ending import EndedError, Ending, Story, failure, no_verdict
from mdtest.run.proving import NO_COMMAND, Prover
from mdtest.run.scripts import OUT_OF_MEMORY
from mdtest.run.state import Run
from mdtest.run.visit import Visits
from mdtest.sandbox.protocol import Change, File
from mdtest.specs.project import is_dockerfile
from mdtest.specs.spec import Spec
from mdtest.specs.workdir import PROOF_FILE, STATUS_FILE
from mdtest.text import decode, one_line, shorten, unix_newlines

_LISTED_CHANGES = 1000
_VACUOUS = "also holds in an empty workspace, so it says nothing about the project"


class Attempt:
    def __init__(
        self,
        run: Run,
        spec: Spec,
        slug: str,
        number: int,
        story: Story,
        env: Callable[[], Mapping[str, str]],
    ) -> None:
        self._run, self._spec, self._number, self._story = run, spec, number, story
        self._workdir = str(run.project.workdir)
        self._visits = Visits(run, spec, slug, number, env, self._warn)
        self._prover = Prover(run, self._visits, spec.settings.edits)
        self._reader: Reader | None = None
        self._checks: tuple[Check, ...] = ()
        self.notes: tuple[str, ...] = ()
        self.replayed = False
        """Whether its checks are those of the stored proof."""

    def perform(self) -> tuple[Ending, AttemptResult]:
        began = time.monotonic()
        try:
            ending = self._replay() or self._judge()
        except EndedError as ended:
            ending = ended.ending
        except SandboxError as error:
            ending = no_verdict("sandbox", str(error), transient=error.transient).ending
        except StoppedError:
            ending = Ending("skipped", "stopped", f"stopped: {self._run.halt.cause}")
            if self._reader and (fault := self._reader.fault) and fault.halts:
                # The halt that this agent caused has cut its own sandbox short.
                ending = no_verdict(fault.reason, fault.message).ending
        finally:
            self._visits.close()
            self._warn_of_unknown_cost()
        mask, reader = self._run.secrets.mask, self._reader
        ending = replace(ending, error=ending.error and shorten(mask(ending.error), 20_000))
        changes = sorted(self._visits.changes.values(), key=lambda c: c.kind == "added")
        listed = sorted(changes[:_LISTED_CHANGES], key=lambda change: change.path)
        return ending, AttemptResult(
            number=self._number,
            status=ending.status,
            reason=ending.reason,
            error=ending.error,
            duration_ms=int((time.monotonic() - began) * 1000),
            judged=reader is not None,
            cost_usd=reader.cost_usd if reader else 0.0,
            tokens=reader.tokens if reader else Tokens(),
            model=self._model,
            checks=self._checks,
            changes=tuple(ChangedFile(path=mask(c.path), kind=c.kind) for c in listed),
            artifacts=tuple(self._visits.artifacts),
        )

    def _replay(self) -> Ending | None:
        """An ending if the stored proof settles the matter, None if the agent must judge."""
        story, options, path = self._story, self._run.options, self._spec.proof_path
        stored = story.stored
        if stored.state in ("missing", "stale") and options.replay_only:
            cause = "is missing" if stored.state == "missing" else "is of an older text of the spec"
            remedy = "run the spec without --replay-only, and commit its proof"
            raise failure("proof", f"{path} {cause}; {remedy}", "final")
        if stored.state not in ("current", "damaged") or not story.replays:
            return None
        mismatch = stored.damage
        if stored.proof:
            trial = self._prover.on_a_clean_copy(stored.proof, path, "replay")
            self.replayed, self._checks, mismatch = True, trial.checks, trial.mismatch
            if mismatch is None:
                if options.rejudge:
                    return None
                self._refuse_tampering(trial.changes, by_proof=True)
                return Ending("success", trust="replayed")
        story.needs_proof = True
        if options.replay_only:
            raise failure("proof", f"the stored proof does not hold\n{mismatch}")
        try:
            self._run.login(self._agent)
        except CredentialsError:
            cause = "the stored proof does not hold, and there are no credentials to judge again"
            raise failure("proof", f"{cause}\n{mismatch}") from None
        story.stored_mismatch = self._run.secrets.mask(mismatch or "")
        return None

    def _judge(self) -> Ending:
        run, spec, story, visits = self._run, self._spec, self._story, self._visits
        login, agent = self._log_in(), AgentRun(run, spec, self._agent, self._allowance())
        prompt = build_prompt(spec, self._workdir, story.stored_mismatch, story.new_mismatch)
        story.replays = False
        with visits.project(for_agent=True) as visit:
            self._allowance()  # others may have spent the budget while this sandbox started
            run.save(visits.folder / "prompt.md", prompt)
            visits.transcript.enter("agent")
            self._reader = agent.reader
            agent.perform(visit, visits.transcript, prompt, login.variables)
            run.ledger.add(agent.reader.cost_usd or 0.0)
            status = visit.sandbox.written(STATUS_FILE, STATUS_LIMIT)
            verdict = read_verdict(status, run.secrets.mask)
            visit.failed = bool(verdict.failure or agent.timeout())
            written = File("missing")
            if spec.uses_proofs:
                written = visit.sandbox.written(PROOF_FILE, PROOF_LIMIT)
        content, proof = self._take_proof(written)
        self.notes = verdict.notes
        # A failure stands however the agent then ended; a success needs it to have ended well.
        cut_short = agent.timeout() or (None if verdict.failure == "verdict" else agent.breakdown())
        if cut_short:
            raise cut_short
        if verdict.failure:
            memory = f"\n({OUT_OF_MEMORY})" if agent.out_of_memory else ""
            raise failure(verdict.failure, f"{verdict.error}{memory}")
        if agent.out_of_memory:
            self._warn(OUT_OF_MEMORY)
        lack = self._prove(proof, written) if spec.uses_proofs else None
        if spec.uses_proofs and lack is None:
            if edited := edited_files(visit.changes, spec.settings.edits):
                self._warn(
                    f"the agent {edited} while it judged, so the pass rests on its proof alone; "
                    "check that the proof covers the whole spec"
                )
            trust: Trust = "rejudged" if story.stored_mismatch else "proven"
            return Ending("success", trust=trust, new_proof=content)
        return self._on_the_agents_word(lack, visit.changes)

    def _take_proof(self, written: File) -> tuple[str | None, ProofText | None]:
        """What is checked is the form that would be stored, so that it is known to hold."""
        if written.kind != "file":
            return None, None
        try:
            text = decode(written.data)
        except ValueError:
            text = unix_newlines(written.data.decode(errors="replace")).replace("\0", "\ufffd")
        # The placeholder could split a secret, such as postgres://app:… in /app, past masking.
        if all(secret in self._workdir for secret in self._run.secrets.within(text)):
            text = with_placeholder(text, self._workdir)
        content, proof = as_stored(text, self._spec, self._agent.name, self._model)
        self._run.save(self._visits.folder / "proof.md", content)
        return content, proof

    def _prove(self, proof: ProofText | None, written: File) -> str | None:
        """Returns why there is nothing that counts as a proof, or None if there is and it holds."""
        if proof is None:
            why = {"missing": "", "too-large": " (it is over 512 KiB)"}
            return "the agent wrote no usable proof" + why.get(written.kind, " (it is not a file)")
        try:
            trial = self._prover.on_a_clean_copy(proof, "proof.md", "check")
        except SandboxError:
            self._story.needs_proof = True  # it may have differed, or have brought the sandbox down
            raise
        if trial.is_empty:
            return f"the proof {NO_COMMAND}"
        self.replayed, self._checks = False, trial.checks
        if trial.mismatch:
            self._story.needs_proof, self._story.new_mismatch = True, trial.mismatch
            cause = "the agent reported success, but its proof does not hold on a clean copy"
            raise failure("proof", f"{cause}\n{trial.mismatch}", "proof")
        self._refuse_tampering(trial.changes, by_proof=True)
        settings = self._spec.settings
        if self._prover.holds_without_the_project(proof, trial):
            if not is_dockerfile(settings.image):
                self._checks = ()
                return f"the proof {_VACUOUS}"
            self._warn("the proof also holds in an empty workspace, so it tests only the image")
        # No rule can tell a test's input from a missing part of the project; a reviewer can.
        if added := added_files(trial.changes, settings.edits + settings.artifacts):
            self._warn(f"the proof {added}; check that it does not supply what the project lacks")
        return None

    def _on_the_agents_word(self, lack: str | None, changes: list[Change]) -> Ending:
        story = self._story
        if story.needs_proof:
            earlier = story.new_mismatch or story.stored_mismatch or ""
            cause = f"an earlier proof fell short, so only one that holds can pass, and {lack}"
            raise failure("proof", f"{cause}\n{earlier}".strip())
        if lack and self._spec.settings.proof == "require":
            raise failure("proof", f'proof = "require", and {lack}')
        self._refuse_tampering(changes, by_proof=False)
        if lack:
            self._warn(f"unproven: {lack}")
        return Ending("success", trust="unproven")

    def _refuse_tampering(self, changes: list[Change], *, by_proof: bool) -> None:
        who = "the proof" if by_proof else "the agent"
        if message := tampering(changes, self._spec.settings.edits, who):
            self._story.needs_proof |= by_proof
            raise failure("tampered", message)

    def _log_in(self) -> Login:
        try:
            return self._run.login(self._agent)
        except CredentialsError as error:
            raise no_verdict("auth", str(error)) from None

    def _allowance(self) -> float | None:
        """What the agent may still spend on this spec. Ends the attempt if it may not start."""
        budget, max_cost = self._run.project.settings.budget, self._spec.settings.max_cost
        if budget is not None and self._run.ledger.spent >= budget:
            raise no_verdict("budget", f"the run's budget of ${budget:g} is spent; raise `budget`")
        if max_cost is not None and self._story.spent >= max_cost:
            raise no_verdict("budget", f"the spec's max_cost of ${max_cost:g} is spent; raise it")
        return None if max_cost is None else max_cost - self._story.spent

    def _warn_of_unknown_cost(self) -> None:
        settings = self._spec.settings
        limited = settings.budget is not None or settings.max_cost is not None
        if limited and self._reader and self._reader.cost_usd is None:
            self._run.warn(
                f"{self._agent.name} reported no cost for some of its work, which `budget` and "
                "`max_cost` therefore cannot count"
            )

    def _warn(self, message: str) -> None:
        self._story.warnings.append(self._run.secrets.mask(message))

    @property
    def _agent(self) -> Agent:
        return agents_of(self._spec.settings)[self._spec.settings.agent]

    @property
    def _model(self) -> str | None:
        model = self._reader and self._reader.model
        return one_line(self._run.secrets.mask(model), 100) if model else None
