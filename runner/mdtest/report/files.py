"""The reports that a run writes: those of its own folder, and those that were asked for."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mdtest.errors import MdtestError, UsageError
from mdtest.events import FileEnd, Happening, Output, PhaseStart, Plan, Progress
from mdtest.files import make_folder, replacing, write_file
from mdtest.report.fold import Run
from mdtest.report.formats import render
from mdtest.report.screen import silence
from mdtest.results.folder import RunFolder

_STDOUT = "-"
_STDOUT_NAMES = (_STDOUT, "/dev/stdout")
_IN_FOLDER = {
    "json": "report.json",
    "junit": "junit.xml",
    "markdown": "summary.md",
    "html": "report.html",
}


@dataclass(frozen=True)
class Outputs:
    """Where to write further reports. "-" is stdout."""

    json: str | None = None
    junit: str | None = None
    nunit: str | None = None
    ctrf: str | None = None

    @property
    def uses_stdout(self) -> bool:
        return any(given in _STDOUT_NAMES for given in _requested(self).values())

    @property
    def files(self) -> list[str]:
        """Those that are replaced."""
        places = (_place(given) for given in _requested(self).values() if given)
        return [place for place in places if not _is_stream(place)]

    def check(self) -> None:
        """Make the folders, or raise UsageError, before a run spends anything."""
        problems = []
        taken: dict[str, str] = {}
        for name, given in _requested(self).items():
            flag = "--output" if name == "json" else f"--{name}"
            if "\0" in given or not given:
                problems.append(f"{flag}: {given!r} is no path; name a file, or - for stdout")
                continue
            place = _place(given)
            if place in taken and place != os.devnull:
                problems.append(
                    f"{flag} {given}: {taken[place]} writes there too; give each a file"
                )
            elif fault := _prepare(given):
                problems.append(f"{flag} {given}: {fault}")
            taken[place] = flag
        if problems:
            raise UsageError(*problems)


class Reports:
    """Listens to a run, and writes its reports."""

    def __init__(self, folder: RunFolder | None, outputs: Outputs) -> None:
        self._run = Run(folder)
        self._places = {name: _place(given) for name, given in _requested(outputs).items()}
        self._failures: list[str] = []
        self._warming: threading.Thread | None = None

    def __call__(self, happening: Happening) -> None:
        if isinstance(happening, Output | Progress) or not (self._run.folder or self._places):
            return
        self._run.add(happening)
        if isinstance(happening, Plan):
            self._remove_old_outputs()
        elif isinstance(happening, PhaseStart) and not self._warming:
            # Compiling the page takes longer than writing all reports, and now the engine is busy.
            self._warming = threading.Thread(target=_warm_up, daemon=True)
            self._warming.start()
        elif isinstance(happening, FileEnd) and self._run.folder:
            self._write_spec(self._run.folder, happening.result.slug)

    def finish(self) -> list[str]:
        """Write every report that can be written, and return a message for each other one."""
        if self._warming:
            self._warming.join()
        targets = list(self._places.items())
        if folder := self._run.folder:
            targets[:0] = [(name, str(folder.path / file)) for name, file in _IN_FOLDER.items()]
            targets.sort(key=lambda target: target[0] == "html")  # the largest gets what is left
        failures = self._failures[:1]
        for name, place in targets:
            try:
                _write(render(name, self._run), place)
            except Exception as error:  # one reporter's fault must not lose the others
                failures.append(_failure("stdout" if place == _STDOUT else place, error))
        return failures

    def _remove_old_outputs(self) -> None:
        # If this run is killed, an earlier run's green report must not stand in for it.
        for place in self._places.values():
            if not _is_stream(place):
                with suppress(OSError):
                    os.unlink(place)

    def _write_spec(self, folder: RunFolder, slug: str) -> None:
        from mdtest.report.nunit import render_spec

        try:
            write_file(
                folder.spec(slug) / "nunit.xml", render_spec(self._run, self._run.spec(slug))
            )
        except Exception as error:  # the run goes on
            self._failures.append(_failure(f"{folder.path}/specs/{slug}/nunit.xml", error))


def print_report(chunks: Iterable[bytes]) -> None:
    """For a command whose whole output this is. A reader may stop early, as `head` does."""
    try:
        _print(chunks)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise MdtestError(_failure("stdout", error)) from None


def _warm_up() -> None:
    with suppress(Exception):  # `finish` meets the same fault, and reports it
        from mdtest.report import html

        html.template()


def _write(chunks: Iterable[bytes], place: str) -> None:
    if place == _STDOUT:
        _print(chunks)
        return
    with open(place, "ab") if _is_stream(place) else replacing(Path(place)) as file:
        file.writelines(chunks)


def _print(chunks: Iterable[bytes]) -> None:
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.writelines(chunks)
        else:
            sys.stdout.writelines(chunk.decode() for chunk in chunks)
        sys.stdout.flush()
    except OSError:
        silence(sys.stdout)
        raise


def _requested(outputs: Outputs) -> dict[str, str]:
    return {name: os.fspath(given) for name, given in vars(outputs).items() if given is not None}


def _place(given: str) -> str:
    if given in _STDOUT_NAMES:
        return _STDOUT
    path = os.path.expanduser(given)
    return os.path.abspath(path) if _is_stream(path) else os.path.realpath(path)


def _is_stream(place: str) -> bool:
    """A device or a pipe is written into; replacing it would destroy it."""
    if place in (_STDOUT, "/dev/stderr") or place.startswith(("/dev/fd/", "/proc/")):
        return True
    return os.path.exists(place) and not os.path.isfile(place)


def _prepare(given: str) -> str | None:
    """What is wrong with a path, if anything."""
    place = _place(given)
    if place == _STDOUT:
        return None
    if os.path.isdir(place) or given.endswith("/"):
        return "is a folder; name a file"
    if given.lower().endswith((".md", ".markdown")):
        return "looks like a spec, which the report would replace; name a .json or .xml file"
    if _is_stream(place):
        return None if os.access(place, os.W_OK) else "cannot be written; name another file"
    try:
        tempfile.TemporaryFile(dir=make_folder(Path(place).parent)).close()
        with suppress(FileNotFoundError):
            os.lstat(place)  # a name that is too long shows only here
    except FileExistsError as error:
        return f"{error.filename} is not a folder; name another file"
    except OSError as error:
        return f"cannot be written: {error.strerror}; name another file"
    return None


def _failure(place: str, error: Exception) -> str:
    cause = error.strerror if isinstance(error, OSError) else None
    return f"{place}: report not written: {cause or repr(error)}"
