"""The moving part of a terminal: progress, and what each running spec is doing."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from mdtest.events import (
    AttemptEnd,
    FileEnd,
    FileStart,
    Happening,
    Listener,
    Output,
    PhaseStart,
    Plan,
    Progress,
    Summary,
)
from mdtest.report import words
from mdtest.report.commands import defuse
from mdtest.report.screen import Screen
from mdtest.text import one_line

_PHASES = {
    "init": "running init",
    "sandbox": "starting the sandbox",
    "setup": "running setup",
    "replay": "replaying the proof",
    "agent": "the agent is judging",
    "check": "checking the new proof",
    "empty-check": "checking that the proof needs the project",
    "teardown": "running teardown",
}
_STYLES = {"failed": "red", "error": "red", "passed": "green", "skipped": "yellow"}


@dataclass
class _Task:
    label: str
    action: str = "starting"
    since: float = field(default_factory=time.monotonic)


class _Board:
    """Changed by the run's threads and drawn by rich's, which works on copies."""

    def __init__(self, screen: Screen, console: Console) -> None:
        self._screen = screen
        self._console = console
        self._began = time.monotonic()
        self._total = 0
        self._ended = Counter(dict.fromkeys(_STYLES, 0))
        self._tasks: dict[str, _Task] = {}

    def hear(self, happening: Happening) -> None:
        match happening:
            case Plan():
                self._total = len(happening.specs)
            case Progress(done=True):
                self._tasks.pop(f"/{happening.task}", None)
            case Progress():  # no slug holds a slash
                task = self._tasks.setdefault(f"/{happening.task}", _Task(happening.task))
                task.action = happening.text
            case FileStart():
                self._tasks[happening.slug] = _Task(happening.test_file)
            case PhaseStart():
                self._act(happening.slug, _PHASES[happening.phase])
            case Output(entry=entry) if entry.kind != "tool-result" and entry.text.strip():
                tool = words.tool_prompt(entry) if entry.kind == "tool-call" else ""
                self._act(happening.slug, tool + entry.text[:500])
            case AttemptEnd(retry_in_ms=int()):
                self._act(happening.slug, "waiting to try again")
            case FileEnd():
                self._tasks.pop(happening.slug, None)
                self._tasks.pop("", None)
                self._ended[words.status(happening.result)] += 1

    def _act(self, slug: str, action: str) -> None:
        if not slug:
            self._tasks.setdefault("", _Task("init"))
        elif action != _PHASES["init"]:
            self._tasks.pop("", None)
        if task := self._tasks.get(slug):
            task.action = action

    def __rich__(self) -> RenderableType:
        now, tasks = time.monotonic(), list(self._tasks.values())
        frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏" if self._screen.unicode else "-\\|/"
        spinner = frames[int(now * 8) % len(frames)]
        room, width = max(self._console.height - 5, 1), self._console.width
        labels = [self._text(task.label, max(width // 2, 10)) for task in tasks[:room]]
        widest = max(map(len, labels), default=0)
        rows = [
            Text.assemble(
                (f"{spinner} ", "cyan"),
                label.ljust(widest),
                (f" {_since(task.since, now):>7}  ", "cyan"),
                (self._text(task.action, 300), "dim"),
                no_wrap=True,
                overflow="ellipsis" if self._screen.unicode else "crop",
            )
            for label, task in zip(labels, tasks, strict=False)
        ]
        if len(tasks) > room:
            rows.append(Text(f"  and {len(tasks) - room} more", "dim"))
        return Group(Text(), *rows, self._progress(now))

    def _progress(self, now: float) -> Table:
        ended = self._ended.copy()
        done = ended.total()
        counts = Text(f"{done}/{self._total}" if self._total else f"{done} done", "bold")
        for status, style in _STYLES.items():
            if ended[status]:
                counts.append(f"  {ended[status]} {status}", f"not bold {style}")
        counts.append(f"  {_since(self._began, now)}", "not bold dim")
        style = "red" if ended["failed"] or ended["error"] else "green"
        bar = ProgressBar(self._total or None, done, 24, complete_style=style, finished_style=style)
        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=24)
        grid.add_column(no_wrap=True, overflow="crop")
        grid.add_row(bar, counts)
        return grid

    def _text(self, text: str, limit: int) -> str:
        return self._screen.encodable(defuse(one_line(text, limit)))


class _Stream:
    """The screen as the file that rich asks for, so that rich never meets a broken pipe."""

    def __init__(self, screen: Screen) -> None:
        self.write = screen.write
        self.encoding = screen.encoding

    def flush(self) -> None:
        """Every write flushes."""


@contextmanager
def live_view(screen: Screen) -> Iterator[Listener]:
    console = Console(
        file=cast(IO[str], _Stream(screen)),
        force_terminal=True,
        force_interactive=True,
        color_system="auto" if screen.color else None,
    )
    board = _Board(screen, console)
    live = Live(
        board,
        console=console,
        transient=True,
        refresh_per_second=8,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    def stop() -> None:
        live.stop()
        screen.emit = screen.write

    def hear(happening: Happening) -> None:
        board.hear(happening)
        if isinstance(happening, Summary):
            stop()

    live.start(refresh=True)
    screen.emit = lambda text: console.print(Segments([Segment(text)]), end="", crop=False)
    try:
        yield hear
    finally:
        stop()


def _since(then: float, now: float) -> str:
    return words.duration(int((now - then) * 1000))
