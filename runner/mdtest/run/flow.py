"""The one flow of a spec: attempts until one settles it, then its result and what is remembered."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mdtest.errors import SandboxError, StoppedError
from mdtest.events import (
    AttemptEnd,
    FileEnd,
    FileStart,
    Reason,
    SpecResult,
    Status,
    Tokens,
    total_cost,
)
from mdtest.proofs.stored import Stored, store_proof
from mdtest.run.attempt import Attempt
from mdtest.run.ending import Ending, Story
from mdtest.run.environment import declared, in_ci, sandbox_environment
from mdtest.run.memory import Recall
from mdtest.run.resume import Finished, carry, may_carry
from mdtest.run.retry import RetryPolicy, Setback, count_failures
from mdtest.run.sandboxes import request_for
from mdtest.run.state import Run
from mdtest.specs.spec import Spec
from mdtest.text import one_line


def not_run(
    spec: Spec, slug: str, status: Status, reason: Reason | None = None, why: str | None = None
) -> SpecResult:
    return SpecResult(
        file=spec.file,
        test_file=spec.path,
        slug=slug,
        name=spec.name,
        category=spec.category,
        status=status,
        reason=reason,
        error=why,
    )


class Flow:
    def __init__(self, run: Run, spec: Spec, slug: str, stored: Stored) -> None:
        self._run, self._spec, self._slug = run, spec, slug
        self._story = Story(stored)

    def perform(self, finished: Finished | None = None) -> SpecResult:
        """`finished` is the spec's result in a run that is being resumed."""
        run, spec = self._run, self._spec
        with suppress(SandboxError, StoppedError):  # the attempt will meet it too, and report it
            if (
                finished
                and may_carry(finished, run.options)
                and run.memory.still_holds(finished, self.recall)
            ):
                with run.journal.saving():
                    return carry(finished, spec.proof_path, run.folder, run.emit)
        began = time.monotonic()
        run.emit(
            FileStart(
                file=spec.file,
                test_file=spec.path,
                slug=self._slug,
                name=spec.name,
                category=spec.category,
            )
        )
        run.save(run.folder.spec_text(self._slug), spec.text + "\n")
        skip = self._reason_to_skip()
        result = not_run(spec, self._slug, "skipped", *skip) if skip else self._attempt_it()
        result = result.model_copy(update={"duration_ms": int((time.monotonic() - began) * 1000)})
        if "recall" in vars(self):
            run.memory.note(self.recall, result, run.folder, run.journal)
        run.emit(FileEnd.of(result))
        return result

    @cached_property
    def recall(self) -> Recall:
        """Taken only when first needed, since it needs the image and that may need a build."""
        run, spec = self._run, self._spec
        env = declared(spec.settings, run.host)
        return run.memory.recall(spec, env, lambda: run.backend.image_id(request_for(spec)))

    def _reason_to_skip(self) -> tuple[Reason, str] | None:
        spec, options = self._spec, self._run.options
        if spec.skip:
            return "skip", self._run.secrets.mask(spec.skip)
        if options.replay_only and not spec.uses_proofs:
            why = "soft isolation has no proofs" if spec.soft else "its proofs are off"
            return "needs-model", f"{why}, and --replay-only calls no model"
        with suppress(SandboxError, StoppedError):
            if options.changed and self.recall.unchanged:
                return "unchanged", "nothing that it covers has changed since it last passed"
        return None

    def _attempt_it(self) -> SpecResult:
        run, spec, story = self._run, self._spec, self._story
        policy = RetryPolicy(f"{run.seed}/{spec.path}", failures=spec.settings.retries)
        setbacks: list[Setback] = []
        while True:
            number = len(self._story.attempts) + 1
            attempt = Attempt(run, spec, self._slug, number, story, self._environment)
            ending, result = attempt.perform()
            self._story.attempts.append(result)
            setbacks.append(ending.setback)
            delay = None if run.halt.now.is_set() else policy.delay(setbacks)
            wait_ms = None if delay is None else int(delay * 1000)
            run.emit(AttemptEnd(slug=self._slug, attempt=result, retry_in_ms=wait_ms))
            if delay is None or run.halt.now.wait(delay):
                break
            story.replays |= ending.setback == "failure"
        flaky = ending.status == "success" and count_failures(setbacks[:-1]) > 0
        return self._result(self._settle(ending, flaky), attempt, flaky)

    def _environment(self) -> dict[str, str]:
        run, spec, number = self._run, self._spec, len(self._story.attempts) + 1
        own = sandbox_environment(
            spec.settings, run.host, run_id=run.id, seed=run.seed, spec=spec.path, attempt=number
        )
        return own | self.recall.env

    def _settle(self, ending: Ending, flaky: bool) -> Ending:
        """What the last attempt's ending means for the spec, given those before it."""
        run, earlier = self._run, self._story.attempts[:-1]
        history = "".join(
            f"\nattempt {each.number}: {each.reason}: {one_line(each.error or '', 300)}"
            for each in earlier
        )
        if ending.status != "success":
            failed = next((each for each in reversed(earlier) if each.status == "failure"), None)
            last = f"\nattempt {len(self._story.attempts)}: {ending.reason}"
            if failed and ending.status != "failure":
                # A retry that reached no verdict does not take back the failure before it.
                last += f": {one_line(ending.error or '', 300)}"
                ending = Ending("failure", failed.reason, failed.error)
            return replace(ending, error=f"{ending.error}\n{history}{last}") if earlier else ending
        if flaky and run.options.fail_on_flaky:
            return Ending("failure", "flaky", f"it passed only on a retry\n{history}")
        if ending.trust == "rejudged" and not self._may_update:
            self._keep_for_review(ending.new_proof)
            cause = (
                "the stored proof no longer holds, and a person must review the agent's new one: "
                f"commit proofs/{self._spec.proof_path} from the run's folder, or run with "
                "--update-proofs"
            )
            return Ending("failure", "proof", cause, trust="rejudged")
        return ending

    def _result(self, ending: Ending, last: Attempt, flaky: bool) -> SpecResult:
        run, spec, story, attempts = self._run, self._spec, self._story, self._story.attempts
        passed = ending.status == "success"
        stored = passed and self._store(ending.new_proof)
        checksum = run.memory.confirm(self.recall, stored_proof=stored) if passed else None
        return not_run(spec, self._slug, ending.status, ending.reason, ending.error).model_copy(
            update={
                "notes": last.notes,
                "warnings": tuple(dict.fromkeys(story.warnings)),
                "trust": ending.trust,
                "timed_out": ending.reason == "timeout",
                "flaky": flaky,
                "attempts": len(attempts),
                "judged": any(each.judged for each in attempts),
                "cost_usd": total_cost(each.cost_usd for each in attempts),
                "tokens": sum((each.tokens for each in attempts), Tokens()),
                "model": next((each.model for each in reversed(attempts) if each.model), None),
                "changed_files": tuple(change.path for change in attempts[-1].changes),
                "checks": attempts[-1].checks,
                "proof_file": spec.proof_path if stored or last.replayed else None,
                "previous_mismatch": story.stored_mismatch,
                "checksum": checksum,
            }
        )

    @property
    def _may_update(self) -> bool:
        return self._run.options.update_proofs or not in_ci(self._run.host)

    def _store(self, proof: str | None) -> bool:
        if proof is None or not self._may_update:
            self._keep_for_review(proof)
            return False
        if self._holds_a_secret(proof):
            return False
        try:
            store_proof(self._spec, self._run.project.workdir, proof)
        except OSError as error:
            self._story.warnings.append(
                f"{self._spec.proof_path}: cannot be written ({error.strerror}); "
                "the proof is under proofs/ in the run's folder"
            )
            self._keep_for_review(proof)
            return False
        return True

    def _keep_for_review(self, proof: str | None) -> None:
        if proof is not None and not self._holds_a_secret(proof):
            self._run.save(self._run.folder.path / "proofs" / self._spec.proof_path, proof)

    def _holds_a_secret(self, proof: str) -> bool:
        if found := bool(self._run.secrets.within(proof)):
            self._story.warnings.append(
                "the proof was not stored, because it contains a credential or a value of "
                "pass_env; have the spec ask for the variable to be used by name"
            )
        return found
