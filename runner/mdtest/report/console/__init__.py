"""A run as it happens: a live view on a terminal, plain lines anywhere else."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from mdtest.events import Happening, Listener, Plan, Progress
from mdtest.report.console.narrator import Narrator
from mdtest.report.screen import Screen
from mdtest.results.folder import RunFolder


@contextmanager
def open_console(
    file: TextIO, *, folder: RunFolder | None, stream: bool, verbose: bool, durations: int | None
) -> Iterator[Listener]:
    screen = Screen(file)
    narrator = Narrator(
        folder, stream=stream, verbose=verbose, durations=durations, live=screen.terminal
    )
    watchers: list[Listener] = []

    def listen(happening: Happening) -> None:
        starts = isinstance(happening, Progress) or (
            isinstance(happening, Plan) and not happening.dry_run
        )
        if starts and screen.terminal and not watchers:
            from mdtest.report.console.live import live_view

            watchers.append(stack.enter_context(live_view(screen)))
        for watcher in watchers:
            watcher(happening)
        screen.show(narrator.tell(happening))

    with screen.guarded(), ExitStack() as stack:
        try:
            yield listen
        finally:
            screen.show(narrator.leftovers())
