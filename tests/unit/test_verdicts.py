"""Every row of the verdict table that needs no proof, and the exit codes."""

import json
import os
import subprocess

import anyio
import pytest

from mdtest.errors import SandboxError
from mdtest.sandbox.protocol import Exit
from support.recording import Turn, api_error, fails, passes, times_out


def ending(outcome):
    return outcome.code, outcome.result["status"], outcome.result["reason"]


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (passes(), (0, "success", None)),
        (fails(), (1, "failure", "verdict")),
        (Turn(status=None), (1, "failure", "no-status")),
        (times_out(), (1, "failure", "timeout")),
        (passes(runs=("put app.txt fixed",)), (1, "failure", "tampered")),
        (passes(runs=("rm app.txt",)), (1, "failure", "tampered")),
        (fails(runs=("rm app.txt",)), (1, "failure", "verdict")),
        (api_error(400), (3, "error", "agent")),
        (api_error(401), (3, "error", "auth")),
        (Turn(raises=SandboxError("gone")), (3, "error", "sandbox")),
        (Turn(exit=Exit("exited", 137, out_of_memory=True)), (3, "error", "sandbox")),
        # A success that was written before a crash or an API error may be premature.
        (Turn(exit=Exit("exited", 1)), (3, "error", "agent")),
        (Turn(exit=Exit("exited", 0)), (3, "error", "agent")),
        (Turn(api_error=400), (3, "error", "agent")),
        (fails(exit=Exit("exited", 1)), (1, "failure", "verdict")),
    ],
)
def test_each_way_an_agent_can_end_has_its_status(desk, turn, expected):
    desk.write("app.txt", "broken\n")
    desk.spec("a", turn)
    outcome = desk.run()
    assert ending(outcome) == expected
    assert outcome.report["ok"] is (expected[0] == 0)
    assert outcome.result["timedOut"] is (expected[2] == "timeout")


@pytest.mark.parametrize(
    "status",
    [
        '\ufeff{"status": "success"}',
        '```json\n{"status": "success"}\n```',
        '```json\r\n{"status": "success"}\r\n```\r\n',
        '```{"status": "success"}```',
        '{"Status": " Success "}',
        '{"status": "success", "error": null, "notes": "one\nnote", "extra": 1}',
        '{"status": "success"}'.encode("utf-16"),
    ],
)
def test_a_status_file_as_agents_write_it_is_understood(desk, status):
    desk.spec("a", Turn(status=status))
    assert ending(desk.run()) == (0, "success", None)


@pytest.mark.parametrize(
    "status",
    [
        "{}",
        "",
        '[{"status": "success"}]',
        '"success"',
        '{"status": "passed"}',
        '{"status": true}',
        '{"status": ["success"]}',
        '{"status": "failure", "status": "success"}',
        '{"status": "success"',
        '{"status": "success"}\n{"status": "failure"}',
        '{"result": {"status": "success"}}',
        pytest.param("[" * 100_000, id="deep"),
        pytest.param("{" + "\r" * 10**6 + "}", id="returns"),
        pytest.param('{"status": "success"}' + " " * 2**20, id="large"),
        b"\x00\x01\x02",
    ],
)
def test_an_unclear_status_file_is_never_a_pass(desk, status):
    desk.spec("a", Turn(status=status))
    assert ending(desk.run()) == (1, "failure", "bad-status")


def test_a_status_file_from_the_checkout_or_from_setup_does_not_count(desk):
    desk.write(".test-status.json", '{"status": "success"}')
    desk.spec("a", Turn(status=None), setup='put .test-status.json {"status":"success"}')
    assert ending(desk.run()) == (1, "failure", "no-status")


def test_tampering_names_the_files_and_the_line_that_allows_them(desk):
    desk.write("data/a [1].txt", "1")
    desk.write("app.txt", "1")

    def tamper(sandbox):
        sandbox.files |= {"data/a [1].txt": b"2", "app.txt": b"2", "new.txt": b"3"}

    desk.spec("a", passes(meanwhile=tamper))
    result = desk.run().expect(1).result
    assert result["changedFiles"] == ["app.txt", "data/a [1].txt", "new.txt"]
    assert "changed app.txt" in result["error"]
    assert "new.txt" not in result["error"]

    desk.write("specs/a.md", f"---\n{result['error'].splitlines()[-1]}\n---\nIt works.")
    desk.run().expect(0)
    assert "`app.txt`" in desk.backend.made("agent")[-1].text


def test_ignored_files_and_caches_may_change_but_tracked_ones_may_not(desk):
    desk.write(".gitignore", "*.log\n")
    for name in ("run.log", "kept.log", "src/__pycache__/a.pyc", "node_modules/x/i.js"):
        desk.write(name, "old")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "-f", "kept.log"], check=True)
    harmless = ("put run.log x", "rm src/__pycache__/a.pyc", "put node_modules/x/i.js x")
    desk.spec("ignored", passes(runs=harmless))
    desk.spec("tracked", passes(runs=("put kept.log x",)))
    desk.spec("rules", passes(runs=("put .gitignore *",)))
    assert desk.run().verdicts == {
        "specs/ignored.md": ("success", None),
        "specs/rules.md": ("failure", "tampered"),
        "specs/tracked.md": ("failure", "tampered"),
    }


def test_the_projects_ignore_rules_do_not_free_a_submodules_files(desk):
    desk.write(".gitignore", "build/\n")
    desk.write("lib/build/run.js", "broken\n")
    for command in (
        "init -q",
        "-C lib init -q",
        "-C lib add .",
        "-C lib commit -qm Start",
        "submodule -q add ./lib lib",
    ):
        subprocess.run(["git", *command.split()], check=True)
    desk.spec("a", passes(runs=("put lib/build/run.js fixed",)))
    assert ending(desk.run()) == (1, "failure", "tampered")


def test_changes_are_judged_against_the_state_after_setup(desk):
    desk.write("config", "default\n")
    desk.spec("leaves", passes(), setup="put config test")
    desk.spec("undoes", passes(runs=("put config default",)), setup="put config test")
    assert desk.run().verdicts == {
        "specs/leaves.md": ("success", None),
        "specs/undoes.md": ("failure", "tampered"),
    }


def test_a_failure_outranks_an_error_in_the_exit_code(desk):
    desk.spec("a", api_error(400))
    desk.spec("b", fails())
    report = desk.run().expect(1).report
    assert (report["failed"], report["errors"], report["passed"]) == (2, 1, 0)


def test_without_credentials_one_message_says_what_to_do(desk, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name in "abc":
        desk.spec(name)
    outcome = desk.run().expect(3)
    assert outcome.output.count("set ANTHROPIC_API_KEY") == 1
    assert set(outcome.verdicts.values()) == {("error", "auth")}
    assert desk.backend.sandboxes == []


def test_a_401_stops_the_whole_run(desk):
    desk.spec("a", api_error(401))
    desk.spec("b", passes(meanwhile=lambda sandbox: anyio.sleep(30)))
    desk.spec("c")
    assert desk.run("-j", 2).expect(3).verdicts == {
        "specs/a.md": ("error", "auth"),
        "specs/b.md": ("skipped", "stopped"),
        "specs/c.md": ("skipped", "stopped"),
    }


def test_a_run_leaves_its_log_report_prompt_and_transcript(desk):
    desk.spec("a", Turn(status='{"status": "success", "notes": ["odd"]}', says="Looked at it."))
    outcome = desk.run("--seed", "7", "-o", "out/report.json").expect(0)

    events = outcome.events()
    assert (events[0]["type"], events[-1]["type"]) == ("plan", "summary")
    assert {(e["schema"], e["runId"], e["seed"]) for e in events} == {
        ("mdtest-events/v1", outcome.folder.name, "7")
    }
    (end,) = outcome.events("file-end")
    assert end["file"] == str(desk.path / "specs/a.md")
    assert end["counts"] == {"passed": 1, "failed": 0, "skipped": 0, "errors": 0}
    attempt = outcome.folder / "specs" / end["slug"] / "attempt-1"
    assert (attempt / "prompt.md").read_text() == desk.backend.made("agent")[0].text
    assert "Looked at it." in (attempt / "transcript.ndjson").read_text()
    assert json.loads(desk.read("out/report.json")) == outcome.report
    assert outcome.result["notes"] == ["odd"]
    assert (desk.path / ".mdtest/latest").resolve() == outcome.folder
    assert desk.read(".mdtest/.gitignore") == "*\n"


def test_the_report_can_have_stdout_to_itself(desk):
    desk.spec("a")
    outcome = desk.run("-o", "-", "--stream").expect(0)
    assert json.loads(outcome.stdout) == outcome.report
    assert "Done." in outcome.stderr


def test_the_seed_comes_from_the_commit_on_github(desk, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "abc123")
    desk.spec("a")
    assert desk.run().report["seed"] == "abc123"


def test_similar_paths_get_folders_of_their_own(desk):
    names = ["a/b.md", "a-b.md", "a b.md", "a-b.markdown", "é.md", "è.md", "x" * 240 + ".md"]
    for name in names:
        desk.write(f"specs/{name}", "It works.")
    outcome = desk.run().expect(0)
    assert len(list((outcome.folder / "specs").iterdir())) == len(names)


def test_a_fault_in_mdtest_itself_spares_the_other_results(desk):
    desk.spec("a", Turn(raises=KeyError("a bug")))
    desk.spec("b")
    outcome = desk.run().expect(3)
    assert outcome.verdicts["specs/b.md"] == ("success", None)
    assert "Traceback" not in outcome.output


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_folder_that_another_run_has_only_just_made_leaves_nothing_to_root(desk):
    desk.write("app.txt", "hello\n")
    desk.spec("a", passes("$ cat app.txt", "hello"))
    for path in (desk.path, *desk.path.rglob("*")):
        os.chown(path, 4321, 4321)
    for name in (".mdtest", "specs/__proofs__"):
        (desk.path / name).mkdir()

    assert desk.run().expect(0).result["trust"] == "proven"

    assert {path.lstat().st_uid for path in desk.path.rglob("*")} == {4321}
