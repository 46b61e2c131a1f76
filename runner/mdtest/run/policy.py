"""The trust policy: the only code that decides whether a spec passes. It does no I/O."""

from dataclasses import dataclass, replace

from mdtest.events import ProofState, Trust
from mdtest.run.history import AttemptOutcome, History, Judgement, Step, failure
from mdtest.run.retry import RetryPolicy, count_failures
from mdtest.text import one_line

_VACUOUS = "the proof also holds in an empty workspace, so it says nothing about the project"
_SECRET = (
    "the proof was not stored, because it contains a credential or a value of pass_env; "
    "have the spec ask for the variable to be used by name"
)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the settings, the flags and the checkout say about one spec."""

    stored: ProofState
    proof_path: str
    retries: RetryPolicy
    require_proof: bool = False
    replay_only: bool = False
    rejudge: bool = False
    fail_on_flaky: bool = False
    may_update: bool = True
    """Whether proofs may be written beside their specs."""
    image_is_project: bool = False
    """The image is built from the project, so an empty workspace does not take the project away."""


@dataclass(frozen=True)
class Decision:
    """The end of an attempt."""

    attempt: AttemptOutcome
    retry_in: float | None
    """Seconds until the next attempt, or None if there is none."""
    spec: AttemptOutcome
    """The spec's outcome if no other attempt follows."""
    flaky: bool


def decide(history: History, rules: Rules) -> Step | Decision:
    """Return the next step of the last attempt, or how that attempt and the spec end."""
    outcomes: list[AttemptOutcome] = []
    for count in range(1, len(history) + 1):
        reached = _attempt(history[:count], outcomes, rules)
        if not isinstance(reached, AttemptOutcome):
            return reached
        outcomes.append(reached)
    reasons = [outcome.retry for outcome in outcomes]
    flaky = outcomes[-1].status == "success" and count_failures(reasons[:-1]) > 0
    spec = _spec_outcome(outcomes, flaky, rules)
    return Decision(outcomes[-1], rules.retries.delay(reasons), spec, flaky)


def stored_mismatch(history: History) -> str | None:
    """How the stored proof last differed."""
    return next((a.replay.mismatch for a in history[::-1] if a.replay and a.replay.mismatch), None)


def new_mismatch(history: History) -> str | None:
    """How the last new proof that did not hold differed."""
    checks = (a.check for a in history[::-1] if a.check and not a.check.is_empty)
    return next((check.mismatch for check in checks if check.mismatch), None)


def _attempt(
    history: History, earlier: list[AttemptOutcome], rules: Rules
) -> Step | AttemptOutcome:
    now = history[-1]
    if now.aborted:
        if now.aborted.outcome.reason == "auth" and now.replay and now.replay.mismatch:
            cause = "the stored proof does not hold, and there are no credentials to judge again"
            return failure("proof", f"{cause}\n{now.replay.mismatch}")
        return now.aborted.outcome
    if settled := _from_stored_proof(history, earlier, rules):
        return settled
    if now.judge is None:
        return "judge"
    return now.judge.failure or _from_new_proof(history, now.judge, rules)


def _from_stored_proof(
    history: History, earlier: list[AttemptOutcome], rules: Rules
) -> Step | AttemptOutcome | None:
    """None if the agent must judge."""
    if rules.stored in ("missing", "stale") and rules.replay_only:
        cause = "is missing" if rules.stored == "missing" else "is of an older text of the spec"
        remedy = "run the spec without --replay-only, and commit its proof"
        return failure("proof", f"{rules.proof_path} {cause}; {remedy}", None)
    if rules.stored not in ("current", "damaged") or _continues_judging(history, earlier):
        return None
    if (replay := history[-1].replay) is None:
        return "replay"
    if replay.mismatch and rules.replay_only:
        return failure("proof", f"the stored proof does not hold\n{replay.mismatch}")
    if replay.mismatch or rules.rejudge:
        return None
    if replay.tampering:
        return failure("tampered", replay.tampering)
    return AttemptOutcome("success", trust="replayed")


def _continues_judging(history: History, earlier: list[AttemptOutcome]) -> bool:
    """Whether an agent has started since the last failure, so that the replay is done with."""
    for attempt, outcome in reversed(list(zip(history, earlier, strict=False))):
        if outcome.retry == "failure":
            return False
        if attempt.judge or (attempt.aborted and attempt.aborted.step == "judge"):
            return True
    return False


def _from_new_proof(history: History, judged: Judgement, rules: Rules) -> Step | AttemptOutcome:
    check, control = history[-1].check, history[-1].control
    if rules.stored == "off" or judged.no_proof:
        return _without_proof(history, judged, judged.no_proof, rules)
    if check is None:
        return "check"
    if check.is_empty:
        return _without_proof(history, judged, check.mismatch, rules)
    if check.mismatch:
        cause = "the agent reported success, but its proof does not hold on a clean copy"
        return failure("proof", f"{cause}\n{check.mismatch}", "proof")
    if check.tampering:
        return failure("tampered", check.tampering)
    if control is None:
        return "control"
    if control and not rules.image_is_project:
        return _without_proof(history, judged, _VACUOUS, rules)
    if judged.proof_has_secret and rules.require_proof:
        return failure("proof", f'proof = "require", and {_SECRET}')
    warnings = (
        control and "the proof also holds in an empty workspace, so it tests only the image",
        # No rule can tell a test's input from a missing part of the project; a reviewer can.
        check.added
        and f"the proof {check.added}; check that it does not supply what the project lacks",
        judged.edited
        and f"the agent {judged.edited} while it judged, so the pass rests on its proof alone; "
        "check that the proof covers the whole spec",
        judged.proof_has_secret and _SECRET,
    )
    trust: Trust = "rejudged" if stored_mismatch(history) else "proven"
    return AttemptOutcome("success", trust=trust, warnings=tuple(w for w in warnings if w))


def _without_proof(
    history: History, judged: Judgement, why: str | None, rules: Rules
) -> AttemptOutcome:
    """The agent's word is all there is. `why` is None where proofs are off."""
    if _a_proof_fell_short(history):
        cause = f"an earlier proof fell short, so only one that holds can pass, and {why}"
        earlier = new_mismatch(history) or stored_mismatch(history) or ""
        return failure("proof", f"{cause}\n{earlier}".strip())
    if why and rules.require_proof:
        return failure("proof", f'proof = "require", and {why}')
    if judged.tampering:
        return failure("tampered", judged.tampering)
    return AttemptOutcome("success", trust="unproven", warnings=(f"unproven: {why}",) * bool(why))


def _a_proof_fell_short(history: History) -> bool:
    runs = (run for attempt in history for run in (attempt.replay, attempt.check) if run)
    # A check that was cut short may have differed, or have brought the sandbox down.
    return any(run.tampering or (run.mismatch and not run.is_empty) for run in runs) or any(
        attempt.aborted and attempt.aborted.step == "check" for attempt in history
    )


def _spec_outcome(outcomes: list[AttemptOutcome], flaky: bool, rules: Rules) -> AttemptOutcome:
    *earlier, last = outcomes
    listed = "".join(
        f"\nattempt {number}: {each.reason}: {one_line(each.error or '', 300)}"
        for number, each in enumerate(earlier, 1)
    )
    if last.status != "success":
        listed += f"\nattempt {len(outcomes)}: {last.reason}"
        failed = next((each for each in reversed(earlier) if each.status == "failure"), None)
        if failed and last.status != "failure":
            # A retry that reached no verdict does not take back the failure before it.
            listed, last = f"{listed}: {one_line(last.error or '', 300)}", failed
        return replace(last, error=f"{last.error}\n{listed}") if earlier else last
    if flaky and rules.fail_on_flaky:
        return failure("flaky", f"it passed only on a retry\n{listed}")
    if last.trust == "rejudged" and not rules.may_update:
        cause = (
            "the stored proof no longer holds, and a person must review the agent's new one: "
            f"commit proofs/{rules.proof_path} from the run's folder, or run with --update-proofs"
        )
        return replace(failure("proof", cause), trust="rejudged")
    return last
