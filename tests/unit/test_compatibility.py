"""What was written against release 0.1.0 keeps working, and what it stored still opens.

The samples were made by that release itself. Names and keys may be added, but none may change.
"""

import json
import shutil

import pytest

import mdtest
from support import surface
from support.machine import REPOSITORY
from support.recording import api_error, fails

SAMPLES = REPOSITORY / "tests/fixtures/formats/0.1.0"
(RUN,) = (SAMPLES / "results/runs").iterdir()
PROVEN = [f"specs/{name}.md" for name in ("rules", "utf-16", "utf-8", "windows")]


def lost(old, new, path=""):
    """Where `new` differs from `old` other than by added keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}/{key} is gone" for key in old if key not in new]
        return missing + [x for k in old if k in new for x in lost(old[k], new[k], f"{path}/{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return lost(dict(enumerate(old)), dict(enumerate(new)), path)
    return [] if old == new else [f"{path} was {old!r} and is {new!r}"]


def recorded(path):
    return json.loads((SAMPLES / path).read_bytes())


@pytest.fixture
def released(desk):
    """The project and the results folder as that release left them."""
    shutil.copytree(SAMPLES / "project", desk.path, dirs_exist_ok=True)
    shutil.copytree(SAMPLES / "results", desk.path / ".mdtest")
    return desk


def test_only_additions_go_unnoticed():
    old = {"a": {"b": [1, 2]}, "c": 1}
    assert lost(old, {"a": {"b": [1, 2], "new": 0}, "c": 1}) == []
    assert lost(old, {"a": {"b": [1, 3]}}) == ["/c is gone", "/a/b/1 was 2 and is 3"]


def test_its_flags_settings_names_signatures_and_keys_mean_the_same():
    assert lost(recorded("surface.json"), surface.surface(SAMPLES)) == []


def test_its_proofs_replay_however_the_spec_was_saved_and_are_left_as_they_are(released):
    results = released.run("--replay-only", *PROVEN).expect(0).results
    assert [results[path]["trust"] for path in PROVEN] == ["replayed"] * 4
    for proof in (SAMPLES / "project/specs/__proofs__").iterdir():
        assert released.read(f"specs/__proofs__/{proof.name}") == proof.read_text()


def test_its_run_folder_gives_the_same_report_and_can_be_shown_and_merged(released):
    report = json.loads(released.mdtest("report", RUN.name).expect(0).stdout)
    assert lost(recorded(RUN / "report.json"), report) == []
    assert "$ cat app.txt" in released.mdtest("show", "--run", RUN.name, "rules").expect(0).stdout
    assert released.mdtest("merge", RUN).expect(1).report["passed"] == report["passed"] == 5


def test_its_history_opens_whole_without_the_run_folders(released):
    shutil.rmtree(released.path / ".mdtest/runs")
    history = json.loads(released.mdtest("history", "--json").expect(0).stdout)
    assert lost(recorded("history.json"), history) == []
    assert released.plan("--failed") == ["specs/failing.md"]


def test_select_answers_as_it_did(released):
    answer = json.loads(released.mdtest("select", "--json", "app.txt").expect(0).stdout)
    assert lost(recorded("select.json"), answer) == []


@pytest.mark.parametrize(
    ("turn", "arguments", "code"),
    [
        (fails(), ["specs/skipped.md"], 0),
        (fails(), ["specs/failing.md"], 1),
        (fails(), ["--jobs", "0"], 2),
        (api_error(401), ["specs/failing.md"], 3),
        (fails(), ["-k", "nothing"], 5),
    ],
)
def test_its_exit_codes_hold(released, turn, arguments, code):
    released.backend.agent("specs/failing.md", turn)
    released.mdtest(*arguments).expect(code)


def test_a_program_written_for_it_runs(released):
    options = mdtest.Options(replay_only=True)
    with mdtest.Session(
        ".", run_id="mine", seed=7, settings={"jobs": 1}, sandbox=released.backend, options=options
    ) as session:
        result = session.run_file(path=PROVEN[0])
        with pytest.raises(mdtest.UsageError):
            session.run_file("specs/nothing.md")
        assert session.complete(failed_files=[], top_slow=[(result.file, 5)]) == 0
    assert (result.status, result.counts.passed, result.test_file) == ("success", 1, PROVEN[0])
    assert (session.run_id, session.folder) == ("mine", released.path / ".mdtest/runs/mine")
