"""mdtest watch"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mdtest.cli.common import open_project, project_options
from mdtest.errors import NoSpecsError, UsageError
from mdtest.text import one_line, plural, printable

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
    from mdtest.plan.saves import Saves, affected_by_saves
    from mdtest.specs.discovery import discover
    from mdtest.specs.workdir import PROOFS_FOLDER

    count = next((n for n, word in enumerate(arguments) if word.startswith("-")), len(arguments))
    paths, flags = arguments[:count], [*([] if judge else ["--replay-only"]), *arguments[count:]]
    project = open_project(workdir, results_dir)
    discover(project, paths)
    runs, saves = _Runs(), Saves(project.workdir)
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
            project = open_project(str(project.workdir), results_dir)
            specs = affected_by_saves(project, paths, unanswered)
        except (UsageError, NoSpecsError) as error:
            # What was saved stays due until the spec or the settings are mended.
            click.echo(printable(str(error)), err=True)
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
        if saved and _any_soft(project, files, flags):
            _say("passing over changes made during a run with soft isolation")
            saved = set()
        _say("watching")


class _Runs:
    """Starts each run as a child, and on a signal lets it clean up before ending too."""

    def __init__(self) -> None:
        self._child: int | None = None
        self._ending: int | None = None
        for number in _ENDINGS:
            signal.signal(number, self._end)

    def run(self, project: Project, flags: Sequence[str], files: Sequence[str]) -> None:
        import subprocess

        where = ("--workdir", str(project.workdir), "--results-dir", str(project.results_dir))
        # In a session of its own, the child gets Ctrl-C once, from here, rather than twice.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "mdtest", "run", *where, *flags, "--", *files],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            self._child = child.pid
            child.wait()
            self._child = None
        if self._ending is not None:
            sys.exit(128 + self._ending)

    def _end(self, number: int, _: object) -> None:
        if self._child is None:
            # An exception raised inside watchfiles would come out as a KeyboardInterrupt.
            os._exit(128 + number)
        self._ending = number
        os.kill(self._child, signal.SIGTERM if number == signal.SIGHUP else number)


def _any_soft(project: Project, files: Sequence[str], flags: Sequence[str]) -> bool:
    from mdtest.plan.suite import load_suite

    if any(flag.lower() in ("soft", "--isolation=soft") for flag in flags):
        return True
    try:
        return any(spec.soft for spec in load_suite(project, files)[0].specs.values())
    except UsageError:
        return project.settings.isolation == "soft"


def _say(message: str) -> None:
    click.echo(f"mdtest: {printable(message)}", err=True)
