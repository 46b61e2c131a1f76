"""What the console, summary.md, JUnit and report.json say of requirements and changed proofs."""

import json

import pytest

from mdtest import events as e
from support import shop_run
from support.runs import result

TEXT_REPORTS = ("summary.md", "junit.xml")


def outputs(run):
    return [run.printed, *map(run.read, TEXT_REPORTS)]


def test_every_output_counts_the_requirements_and_names_the_rest(record):
    run = record().play([shop_run.replayed("pay")])
    for text in outputs(run):
        assert "2 of 3 requirements shown" in text
        assert "R3 not shown (no command sees mail): A receipt is sent by post." in text
        assert "The total is the sum" not in text
    assert json.loads(run.read("report.json"))["results"][0]["requirements"][1] == {
        "id": "R2",
        "text": "The total is the sum of the prices.",
        "checks": ["Sums the cart"],
        "state": "shown",
        "reason": None,
    }


def test_a_proof_that_cites_nothing_gets_no_count(record):
    unknown = [e.RequirementResult(id="R1", text="It works.", state="unknown")]
    for text in outputs(record().play([result("old", requirements=unknown)])):
        assert "requirement" not in text


@pytest.mark.parametrize("failure", [{}, {"status": "failure", "reason": "proof", "error": "x"}])
def test_a_changed_proof_is_shown_old_against_new_with_what_it_lost(record, failure):
    run = record().play([shop_run.rejudged(**failure)])
    for text in outputs(run):
        assert "old proof (-) against new (+)" in text
        assert "-$ shop add tea -1" in text
        assert "expected (-)" not in text
        plain = text.replace("*", "").replace("`", "")
        assert "dropped check: Refuses a negative price" in plain
        assert "loosened check: Adds an item" in plain
        assert "lost fault: R2: the total is always 12.50" in plain
    assert "weaker than the old proof" in run.printed
    assert ("mdtest accept --from" in run.read("summary.md")) == bool(failure)
    assert (f"accept --from {run.folder.path} specs/cart.md" in run.printed) == bool(failure)
    reported = json.loads(run.read("report.json"))["results"][0]
    assert reported["review"]["dropped"] == ["Refuses a negative price"]
    assert reported["review"]["lostFaults"] == ["R2: the total is always 12.50"]


def test_a_pass_whose_proof_is_not_committed_says_so(record):
    quiet = record("stored").play([result("a", trust="proven")])
    run = record().play([result("a", trust="proven", proof_uncommitted=True)])
    assert not any("not committed" in text for text in outputs(quiet))
    assert all("not committed" in text for text in outputs(run))
    assert f"mdtest accept --from {run.folder.path}" in run.printed


def test_a_first_proof_that_locked_refuses_comes_with_the_command_that_takes_it(record):
    refused = result("a", "failure", reason="proof", trust="proven", error="locked", judged=True)
    run = record().play([refused])
    for name in ("summary.md", "report.html"):
        assert "mdtest accept --from .mdtest/runs/run-1 specs/a.md" in run.read(name)
    assert "end of the transcript" not in run.printed


def test_a_proof_that_held_on_its_second_run_is_flaky_with_no_word_of_a_retry(record):
    run = record().play([result("a", trust="proven", flaky=True)])
    for text in (run.printed, run.read("summary.md")):
        assert "its proof differed once, and then held unchanged" in text


def test_the_control_run_is_labelled_and_is_no_part_of_a_failures_transcript(record):
    spec = result("a", "failure", reason="proof", error="it proves nothing", judged=True)
    entries = [
        e.Entry(kind="text", text="it looks right"),
        e.Entry(kind="tool-result", text="no such file", phase="empty-check"),
    ]
    plain, streamed = record("plain"), record("streamed", stream=True)
    for run in (plain, streamed):
        run.spec(spec, entries=entries)
    assert "it looks right" in plain.printed
    assert "no such file" not in plain.printed
    assert "[control run in an empty workspace, where errors are expected]" in streamed.printed


def test_refused_hosts_come_with_the_line_that_allows_them(record):
    run = record().play([result("a", refused_hosts=["pypi.org", "files:8080"])])
    assert all('allow_hosts = ["pypi.org", "files:8080"]' in text for text in outputs(run))
    assert json.loads(run.read("report.json"))["results"][0]["refusedHosts"][0] == "pypi.org"


def test_a_failed_check_brings_the_apps_log_and_mentions_its_screenshot(record):
    run = record().play([shop_run.differs()])
    assert "WARNING rounding the cents" in run.printed
    assert "WARNING rounding the cents" in run.read("summary.md")
    assert "has a screenshot of `Sums the cart`" in run.read("summary.md")


@pytest.mark.parametrize(("known", "total"), [(0.04, "at least $0.04"), (0, "unknown")])
def test_a_total_with_an_unknown_part_is_at_least_the_known_sum(record, known, total):
    run = record().play([result("a", cost_usd=known), result("b", cost_usd=None)])
    for text in (run.printed, run.read("summary.md"), run.read("report.html")):
        assert f"cost {total}" in text
    assert json.loads(run.read("report.json"))["costUsd"] is None


def test_many_changed_proofs_still_fit_in_a_comment(record):
    long = "é" * 500
    gaps = [e.RequirementResult(id="R1", text=long, state="missing", reason=long)] * 40
    review = e.ProofReview(diff=f"+{long}\n" * 99, dropped=[long] * 40)
    fields = {"review": review, "requirements": gaps, "proof_uncommitted": True}
    specs = [
        result(
            f"s{n}",
            "failure" if n % 2 else "success",
            error=str(n),
            test_file=f"{n}{long}",
            **fields,
        )
        for n in range(30)
    ]
    summary = record().play(specs).read("summary.md")
    assert len(summary.encode()) < 65_536
    assert "15 proofs not committed" in summary
