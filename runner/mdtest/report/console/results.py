"""The lines that tell how one spec ended, or what a dry run plans for it."""

from collections.abc import Iterator

from mdtest.events import PlannedSpec, SpecResult
from mdtest.report import words
from mdtest.report.console.transcript import block, diff_block
from mdtest.report.fold import Spec
from mdtest.report.screen import Line, Style
from mdtest.text import one_line

INDENT = 6
_BADGES: dict[str, tuple[str, Style]] = {
    "success": ("PASS ", "green"),
    "failure": ("FAIL ", "red"),
    "error": ("ERROR", "red"),
    "skipped": ("SKIP ", "yellow"),
    "planned": ("PLAN ", "cyan"),
}
_CHECKS: dict[str, tuple[str, Style]] = {
    "passed": ("✓ ", "green"),
    "failed": ("✗ ", "red"),
    "skipped": ("- ", "dim"),
}
_MARKS: dict[str, Style] = {"rejudged": "magenta", "flaky": "yellow", "unproven": "yellow"}
_NEEDS = {
    "current": "replays its proof",
    "stale": "needs the model: its proof is stale",
    "missing": "needs the model: no proof yet",
    "damaged": "needs the model: its proof is damaged",
    "off": "needs the model: proofs are off",
}


def title(result: SpecResult) -> Line:
    line: Line = [_BADGES[result.status], " ", (result.test_file, "bold" if result.failed else "")]
    for mark in words.marks(result):
        line += ["  ", (mark, _MARKS.get(mark, "red" if result.failed else "dim"))]
    return line


def headline(spec: Spec) -> Line:
    result = spec.result
    facts = (
        words.duration(result.duration_ms) if result.attempts else "",
        words.cost(result.cost_usd) if result.cost_usd else "",
        f"{result.attempts} attempts" if result.attempts > 1 else "",
        f"from run {spec.carried_from}" if spec.carried_from else "",
    )
    return [*title(result), *((f"  {fact}", "dim") for fact in facts if fact)]


def details(spec: Spec) -> Iterator[Line]:
    """All but the error's message."""
    result = spec.result
    for check in result.checks:
        unrun = " (not run)" if check.status == "skipped" else ""
        style: Style = "" if check.status == "failed" else "dim"
        yield [" " * INDENT, _CHECKS[check.status], (one_line(check.name) + unrun, style)]
    if result.trust == "rejudged":
        yield from block(words.TRUST["rejudged"], INDENT, "magenta", "REJUDGED: ")
    for heading, diff in words.mismatches(result):
        yield [" " * INDENT, f"{heading}:"]
        yield from diff_block(diff, INDENT + 2)
    if result.flaky:
        for attempt in spec.earlier_failures:
            why = f"attempt {attempt.number} {words.outcome(attempt)}: "
            yield [" " * INDENT, (why + one_line(words.message(attempt), 300), "yellow")]
    for warning in result.warnings:
        yield from block(warning, INDENT, "yellow", "warning: ")
    for note in result.notes:
        yield from block(note, INDENT, "dim", "note: ")


def planned(result: SpecResult, plan: PlannedSpec | None, width: int) -> Line:
    line: Line = [_BADGES["planned"], f" {result.test_file:<{width}}  {result.category:<11}  "]
    if plan and plan.skip is not None:
        line.append((f"skipped: {one_line(plan.skip)}" if plan.skip else "skipped", "yellow"))
    elif plan:
        line.append((_NEEDS[plan.proof], "green" if plan.proof == "current" else ""))
    if plan and plan.depends:
        line.append((f"; after {', '.join(plan.depends)}", "dim"))
    return line
