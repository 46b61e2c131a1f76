"""The trust policy, as a table and as properties over random histories."""

import random
from dataclasses import replace

import pytest

from mdtest.run.history import (
    Aborted,
    AttemptHistory,
    AttemptOutcome,
    Judgement,
    ProofRun,
    failure,
    no_verdict,
)
from mdtest.run.policy import Decision, Rules, decide
from mdtest.run.retry import RetryPolicy

HOLDS, DIFFERS, TAMPERS = ProofRun(), ProofRun("-a\n+b"), ProofRun(tampering="changed a.py")
EMPTY = ProofRun("it has no command", is_empty=True)
PASSES, FAILS = Judgement(), Judgement(failure("verdict", "broken"))
NO_PROOF = Judgement(no_proof="it wrote none")
EDITS = Judgement(tampering="changed a.py", edited="changed a.py")
SECRET = Judgement(proof_has_secret=True)
OVERLOADED = Judgement(no_verdict("agent", "529", transient=True))
LOST, NO_KEY = no_verdict("sandbox", "lost", transient=True), no_verdict("auth", "no key")
STOPPED = AttemptOutcome("skipped", "stopped", "stopped")
NEW = [PASSES, HOLDS, False]
"""The agent passes, its proof holds, and does not hold without the project."""


def rules(stored="missing", retries=0, **more):
    return Rules(
        stored=stored,
        spec_path="a.md",
        proof_path="p.md",
        retries=RetryPolicy("s", retries),
        **more,
    )


def drive(given, answer):
    """Follow the policy to its end. Returns each step with its result, and the last decision."""
    history, taken = (AttemptHistory(),), []
    while True:
        step = decide(history, given)
        if isinstance(step, Decision):
            if step.retry_in is None:
                return taken, step
            history += (AttemptHistory(),)
            continue
        result = answer(step)
        taken.append((step, result))
        is_aborted = isinstance(result, AttemptOutcome)
        found = {"aborted": Aborted(step, result)} if is_aborted else {step: result}
        history = (*history[:-1], replace(history[-1], **found))


CURRENT, REQUIRE = rules("current"), rules(require_proof=True)
JUDGED, LOCKED = "judge check control", {"locked": True, "may_update": False}
UNSTEADY, GAPS = replace(DIFFERS, steps=("a",)), ProofRun(gaps="R2")
SAME = [Judgement(is_stored=True), ProofRun(steps=("a", "b")), False]
TABLE = [
    (CURRENT, [HOLDS], "replay", "success replayed"),
    (CURRENT, [TAMPERS], "replay", "failure tampered"),
    (CURRENT, [LOST, HOLDS], "replay replay", "success replayed"),
    (CURRENT, [LOST] * 3, "replay replay replay", "error sandbox"),
    (CURRENT, [STOPPED], "replay", "skipped stopped"),
    (CURRENT, [DIFFERS, FAILS], "replay judge", "failure verdict"),
    (CURRENT, [DIFFERS, NO_KEY], "replay judge", "failure proof"),
    (CURRENT, [DIFFERS, NO_PROOF], "replay judge", "failure proof"),
    (CURRENT, [DIFFERS, *NEW], "replay judge check control", "success rejudged"),
    (CURRENT, [DIFFERS, OVERLOADED, NO_PROOF], "replay judge judge", "failure proof"),
    (CURRENT, [DIFFERS, LOST, FAILS], "replay judge judge", "failure verdict"),
    (rules("current", 1), [DIFFERS, FAILS, HOLDS], "replay judge replay", "success replayed flaky"),
    (rules("damaged"), [DIFFERS, *NEW], "replay judge check control", "success rejudged"),
    (replace(CURRENT, replay_only=True), [DIFFERS], "replay", "failure proof"),
    (replace(CURRENT, rejudge=True), [HOLDS, *NEW], "replay judge check control", "success proven"),
    (
        replace(CURRENT, may_update=False),
        [DIFFERS, *NEW],
        "replay judge check control",
        "failure proof rejudged",
    ),
    (rules(replay_only=True), [], "", "failure proof"),
    (rules("stale", replay_only=True), [HOLDS], "replay", "failure proof"),
    (rules("stale", replay_only=True), [DIFFERS], "replay", "failure proof"),
    (rules("stale"), [HOLDS, *NEW], f"replay {JUDGED}", "success proven"),
    (rules("stale"), [DIFFERS, *NEW], f"replay {JUDGED}", "success rejudged"),
    (rules("stale"), [DIFFERS, NO_PROOF], "replay judge", "failure proof"),
    (rules("stale"), [HOLDS, NO_KEY], "replay judge", "error auth"),
    (rules("stale", **LOCKED), [HOLDS, *NEW], f"replay {JUDGED}", "failure proof proven"),
    (rules(**LOCKED), NEW, JUDGED, "failure proof proven"),
    (rules(**LOCKED), [NO_PROOF], "judge", "success unproven"),
    (rules("current", **LOCKED), [HOLDS], "replay", "success replayed"),
    (
        rules("current", rejudge=True, **LOCKED),
        [HOLDS, *SAME],
        f"replay {JUDGED}",
        "success proven",
    ),
    (CURRENT, [UNSTEADY, *SAME], f"replay {JUDGED}", "success proven flaky"),
    (
        rules(),
        [PASSES, UNSTEADY, PASSES, *SAME[1:]],
        f"judge check {JUDGED}",
        "success proven flaky",
    ),
    (
        rules("current", fail_on_flaky=True),
        [UNSTEADY, *SAME],
        f"replay {JUDGED}",
        "failure flaky flaky",
    ),
    (rules(), [PASSES, GAPS, PASSES, GAPS, False], f"judge check {JUDGED}", "success proven"),
    (rules(), [PASSES, GAPS, NO_PROOF], "judge check judge", "failure proof"),
    (REQUIRE, [PASSES, GAPS] * 2, "judge check judge check", "failure proof"),
    (REQUIRE, [PASSES, GAPS, *NEW], f"judge check {JUDGED}", "success proven"),
    (CURRENT, [GAPS], "replay", "success replayed"),
    (replace(REQUIRE, stored="current"), [GAPS, NO_KEY], "replay judge", "failure proof"),
    (replace(REQUIRE, stored="current", replay_only=True), [GAPS], "replay", "failure proof"),
    (rules(has_faults=True), [*NEW, ("R1",)], f"{JUDGED} ratchet", "success proven"),
    (replace(REQUIRE, has_faults=True), [*NEW, ()], f"{JUDGED} ratchet", "success proven"),
    (
        replace(REQUIRE, has_faults=True),
        [*NEW, ("R1",)],
        f"{JUDGED} ratchet",
        "failure proof proven",
    ),
    (rules("current", has_faults=True), [HOLDS], "replay", "success replayed"),
    (rules(), NEW, "judge check control", "success proven"),
    (rules(), [EDITS, HOLDS, False], "judge check control", "success proven"),
    (rules(), [SECRET, HOLDS, False], "judge check control", "success proven"),
    (rules(), [NO_KEY], "judge", "error auth"),
    (rules(), [NO_PROOF], "judge", "success unproven"),
    (rules(), [PASSES, EMPTY], "judge check", "success unproven"),
    (rules(), [PASSES, HOLDS, True], "judge check control", "success unproven"),
    (rules(), [EDITS, EMPTY], "judge check", "failure tampered"),
    (rules(), [PASSES, TAMPERS], "judge check", "failure tampered"),
    (rules(), [PASSES, DIFFERS] * 2, "judge check judge check", "failure proof"),
    (rules(), [PASSES, DIFFERS, NO_PROOF], "judge check judge", "failure proof"),
    (rules(), [PASSES, LOST, NO_PROOF], "judge check judge", "failure proof"),
    (rules(), [PASSES, DIFFERS, *NEW], "judge check judge check control", "success proven"),
    (rules(image_is_project=True), [PASSES, HOLDS, True], "judge check control", "success proven"),
    (REQUIRE, [NO_PROOF], "judge", "failure proof"),
    (REQUIRE, [PASSES, HOLDS, True], "judge check control", "failure proof"),
    (REQUIRE, [SECRET, HOLDS, False], "judge check control", "failure proof"),
    (rules("off"), [PASSES], "judge", "success unproven"),
    (rules("off"), [EDITS], "judge", "failure tampered"),
    (rules("off", 1), [FAILS, PASSES], "judge judge", "success unproven flaky"),
    (rules("off", 1), [FAILS, NO_KEY], "judge judge", "failure verdict"),
    (rules("off", 1, fail_on_flaky=True), [FAILS, PASSES], "judge judge", "failure flaky flaky"),
]


@pytest.mark.parametrize(("given", "results", "steps", "ending"), TABLE)
def test_each_row_of_the_table(given, results, steps, ending):
    left = list(results)
    taken, decision = drive(given, lambda step: left.pop(0))
    spec = decision.spec
    said = [spec.status, spec.reason, spec.trust, decision.flaky and "flaky"]
    assert (" ".join(step for step, _ in taken), " ".join(filter(None, said))) == (steps, ending)


ABORTS = [LOST, STOPPED, failure("setup", "it failed")]
RESULTS = {
    "replay": [HOLDS, DIFFERS, DIFFERS, TAMPERS],
    "judge": [PASSES, PASSES, FAILS, NO_PROOF, EDITS, SECRET, OVERLOADED, NO_KEY],
    "check": [HOLDS, HOLDS, DIFFERS, TAMPERS, EMPTY, GAPS],
    "ratchet": [(), ("R1",)],
    "control": [False, False, True],
}


@pytest.fixture(scope="module")
def passing_runs():
    chance, runs = random.Random(1), []
    switches = [name for name, value in vars(rules()).items() if isinstance(value, bool)]
    for _ in range(3000):
        stored = chance.choice(["current", "stale", "missing", "damaged", "off"])
        given = rules(stored, chance.randrange(4), **{n: chance.random() < 0.3 for n in switches})
        taken, decision = drive(given, lambda step: chance.choice(RESULTS[step] * 3 + ABORTS))
        if decision.spec.status == "success":
            runs.append((given, taken, decision.spec))
    return runs


def test_no_spec_whose_proof_differed_passes_unless_a_proof_held_afterwards(passing_runs):
    seen = 0
    for given, taken, outcome in passing_runs:
        proofs = [result for step, result in taken if step in ("replay", "check")]
        if DIFFERS in proofs or TAMPERS in proofs:
            seen += 1
            assert proofs[-1] in (HOLDS, GAPS), (given, taken)
            assert outcome.trust != "unproven", (given, taken)
    assert seen > 25


def test_a_pass_is_only_as_trusted_as_its_last_steps_show(passing_runs):
    for given, taken, outcome in passing_runs:
        if outcome.trust == "replayed":
            assert taken[-1] == ("replay", HOLDS)
        elif outcome.trust == "unproven":
            assert given.stored == "off" or not given.require_proof
        else:
            last = dict(taken)
            assert not given.locked
            assert last["check"] == HOLDS or (last["check"] == GAPS and not given.require_proof)
            assert not last["control"] or given.image_is_project
            assert not given.has_faults or not last["ratchet"] or not given.require_proof
            assert (outcome.trust == "rejudged") == (("replay", DIFFERS) in taken)
        assert given.may_update or outcome.trust != "rejudged"
    assert {run[2].trust for run in passing_runs} == {"replayed", "proven", "rejudged", "unproven"}
