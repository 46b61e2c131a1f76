"""The step-by-step Python API."""

import asyncio
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

import mdtest
import mdtest.api
from support.project import read_events
from support.recording import Turn, fails, times_out


def open_session(desk, **more):
    return mdtest.Session(workdir=desk.path, sandbox=desk.backend, **more)


def report_of(session):
    return json.loads((session.folder / "report.json").read_text())


def test_one_call_runs_exactly_one_spec(desk):
    desk.spec("a")
    desk.spec("b.integration", depends="a.md")
    with open_session(desk, run_id="mine", seed=7, settings={"model": "m"}) as session:
        result = session.run_file("specs/b.integration.md")

    assert result.file == str(desk.path / "specs/b.integration.md")
    assert (result.category, result.status, result.timed_out) == ("integration", "success", False)
    assert (result.counts.passed, result.counts.failed) == (1, 0)
    assert isinstance(result.duration_ms, int)
    (call,) = desk.backend.made("agent")
    assert (call.env["MDTEST_RUN_ID"], call.env["MDTEST_SEED"]) == ("mine", "7")
    assert "--model=m" in call.argv
    assert (report_of(session)["ok"], report_of(session)["totalTests"]) == (True, 1)
    assert desk.backend.closed


def test_a_timeout_is_a_result_and_the_same_spec_can_run_again(desk):
    path = desk.spec("a", times_out(), fails())
    with open_session(desk) as session:
        assert session.run_file(path).timed_out
        assert session.run_file(desk.path / path).reason == "verdict"
    assert [r["reason"] for r in report_of(session)["results"]] == ["timeout", "verdict"]


def test_the_caller_may_supply_the_summary_and_it_is_written_once(desk):
    path = desk.spec("a")
    with open_session(desk) as session:
        result = session.run_file(path)
        assert session.complete(["specs/other.md"], [result, ("specs/other.md", 5)]) == 1
        with pytest.raises(mdtest.UsageError, match="complete"):
            session.run_file(path)
    (summary,) = read_events(session.folder, "summary")
    assert summary["failedFiles"] == [str(desk.path / "specs/other.md")]
    assert [entry["durationMs"] for entry in summary["topSlow"]] == [result.duration_ms, 5]
    assert report_of(session)["ok"] is False


@pytest.mark.parametrize("error", [ZeroDivisionError(), SystemExit(143), SystemExit("no")])
def test_a_program_that_breaks_off_leaves_reports_that_are_not_green(desk, error):
    path = desk.spec("a")
    session = open_session(desk)
    session.run_file(path)
    with pytest.raises(type(error)), session:
        raise error
    assert (report_of(session)["ok"], report_of(session)["passed"]) == (False, 1)


def test_a_session_that_ran_no_spec_is_not_green(desk):
    with open_session(desk) as session:
        assert session.complete() == 5
    assert report_of(session)["ok"] is False


def test_completing_while_a_spec_runs_stops_it_and_is_not_green(desk):
    async def work(sandbox):
        working.set()
        await anyio.sleep(30)

    working = threading.Event()
    with open_session(desk) as session, ThreadPoolExecutor(1) as thread:
        session.run_file(desk.spec("a"))
        late = thread.submit(session.run_file, desk.spec("b", fails(meanwhile=work)))
        assert working.wait(30)
        assert session.complete() == 3
    assert late.result().reason == "stopped"
    assert [r["reason"] for r in report_of(session)["results"]] == [None, "stopped"]


def test_an_interrupt_that_the_program_swallows_does_not_leave_the_run_green(desk):
    async def interrupt(sandbox):
        await anyio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await anyio.sleep(30)

    with open_session(desk) as session:
        session.run_file(desk.spec("a"))
        with pytest.raises(KeyboardInterrupt):
            session.run_file(desk.spec("b", Turn(meanwhile=interrupt)))
        assert session.complete() == 3


def test_bad_input_raises_and_leaves_the_session_usable(desk):
    with pytest.raises(mdtest.UsageError, match='did you mean "timeout"'):
        open_session(desk, settings={"timout": 5})
    with pytest.raises(mdtest.UsageError, match="cannot name a run"):
        open_session(desk, run_id="../x")
    with open_session(desk, run_id="once") as session:
        with pytest.raises(mdtest.UsageError, match=r"specs/gone\.md"):
            session.run_file("specs/gone.md")
        assert session.run_file(desk.spec("a")).status == "success"
    with pytest.raises(mdtest.UsageError, match="is taken"):
        open_session(desk, run_id="once")


def test_it_works_inside_a_running_event_loop(desk):
    async def main():
        with open_session(desk) as session:
            return session.run_file(desk.spec("a"))

    with ThreadPoolExecutor(1) as thread:  # a browser test may have left a loop on this one
        assert thread.submit(asyncio.run, main()).result().status == "success"


def test_init_runs_once_however_many_threads_ask(desk):
    paths = [desk.spec(str(number)) for number in range(16)]
    with open_session(desk, settings={"init": "true"}) as session, ThreadPoolExecutor(16) as pool:
        assert {result.status for result in pool.map(session.run_file, paths)} == {"success"}
    assert len(desk.backend.made("init")) == 1


def test_options_are_the_flags_of_the_same_name(desk):
    with open_session(desk, options=mdtest.Options(replay_only=True)) as session:
        assert session.run_file(desk.spec("a")).reason == "proof"


@pytest.mark.parametrize(("turns", "code", "ran"), [((), 0, 2), ((fails(),), 1, 1)])
def test_the_loop_in_the_manual_gates_integration_on_unit(desk, monkeypatch, turns, code, ran):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    monkeypatch.setattr(mdtest.api, "make_backend", lambda name: desk.backend)
    specs = [desk.spec("unit/z", *turns), desk.spec("integration/a")]
    with pytest.raises(SystemExit) as ended:
        exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
    assert (ended.value.code, desk.backend.judged) == (code, specs[:ran])
