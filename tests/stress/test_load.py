"""More work at once than the machine, a workdir or the model API was made for."""

import sqlite3
from contextlib import closing

import pytest

from support.script import failure, proof, success
from support.stress import (
    FULL,
    PASSED,
    PATIENCE,
    assert_complete,
    mixed_suite,
    size,
)

pytestmark = pytest.mark.timeout(2 * PATIENCE)


def test_many_specs_at_32_jobs_each_get_their_own_verdict(project, default_image):
    expected = mixed_suite(project, size(36, 500), default_image)

    outcome = project.start_run("-j", 32).wait(PATIENCE)

    assert_complete(outcome, expected)
    assert project.gained() == set()


def test_two_runs_at_once_in_one_workdir_do_not_disturb_each_other(project, default_image):
    expected = mixed_suite(project, size(6, 30), default_image)

    runs = [project.start_run("--seed", seed) for seed in "ab"]
    outcomes = [running.wait(PATIENCE) for running in runs]

    folders = sorted(project.results_dir.glob("runs/*"))
    for outcome, folder in zip(outcomes, folders, strict=True):
        outcome.folder = folder
        assert_complete(outcome, expected)
    plans, summaries = ([o.events(kind)[0] for o in outcomes] for kind in ("plan", "summary"))
    assert {plan["seed"] for plan in plans} == {"a", "b"}
    assert max(e["timestamp"] for e in plans) < min(e["timestamp"] for e in summaries)
    with closing(sqlite3.connect(project.results_dir / "history.db")) as history:
        assert history.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert history.execute("select count(*) from results").fetchone() == (2 * len(expected),)
    assert project.gained() == set()
    project.run("--replay-only", "-k", "proven").expect(0)


def test_a_storm_of_429_delays_verdicts_or_ends_in_errors_but_changes_none(make_project):
    project = make_project("claude-code")
    gave_up = ("error", "agent")
    kinds = {
        "agent-retries": (["@http 429 x2", success()], PASSED),
        "mdtest-retries": (["@http 429 x2 final", success()], PASSED),
        "fails": ([success(), "@http 429 x2", failure()], ("failure", "verdict")),
        "cut-off": ([success(), "@http 429 final", failure()], gave_up),
    }
    if FULL:
        kinds["endless"] = ([success(), "@http 429"], gave_up)
    expected = {
        # The model counts the errors of each script, so no two may be alike.
        project.spec(f"{number}-{kind}", f"@say {number}", *lines): verdict
        for number in range(size(1, 4))
        for kind, (lines, verdict) in kinds.items()
    }

    outcome = project.start_run("-j", 16, "--fail-on-flaky").wait(PATIENCE)

    assert_complete(outcome, expected)
    for path, result in outcome.results.items():
        assert result["attempts"] == (1 if "agent-" in path or "fails" in path else 3)
        assert expected[path] != gave_up or "429" in result["error"]
    assert project.gained() == set()


PIDS = 64
# It goes off only where it can see the limit that holds it.
BOMB = (
    f"cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>&- | grep -qx {PIDS} && "
    "{ f() { while :; do f & done; }; f & } ; exec sleep 300"
)
HOG = "head -c 1G /dev/zero | tail"


def test_a_fork_bomb_and_a_memory_hog_harm_only_their_own_specs(project, own_engine, default_image):
    assert own_engine.client.info()["PidsLimit"]
    assert own_engine.client.info()["MemoryLimit"]
    expected = mixed_suite(project, size(2, 24), default_image)
    timeout, brief = ("failure", "timeout"), {"timeout": size(4, 15)}
    for number in range(size(1, 3)):
        name = f"0-{number}"
        hog = project.spec(f"{name}-hog", success(), f"@bash {HOG}")
        bomb = project.spec(f"{name}-bomb", success(), f"@bash {BOMB}", **brief)
        expected |= {
            hog: ("error", "sandbox"),
            bomb: timeout,
            project.spec(f"{name}-setup-bomb", success(), setup=BOMB, **brief): timeout,
            project.spec(f"{name}-proof-hog", proof(f"$ {HOG}"), success()): ("failure", "proof"),
        }

    limits = ("--pids", PIDS, "--memory", "128m", "--cpus", 0.5)
    outcome = project.start_run("-j", 8, *limits).wait(PATIENCE)

    assert_complete(outcome, expected)
    for path, result in outcome.results.items():
        assert "hog" not in path or "ran out of memory" in result["error"]
    (transcript,) = outcome.folder.glob(f"specs/{outcome.results[bomb]['slug']}/*/transcript*")
    assert "Resource temporarily unavailable" in transcript.read_text()
    assert project.gained() == set()
