"""A run as it happens: a live view on a terminal, plain lines anywhere else."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from mdtest.events import Happening, Listener, Plan, Progress
from mdtest.report.console.formatter import LineFormatter
from mdtest.report.screen import Screen
from mdtest.results.folder import RunFolder


@contextmanager
def open_console(
    file: TextIO, *, folder: RunFolder | None, stream: bool, verbose: bool, durations: int | None
) -> Iterator[Listener]:
    screen = Screen(file)
    formatter = LineFormatter(
        folder, stream=stream, verbose=verbose, durations=durations, live=screen.terminal
    )
    live_view: Listener | None = None

    def listen(happening: Happening) -> None:
        nonlocal live_view
        starts = isinstance(happening, Progress) or (
            isinstance(happening, Plan) and not happening.dry_run
        )
        if starts and screen.terminal and live_view is None:
            from mdtest.report.console.live import LiveView

            live_view = stack.enter_context(LiveView(screen))
        if live_view is not None:
            live_view(happening)
        screen.show(formatter.format(happening))

    with screen.ci_commands_disabled(), ExitStack() as stack:
        try:
            yield listen
        finally:
            screen.show(formatter.flush())
