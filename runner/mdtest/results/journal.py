"""A run's one event stream: stamped, logged as it happens, and passed to the listeners."""

import fcntl
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mdtest.events import Happening, Listener, Notice, Output, Progress, Summary, now
from mdtest.files import append, create, write_file
from mdtest.results.folder import RunFolder


def masked(listener: Listener, mask: Callable[[str], str]) -> Listener:
    """A listener that first masks notices and progress, which quote engines and builds."""

    def emit(happening: Happening) -> None:
        if isinstance(happening, Notice):
            happening = happening.model_copy(update={"message": mask(happening.message)})
        elif isinstance(happening, Progress):
            happening = replace(happening, text=mask(happening.text))
        listener(happening)

    return emit


class Journal:
    def __init__(
        self,
        folder: RunFolder | None,
        run_id: str,
        seed: str,
        *,
        reports: Listener,
        watchers: Sequence[Listener] = (),
        reserve: int = 0,
        on_disk_fault: Callable[[], None] = lambda: None,
    ) -> None:
        """With no folder nothing is logged. `reserve` bytes are held for the reports."""
        self._stamp = {"run_id": run_id, "seed": seed}
        self._reports, self._watchers, self._on_disk_fault = reports, watchers, on_disk_fault
        self._lock = threading.RLock()
        self._folder = folder
        self._log = self._reserve = None
        self._unwritten = b""
        self._ended = False
        self._said: set[str] = set()
        self.faulty = False
        """Whether something went wrong beyond any one spec."""
        self.disk_failed = False
        if folder:
            self._log = create(folder.events_file)
            with suppress(OSError):  # the lock tells others a live run from a killed one
                fcntl.flock(self._log, fcntl.LOCK_EX)
            with suppress(OSError, AttributeError):
                self._reserve = tempfile.TemporaryFile(dir=folder.path)  # noqa: SIM115
                os.posix_fallocate(self._reserve.fileno(), 0, reserve)

    def emit(self, happening: Happening) -> None:
        """What comes after the summary is only shown, so that the log's reports are final."""
        with self._lock:
            if isinstance(happening, Notice):
                if happening.message in self._said:
                    return
                self._said.add(happening.message)
                self.faulty |= happening.level == "error"
            fault = None
            if not isinstance(happening, Output | Progress):
                happening = happening.model_copy(update={**self._stamp, "timestamp": now()})
                if not self._ended:
                    self._ended = isinstance(happening, Summary)
                    if self._log:
                        fault = self._write(happening.model_dump_json().encode() + b"\n")
                    self._reports(happening)
            for watcher in self._watchers:
                watcher(happening)
            if fault:
                self._disk_fault(fault)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Around a write into the run's folder: a full disk stops the run, not the thread."""
        try:
            yield
        except OSError as error:
            with self._lock:
                self._disk_fault(error)

    def insist(self, path: Path, content: str) -> None:
        """Write a small file that matters as much as the log, in the reserve's room if need be."""
        for _ in range(2):
            with self.saving():
                write_file(path, content)
                break

    def release_reserve(self) -> None:
        if self._reserve:
            self._reserve.close()

    def close(self) -> None:
        self.release_reserve()
        if self._log:
            self._log.close()

    def _write(self, line: bytes) -> OSError | None:
        assert self._log
        self._unwritten += line
        fault = None
        for _ in range(2):
            try:
                append(self._log, self._unwritten)
            except OSError as error:
                fault = error
                self.release_reserve()
            else:
                self._unwritten = b""
                break
        return fault

    def _disk_fault(self, error: OSError) -> None:
        if not self.disk_failed and self._folder:
            self.disk_failed = True
            self.release_reserve()
            self._on_disk_fault()
            message = (
                f"{self._folder.path}: cannot be written ({error.strerror}), so the run stops; "
                "free some space, or name another --results-dir"
            )
            self.emit(Notice(level="error", message=message))
