"""Gating, set-up, dependencies, retries, money and artifacts."""

import asyncio

import anyio
import pytest

from mdtest.errors import SandboxError
from mdtest.run.retry import RetryPolicy
from support.recording import Turn, api_error, fails, passes, times_out

PASSED = ("success", None)


def test_unit_runs_before_integration_however_it_is_marked(desk):
    integration = [desk.spec("a", category="integration"), desk.spec("b.integration")]
    integration.append(desk.spec("integration/c"))
    unit = [desk.spec("integration/d", category="unit"), desk.spec("z")]
    assert list(desk.run().expect(0).results) == unit + integration
    assert set(desk.backend.judged[:2]) == set(unit)
    assert desk.plan("--category", "integration") == integration


@pytest.mark.parametrize(("turn", "code"), [(fails(), 1), (api_error(400), 3)])
def test_a_unit_spec_that_does_not_pass_closes_the_gate(desk, turn, code):
    desk.spec("unit", turn)
    later = desk.spec("a.integration")
    assert desk.run().expect(code).verdicts[later] == ("skipped", "gate")
    assert later not in desk.backend.judged
    assert desk.run("--no-gate").expect(code).verdicts[later] == PASSED


def test_a_skipped_spec_says_why_and_leaves_the_gate_open(desk):
    desk.spec("a", skip="waiting for the new API")
    desk.spec("b", skip=True)
    desk.spec("c.integration", skip=False)
    outcome = desk.run().expect(0)
    assert list(outcome.verdicts.values()) == [("skipped", "skip"), ("skipped", "skip"), PASSED]
    assert outcome.results["specs/a.md"]["error"] == "waiting for the new API"


def test_fail_fast_starts_nothing_more(desk):
    desk.spec("a", fails())
    desk.spec("b")
    assert desk.run("-x", "-j", 1).expect(1).verdicts["specs/b.md"] == ("skipped", "stopped")
    assert desk.backend.judged == ["specs/a.md"]


def test_durations_sets_how_many_slow_specs_are_listed(desk):
    for name in "abc":
        desk.spec(name)
    (summary,) = desk.run("--durations", 2).events("summary")
    assert len(summary["topSlow"]) == 2


def test_specs_run_side_by_side_up_to_the_limit_and_alone_under_soft_isolation(desk):
    together = asyncio.Barrier(3)
    for number in range(6):
        desk.spec(str(number), passes(meanwhile=lambda sandbox: together.wait()))
    desk.run("-j", 3).expect(0)
    assert desk.backend.most_open == 3

    together, desk.backend.most_open = asyncio.Barrier(1), 0
    desk.run("-j", 3, "--isolation", "soft").expect(0)
    assert desk.backend.most_open == 1


def test_no_sandbox_is_prepared_for_a_spec_that_starts_at_once(desk):
    for number in range(40):
        desk.spec(f"case-{number}", proof="off")
    desk.run("-j", 40).expect(0)
    assert [sandbox.request.more_follow for sandbox in desk.backend.sandboxes] == [False] * 40


def test_a_soft_attempt_never_overlaps_a_strict_one(desk):
    async def count(sandbox):
        await anyio.sleep(0.05)
        if sandbox.request.workspace == "real":
            company.append(sum(not other.closed for other in desk.backend.sandboxes))

    company = []
    for number in range(6):
        desk.spec(str(number), passes(meanwhile=count), docker=number % 2 == 1)
    desk.run("--allow-docker", "-j", 6).expect(0)
    assert company == [1, 1, 1]


def test_init_runs_once_and_every_sandbox_starts_from_it(desk):
    desk.settings('init = ["put built.txt yes"]')
    for number in range(12):
        desk.spec(str(number), passes("$ cat built.txt", "yes"))
    assert {r["trust"] for r in desk.run("-j", 12).expect(0).results.values()} == {"proven"}
    assert len(desk.backend.made("init")) == 1
    assert {r["trust"] for r in desk.run("-j", 12).expect(0).results.values()} == {"replayed"}
    assert not (desk.path / "built.txt").exists()


def test_a_failed_init_fails_every_spec_with_one_message(desk):
    desk.settings('init = ["cat lockfile", "true"]', "retries = 2")
    desk.spec("a")
    desk.spec("b")
    outcome = desk.run().expect(1)
    assert set(outcome.verdicts.values()) == {("failure", "setup")}
    assert outcome.output.count("`init` failed with exit status 1") == 1
    assert [call.kind for call in desk.backend.calls] == ["init"]


@pytest.mark.parametrize(
    ("turn", "setup", "reason", "kinds"),
    [
        (passes(), "true", None, ["setup", "agent", "teardown"]),
        (fails(), "true", "verdict", ["setup", "agent", "teardown"]),
        (times_out(), "true", "timeout", ["setup", "agent", "teardown"]),
        (passes(), "false", "setup", ["setup", "teardown"]),
        (passes(), "hang", "timeout", ["setup", "teardown"]),
    ],
)
def test_setup_and_teardown_share_the_sandbox_and_teardown_only_warns(
    desk, turn, setup, reason, kinds
):
    desk.spec("a", turn, setup=setup, teardown=["rm specs/a.md", "false"])
    outcome = desk.run()
    assert outcome.result["reason"] == reason
    assert [call.kind for call in desk.backend.calls] == kinds
    assert len(desk.backend.sandboxes) == 1
    assert "`teardown` failed" in outcome.stdout


def test_dependencies_run_once_in_the_order_written_even_when_filtered_out(desk):
    desk.spec("a")
    desk.spec("b")
    desk.spec("_seed")
    desk.spec("sub/c", depends=["../b.md", "../_seed.md", "../a.md"])
    desk.spec("sub/d", depends="../b.md")
    order = ["specs/b.md", "specs/_seed.md", "specs/a.md", "specs/sub/c.md"]
    assert desk.plan("-k", "c.md") == order
    desk.run().expect(0)
    assert [spec for spec in desk.backend.judged if spec != "specs/sub/d.md"] == order


def test_orders_that_contradict_each_other_still_run(desk):
    desk.spec("a", depends="b.md")
    desk.spec("b")
    desk.spec("x", depends=["a.md", "b.md"])
    desk.spec("y", depends=["b.md", "a.md"])
    desk.run().expect(0)
    assert desk.backend.judged[:2] == ["specs/b.md", "specs/a.md"]


def test_a_dependants_skip_shows_the_whole_chain(desk):
    desk.spec("a", fails())
    desk.spec("b", depends="a.md")
    desk.spec("c", depends="b.md")
    desk.spec("x", skip=True)
    desk.spec("y", depends="x.md")
    results = desk.run().expect(1).results
    assert results["specs/c.md"]["error"] == "specs/c.md → specs/b.md → specs/a.md failed"
    assert results["specs/y.md"]["reason"] == "dependency"
    assert desk.backend.judged == ["specs/a.md"]


def test_an_unchanged_dependency_counts_as_passed(desk):
    desk.spec("a", inputs="a.txt")
    desk.run().expect(0)
    desk.spec("b", depends="a.md")
    assert list(desk.run("--changed").verdicts.values()) == [("skipped", "unchanged"), PASSED]


def test_impossible_dependencies_are_exit_2(desk):
    desk.spec("a", depends="b.md")
    desk.spec("b", depends="a.md")
    desk.spec("c", depends=["gone.md", "../../x.md", "d.integration.md"])
    desk.spec("d.integration")
    said = desk.run().expect(2).stderr
    assert "specs/a.md → specs/b.md → specs/a.md" in said
    assert 'specs/c.md:2: depends on "specs/gone.md"' in said
    assert 'depends on "../x.md"' in said
    assert "a unit spec cannot depend on the integration spec" in said


def test_a_long_chain_of_dependencies_is_planned(desk):
    for number in range(1500):
        desk.write(f"specs/{number}.md", f"---\ndepends: {number + 1}.md\n---\nIt works.")
    desk.spec("1500")
    assert desk.plan()[:2] == ["specs/1500.md", "specs/1499.md"]


def test_passing_faults_are_retried_twice_and_are_not_flakiness(desk):
    desk.backend.open_errors.append(SandboxError("lost the engine", transient=True))
    desk.spec("a", api_error(529), passes())
    result = desk.run("--fail-on-flaky").expect(0).result
    assert (result["attempts"], result["flaky"]) == (3, False)


def test_exhaustion_gives_every_attempts_reason(desk):
    desk.spec("a", api_error(429), api_error(500), api_error(529), passes())
    result = desk.run().expect(3).result
    assert (result["reason"], result["attempts"]) == ("agent", 3)
    assert all(code in result["error"] for code in ("429", "500", "529"))


def test_failures_are_retried_only_on_request_each_in_a_fresh_sandbox(desk):
    turns = (fails(runs=("put left.txt x",)), times_out(), passes())
    desk.spec("a", *turns)
    assert desk.run().expect(1).result["attempts"] == 1

    desk.spec("a", *turns, retries=2)
    outcome = desk.run().expect(0)
    assert (outcome.result["flaky"], outcome.result["attempts"]) == (True, 3)
    assert [call.env["MDTEST_ATTEMPT"] for call in desk.backend.made("agent")[1:]] == [
        "1",
        "2",
        "3",
    ]
    assert "left.txt" not in desk.backend.sandboxes[-1].files
    assert len(list(outcome.folder.glob("specs/*/attempt-*/prompt.md"))) == 3

    desk.spec("a", *turns, retries=2)
    assert desk.run("--fail-on-flaky").expect(1).result["reason"] == "flaky"


def test_a_retry_that_reaches_no_verdict_does_not_take_back_the_failure(desk):
    desk.spec("a", fails(), api_error(400), retries=1)
    assert desk.run().expect(1).result["reason"] == "verdict"


@pytest.mark.parametrize("turn", [fails, times_out])
def test_a_failure_stands_when_the_engine_is_lost_just_after(desk, turn):
    desk.spec("a", turn(runs=("lose",)), passes())
    assert desk.run().expect(1).result["attempts"] == 1


def test_backoff_doubles_up_to_a_cap_with_jitter_from_the_seed():
    def delays(seed):
        return [RetryPolicy(seed, failures=9).delay(["failure"] * n) for n in range(1, 11)]

    *waits, last = delays("a")
    ceilings = [1, 2, 4, 8, 16, 30, 30, 30, 30]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))
    assert last is None
    assert delays("a") == delays("a") != delays("b")


def test_cost_tokens_and_model_are_summed_over_attempts_and_specs(desk):
    desk.spec("a", fails(cost=0.25), passes(cost=0.5), retries=1, model="asked-for")
    desk.spec("b", passes(cost=1))
    outcome = desk.run().expect(0)
    first = outcome.results["specs/a.md"]
    assert (first["costUsd"], first["model"], first["tokens"]["input"]) == (0.75, "recorded", 200)
    assert (outcome.report["costUsd"], outcome.report["tokens"]["output"]) == (1.75, 30)


def test_an_unknown_cost_is_null_and_limits_say_that_they_cannot_count_it(desk):
    desk.spec("a", Turn(cost=None))
    outcome = desk.run("--budget", 1).expect(0)
    assert (outcome.result["costUsd"], outcome.report["costUsd"]) == (None, None)
    assert "cannot count" in outcome.output


def test_a_spent_budget_starts_no_more_agents_but_still_replays(desk):
    desk.write("app.txt", "hello\n")
    desk.spec("z", passes("$ cat app.txt", "hello"))
    desk.run().expect(0)
    for name in "abc":
        desk.spec(name, passes(cost=0.5))
    verdicts = desk.run("--budget", "1", "-j", 1).expect(3).verdicts
    assert list(verdicts.values()) == [PASSED, PASSED, ("error", "budget"), PASSED]


def test_max_cost_covers_all_attempts_of_a_spec(desk):
    desk.spec("a", fails(cost=0.6), retries=5, max_cost=1)
    assert "max_cost of $1 is spent" in desk.run().expect(1).result["error"]
    assert [call.argv[-1] for call in desk.backend.made("agent")] == [
        "--max-budget-usd=1.000000",
        "--max-budget-usd=0.400000",
    ]


def test_artifacts_are_kept_for_each_attempt_and_stay_inside_their_folder(desk):
    runs = ("put out/a.png one", "put out/../../../../../../../escaped.png x", "put out/b.txt x")
    desk.spec("a", fails(runs=runs), times_out(runs=("put out/a.png two",)), retries=1)
    outcome = desk.run("--artifacts", "*.png").expect(1)
    kept = sorted(outcome.folder.glob("specs/*/attempt-*/artifacts/**/*.*"))
    assert [path.read_text() for path in kept] == ["one\n", "two\n"]
    assert list(desk.path.parent.rglob("escaped.png")) == []


def test_an_artifact_gets_a_name_that_any_system_can_store(desk):
    desk.spec("a", fails(runs=("put 12:30/what?.png one",)))
    outcome = desk.run("--artifacts", "*.png").expect(1)
    (folder,) = outcome.folder.glob("specs/*/attempt-1/artifacts")
    assert (folder / "12%3A30/what%3F.png").read_text() == "one\n"
