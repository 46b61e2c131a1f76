"""Comparing a command's output with what a proof expects."""

import difflib
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from mdtest.proofs.format import without_blank_end
from mdtest.text import shorten, unix_newlines

REGEX_MARK = " (re)"
_DIFF_LINES = 60
_COMPARED_LINES = 2000
# `re` cannot be interrupted from another thread, so it runs in a process of its own. The limit is
# on CPU time, which a busy machine does not use up.
_WORKER = """
import json, re, signal, sys, warnings
warnings.simplefilter("ignore")
signal.signal(signal.SIGINT, signal.SIG_IGN)
def matches(pattern, line):
    try:
        return re.fullmatch(pattern, line) is not None
    except (re.error, OverflowError, RecursionError, ValueError):
        return False
for request in sys.stdin:
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)
    print(json.dumps([matches(*pair) for pair in json.loads(request)]), flush=True)
"""


class RunawayError(Exception):
    """A regular expression took too long."""


class Matcher:
    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None

    def align(self, expected: list[str], actual: list[str]) -> list[str]:
        """`actual`, with each line that a pattern accepts written as that pattern.

        The output matches exactly when this equals `expected`.
        """
        places = [(index, index) for index in range(min(len(expected), len(actual)))]
        if shift := len(actual) - len(expected):
            # Lines after an extra or missing one should not all show up in the diff.
            places += [(i, i + shift) for i in range(max(0, -shift), len(expected))]
        places = [(e, a) for e, a in places if expected[e].endswith(REGEX_MARK)]
        pairs = [(expected[e].removesuffix(REGEX_MARK), actual[a]) for e, a in places]
        aligned = list(actual)
        for (e, a), accepted in zip(places, self._match(pairs) if pairs else [], strict=True):
            if accepted:
                aligned[a] = expected[e]
        return aligned

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError), worker:
                pass

    def _match(self, pairs: list[tuple[str, str]]) -> list[bool]:
        if self._worker is None:
            command = [sys.executable, "-I", "-S", "-c", _WORKER]
            self._worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
            )
        assert self._worker.stdin
        assert self._worker.stdout
        try:
            self._worker.stdin.write(json.dumps(pairs).encode() + b"\n")
            self._worker.stdin.flush()
            return list(json.loads(self._worker.stdout.readline()))
        except (OSError, ValueError):
            self.close()
            raise RunawayError from None


def output_lines(text: str) -> list[str]:
    # Markdown cannot hold a NUL: its parser puts the replacement character there.
    return without_blank_end(unix_newlines(text).replace("\0", "\ufffd").split("\n"))


def diff(expected: list[str], actual: list[str], mask: Callable[[str], str]) -> list[str]:
    """A short unified diff with no headers."""
    same = next((i for i, (e, a) in enumerate(zip(expected, actual, strict=False)) if e != a), None)
    start = max((min(len(expected), len(actual)) if same is None else same) - 3, 0)
    sides = [lines[start : start + _COMPARED_LINES] for lines in (expected, actual)]
    lines = list(difflib.unified_diff(sides[0], sides[1], lineterm=""))[3:]
    shown = [
        " …" if line.startswith("@@") else shorten(mask(line), 400).replace("\n", " ")
        for line in lines[:_DIFF_LINES]
    ]
    return shown + [" … and more"] * (len(lines) > _DIFF_LINES)
