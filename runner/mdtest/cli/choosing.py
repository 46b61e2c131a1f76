"""The flags that narrow a run: by a git ref, by earlier results, and by shard."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import click

from mdtest.cli.common import Command
from mdtest.errors import UsageError
from mdtest.text import plural

if TYPE_CHECKING:
    from mdtest.events import Notice, Shard
    from mdtest.plan.suite import Suite
    from mdtest.run.resume import Finished
    from mdtest.specs.project import Project

_OPTIONS = (
    click.option("--since", metavar="REF", help="Only specs that the changes since REF affect."),
    click.option("--failed", is_flag=True, help="Only specs that did not pass last time."),
    click.option("--resume", is_flag=True, help="Finish a run that was killed or stopped."),
    click.option("--shard", metavar="I/N", help="Only the Ith of N parts of the suite."),
    click.option("--timings", metavar="REPORT", help="Balance shards by a report's durations."),
)


def choosing_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass
class Choice:
    paths: list[str]
    notices: list[Notice] = field(default_factory=list)
    shard: Shard | None = None
    finished: dict[str, Finished] = field(default_factory=dict)
    """Results that a resumed run takes over, each only if it still holds."""

    def say(self, message: str, level: Literal["info", "warning"] = "info") -> None:
        from mdtest.events import Notice

        self.notices.append(Notice(level=level, message=message))

    def warn(self, message: str) -> None:
        self.say(message, "warning")

    def keep(self, wanted: set[str], flag: str) -> None:
        kept = [path for path in self.paths if path in wanted]
        self.say(f"{flag} selects {len(kept):,} of {plural(len(self.paths), 'spec')}")
        self.paths = kept


def choose(
    project: Project,
    suite: Suite,
    matching: list[str],
    *,
    since: str | None,
    failed: bool,
    resume: bool,
    shard: str | None,
    timings: str | None,
) -> Choice:
    """Each flag narrows what the others leave."""
    if timings is not None and shard is None:
        raise UsageError("--timings balances shards; add --shard I/N")
    choice = Choice(list(matching))
    if shard is not None:
        # Split before anything else narrows, since history differs from machine to machine.
        _by_shard(choice, suite, shard, timings)
    if since is not None:
        _by_changes(choice, project, suite, since)
    if failed:
        _by_history(choice, project)
    if resume:
        is_narrowed = shard is not None or since is not None or failed
        _resume(choice, project, suite, is_narrowed=is_narrowed)
    return choice


def _by_shard(choice: Choice, suite: Suite, shard: str, report: str | None) -> None:
    from mdtest.plan.shard import parse_shard, read_timings, take_shard

    index, total = parse_shard(shard)
    timings = {} if report is None else read_timings(report)
    if report is not None and timings.keys().isdisjoint(choice.paths):
        choice.warn(f"{report}: times none of these specs, so shards are balanced by count")
    mine, choice.shard = take_shard(suite.ordered(choice.paths), index, total, timings)
    choice.keep(mine, f"--shard {index}/{total}")


def _by_changes(choice: Choice, project: Project, suite: Suite, ref: str) -> None:
    from mdtest.plan.changes import changes_since
    from mdtest.plan.coverage import coverage_of
    from mdtest.plan.selection import Selector
    from mdtest.plan.walk import DeadGlobs

    changes, selector = changes_since(project.workdir, ref), Selector(project)
    for warning in changes.warnings:
        choice.warn(warning)
    for path, spec in suite.specs.items():
        selector.put(path, coverage_of(project, spec))
    affected, dead_globs = set(selector.affected(changes.paths)), DeadGlobs(project)
    for path in choice.paths:
        for warning in () if path in affected else dead_globs.warnings(suite.specs[path]):
            choice.warn(warning)
    choice.keep(affected, "--since")


def _by_history(choice: Choice, project: Project) -> None:
    from mdtest.results.folder import ResultsFolder
    from mdtest.store.history import History, StoreError

    try:
        passed = History(ResultsFolder(project.results_dir), choice.warn).passed_last()
    except StoreError as error:
        choice.warn(str(error))
        passed = {}
    if passed:
        choice.keep({path for path in passed if not passed[path]}, "--failed")
    else:
        choice.warn("--failed: no earlier result is known, so every spec runs")


def _resume(choice: Choice, project: Project, suite: Suite, *, is_narrowed: bool) -> None:
    from mdtest.results.folder import ResultsFolder
    from mdtest.run.resume import find_interrupted, unknown_to
    from mdtest.store.history import History

    History(ResultsFolder(project.results_dir), choice.warn).refuse_newer()
    wanted = {spec.path for spec in suite.ordered(choice.paths)}
    if (interrupted := find_interrupted(project, wanted)) is None:
        choice.warn("--resume: no run of these specs was left unfinished, so this starts afresh")
        return
    plan, choice.finished = interrupted.plan, interrupted.finished
    choice.say(f"resuming run {plan.run_id}")
    if is_narrowed:
        return
    planned = {spec.test_file for spec in plan.specs}
    new = unknown_to(plan, project, set(choice.paths) - planned)
    if missing := planned - wanted:
        choice.warn(
            f"--resume leaves out {plural(len(missing), 'spec')} of that run, such as "
            f"{min(missing)}; give the same paths and filters as before"
        )
    elif not new:
        choice.shard = plan.shard
    if not planned.isdisjoint(choice.paths):
        choice.keep(planned | new, "--resume")
