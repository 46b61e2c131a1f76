"""A run's event stream and files: masked, written as they happen, and passed to the listeners."""

import fcntl
import logging
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, BinaryIO

from mdtest.events import Happening, Listener, Notice, Output, Progress, Summary, now
from mdtest.files import append, create, write_file
from mdtest.results.build_clock import BuildClock
from mdtest.results.folder import RunFolder
from mdtest.secrets import Secrets

logger = logging.getLogger(__name__)


class Journal:
    """Nothing is written outside `writing`. Events are emitted on the event loop only."""

    def __init__(
        self,
        folder: RunFolder,
        seed: str,
        secrets: Secrets,
        *,
        reports: Listener = lambda event: None,
        watchers: Sequence[Listener] = (),
    ) -> None:
        self.folder, self.secrets, self.mask = folder, secrets, secrets.mask
        self._stamp = {"run_id": folder.path.name, "seed": seed}
        self._reports, self._watchers = reports, watchers
        self._log: BinaryIO | None = None
        self._reserve: IO[bytes] | None = None
        self._unwritten = b""
        self._ended = False
        self._said: set[str] = set()
        self.build_clock = BuildClock()
        self.has_error = False
        """Whether something went wrong beyond any one spec."""
        self.is_writing = False
        """False also once the disk has failed."""

    @contextmanager
    def writing(self, reserve: int, on_disk_error: Callable[[], None]) -> Iterator[None]:
        """Keep the log in the run's folder. `reserve` bytes are held back for the reports."""
        with create(self.folder.events_file) as self._log:
            self.is_writing, self._on_disk_error = True, on_disk_error
            with suppress(OSError):  # the lock tells others a live run from a killed one
                fcntl.flock(self._log, fcntl.LOCK_EX)
            with suppress(OSError, AttributeError):
                self._reserve = tempfile.TemporaryFile(dir=self.folder.path)  # noqa: SIM115
                os.posix_fallocate(self._reserve.fileno(), 0, reserve)
            try:
                yield
            finally:
                self.release_reserve()

    def emit(self, happening: Happening) -> None:
        """What comes after the summary is only shown, so that the log's reports are final."""
        if isinstance(happening, Progress):
            self.build_clock.note(happening)
            happening = replace(happening, text=self.mask(happening.text))
        elif isinstance(happening, Notice):
            if happening.message in self._said:
                return
            self._said.add(happening.message)
            self.has_error |= happening.level == "error"
            happening = happening.model_copy(update={"message": self.mask(happening.message)})
        error = None
        if not isinstance(happening, Output | Progress):
            happening = happening.model_copy(update={**self._stamp, "timestamp": now()})
            if not self._ended:
                self._ended = isinstance(happening, Summary)
                error = self._log and self._write(self._log, happening.model_dump_json().encode())
                self._reports(happening)
        for watcher in self._watchers:
            watcher(happening)
        if error:
            self._disk_failed(error)

    def silent(self) -> "Journal":
        """One that masks the same secrets, and neither writes nor shows anything."""
        return Journal(self.folder, "", self.secrets)

    def warn(self, message: str) -> None:
        self.emit(Notice(level="warning", message=message))

    def error(self, message: str) -> None:
        self.emit(Notice(level="error", message=message))

    def internal_error(self, error: Exception) -> str:
        """Put the traceback in the debug log, and return what to tell the user."""
        logger.debug("%s", self.mask("".join(traceback.format_exception(error))))
        return self.mask(f"mdtest failed: {error!r}; the traceback is in {self.folder.debug_log}")

    def save(self, path: Path, content: str | bytes) -> None:
        """Write a file of the run's folder. Text is masked here; bytes must be masked already."""
        if self.is_writing:
            with self.saving():
                write_file(path, self.mask(content) if isinstance(content, str) else content)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Around a write into the run's folder: a full disk stops the run, and raises nothing."""
        try:
            yield
        except OSError as error:
            self._disk_failed(error)

    def save_from_reserve(self, path: Path, content: str) -> None:
        """Write a small file that matters as much as the log, in the reserve's room if need be."""
        for _ in range(2):
            with self.saving():
                write_file(path, content)
                break

    def release_reserve(self) -> None:
        if self._reserve:
            self._reserve.close()

    def _write(self, log: BinaryIO, line: bytes) -> OSError | None:
        self._unwritten += line + b"\n"
        failure = None
        for _ in range(2):
            try:
                append(log, self._unwritten)
            except OSError as error:
                failure = error
                self.release_reserve()
            else:
                self._unwritten = b""
                break
        return failure

    def _disk_failed(self, error: OSError) -> None:
        if self.is_writing:
            self.is_writing = False
            self.release_reserve()
            self._on_disk_error()
            self.error(
                f"{self.folder.path}: cannot be written ({error.strerror}), so the run stops; "
                "free some space, or name another --results-dir"
            )
