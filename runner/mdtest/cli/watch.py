"""mdtest watch"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from mdtest.cli.common import open_project, project_options, say
from mdtest.errors import NoSpecsError, UsageError
from mdtest.text import one_line, plural

if TYPE_CHECKING:
    from mdtest.specs.project import Project

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command("watch")
@click.argument("arguments", nargs=-1, metavar="[PATH]... [-- RUN_FLAGS]")
@click.option("--judge", is_flag=True, help="Call the model where no proof holds.")
@project_options
def command(
    arguments: tuple[str, ...], judge: bool, workdir: str | None, results_dir: str | None
) -> None:
    """Rerun the affected specs whenever a file is saved.

    Only proofs are replayed, unless --judge is given. Flags after -- go to each `mdtest run`.
    """
    from mdtest.cli import run
    from mdtest.cli.flags import take_settings
    from mdtest.cli.outputs import take_outputs
    from mdtest.plan.saves import Saves, affected_by_saves
    from mdtest.plan.suite import Filters
    from mdtest.specs.discovery import discover
    from mdtest.specs.workdir import PROOFS_FOLDER

    count = next((n for n, word in enumerate(arguments) if word.startswith("-")), len(arguments))
    paths, flags = arguments[:count], [*([] if judge else ["--replay-only"]), *arguments[count:]]
    given = run.command.make_context("mdtest run", list(flags)).params
    settings, results_dir = take_settings(given), given["results_dir"] or results_dir
    filters = Filters(given["keywords"], given["tags"], given["category"])
    project = open_project(given["workdir"] or workdir, results_dir, settings)
    discover(project, paths)
    reports = set(map(project.relative, take_outputs(given).files))
    runs, saves = _Runs(), Saves(project.workdir, reports)
    _say(
        f"watching {project.workdir}" + ("" if judge else " (replay only; --judge calls the model)")
    )
    saved: set[str] = set()
    unanswered: set[str] = set()
    while True:
        if not (saved := saved or saves.take(project)):
            continue
        saved, unanswered = set(), unanswered | saved
        try:
            project = open_project(str(project.workdir), results_dir, settings)
            specs = affected_by_saves(project, paths, filters, unanswered)
        except (UsageError, NoSpecsError) as error:
            # What was saved stays due until the spec or the settings are mended.
            say(str(error), err=True)
            continue
        first, unanswered = min(unanswered), set()
        if not specs:
            continue
        _say(f"{one_line(first)} changed: running {plural(len(specs), 'spec')}")
        files = [os.path.relpath(project.workdir / spec) for spec in specs]
        runs.run(project, flags, files)
        # What a run itself writes must not start the next: its proofs, and with soft
        # isolation anything at all.
        saved = {path for path in saves.take(project) if PROOFS_FOLDER not in path.split("/")}
        if saved and _any_soft(project, files):
            _say("passing over changes made during a run with soft isolation")
            saved = set()
        _say("watching")


class _Runs:
    """Starts each run as a child, and on a signal lets it clean up before ending too."""

    def __init__(self) -> None:
        self._is_running = False
        self._child: int | None = None
        self._ending: int | None = None
        for number in _ENDINGS:
            signal.signal(number, self._end)

    def run(self, project: Project, flags: Sequence[str], files: Sequence[str]) -> None:
        import subprocess

        where = ("--workdir", str(project.workdir), "--results-dir", str(project.results_dir))
        self._is_running = True
        # In a session of its own, the child gets Ctrl-C once, from here, rather than twice.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "mdtest", "run", *where, *flags, "--", *files],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            early, self._child = self._ending, child.pid
            if early is not None:
                self._end(early, None)
            child.wait()
        self._is_running, self._child = False, None
        if self._ending is not None:
            sys.exit(128 + self._ending)

    def _end(self, number: int, _: object) -> None:
        if not self._is_running:
            # An exception raised inside watchfiles would come out as a KeyboardInterrupt.
            os._exit(128 + number)
        self._ending = number
        if self._child is not None:  # else it is starting, and `run` passes the signal on
            with suppress(ProcessLookupError):
                os.kill(self._child, signal.SIGTERM if number == signal.SIGHUP else number)


def _any_soft(project: Project, files: Sequence[str]) -> bool:
    from mdtest.plan.suite import load_suite

    try:
        return any(spec.soft for spec in load_suite(project, files)[0].specs.values())
    except UsageError:
        return project.settings.isolation == "soft"


def _say(message: str) -> None:
    say(f"mdtest: {message}", err=True)
