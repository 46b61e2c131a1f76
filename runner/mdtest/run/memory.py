"""What a run knows of earlier ones, and what it leaves for later ones."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from mdtest.errors import MdtestError
from mdtest.events import Listener, Notice, SpecResult
from mdtest.plan.checksum import Basis, Checksums
from mdtest.plan.scan import top_names
from mdtest.plan.walk import DeadGlobs
from mdtest.results.folder import ResultsFolder, RunFolder
from mdtest.results.journal import Journal
from mdtest.run.resume import Finished
from mdtest.specs.project import Project
from mdtest.specs.spec import Spec
from mdtest.specs.tree import Tree
from mdtest.store.history import History
from mdtest.store.key import checksum_key

_BASIS_FILE = "basis.json"


@dataclass(frozen=True)
class Recall:
    unchanged: bool
    """The spec passed the last time that it ran, with this very checksum."""
    env: dict[str, str]
    basis: Basis


class Memory:
    """One a run, safe to share between threads. Trouble with the store is only a warning.

    `always` is --changed. It needs the history, so one of a newer version raises UsageError.
    """

    def __init__(
        self, project: Project, tree: Callable[[], Tree], emit: Listener, *, always: bool
    ) -> None:
        self._project, self._tree, self._emit, self._always = project, tree, emit, always
        self._results = ResultsFolder(project.results_dir)
        self._history = History(self._results, self._warn)
        self._dead_globs = DeadGlobs(project)
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        self._made: Checksums | None = None
        self._stored: dict[str, str] | None = None
        self._own: dict[str, str | None] = {}
        """What this run has learnt, which the history does not hold yet."""
        self._confirmed: dict[str, Basis] = {}
        if always:
            self._history.refuse_newer()
        with suppress(OSError):  # made first, so that it is no change during the run
            self._results.prepare()
        self._began_ns, self._top = time.time_ns(), top_names(project)

    def recall(self, spec: Spec, env: Mapping[str, str], image_id: Callable[[], str]) -> Recall:
        """Before a spec's first attempt. `env` is the environment that the project declares."""
        basis = self._checksums.take(spec, env, image_id())
        checksum = basis.checksum
        matters = self._always or bool(spec.settings.inputs)
        with self._lock:
            unchanged = matters and checksum is not None and checksum == self._last_success(spec)
            if unchanged and self._always:
                for warning in self._dead_globs.warnings(spec):
                    self._warn(warning)
            else:
                self._own[spec.path] = None  # until it passes again
        told = {}
        if spec.settings.inputs and checksum:
            told["MDTEST_CHECKSUM"] = checksum
            told["MDTEST_CHECKSUM_CHANGED"] = "false" if unchanged else "true"
        return Recall(unchanged, told, basis)

    def confirm(self, recall: Recall, *, stored_proof: bool) -> str | None:
        """After a success: the checksum to remember, or None if an input changed in this run.

        The spec's proof may differ from before only if the run itself has stored it.
        """
        before = recall.basis
        # A private workspace may be a copy that the run took before it came to this spec.
        if before.touched_ns >= self._began_ns and not before.spec.soft:
            return None
        after = self._checksums.retake(before)
        if after.inputs != before.inputs:
            return None
        if after.proof != before.proof and not stored_proof:
            return None
        with self._lock:
            self._own[before.spec.path] = after.checksum
            self._confirmed[before.spec.path] = after
        return after.checksum

    def note(self, recall: Recall, result: SpecResult, folder: RunFolder, journal: Journal) -> None:
        """Keep what a verdict rested on beside it, in case this run has to be resumed."""
        confirmed = self._confirmed.pop(result.test_file, None)
        basis = {"success": confirmed, "failure": recall.basis}.get(result.status)
        if basis is not None:
            noted = {"digest": basis.digest, "sinceNs": self._began_ns}
            journal.insist(folder.spec(result.slug) / _BASIS_FILE, json.dumps(noted))

    def still_holds(self, finished: Finished, recall: Recall) -> bool:
        """Whether nothing that an interrupted run's verdict rested on has changed since."""
        basis = recall.basis
        try:
            noted = json.loads((finished.folder.spec(basis.spec.slug) / _BASIS_FILE).read_bytes())
            return noted["digest"] == basis.digest and (
                basis.rest is not None
                or not self._checksums.project_touched_since(basis.spec, noted["sinceNs"])
            )
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def planned(self) -> AbstractContextManager[None]:
        """For specs that were chosen together: they need not each look at the whole project."""
        return self._checksums.sharing()

    def ingest(self, folder: RunFolder) -> None:
        if self._made is not None:
            self._made.save()
        try:
            self._history.ingest(folder)
        except MdtestError as error:
            self._warn(str(error))

    @property
    def _checksums(self) -> Checksums:
        with self._lock:
            if self._made is None:
                self._made = Checksums(
                    self._project, self._tree, self._key(), self._top, always=self._always
                )
            return self._made

    def _key(self) -> bytes:
        try:
            return checksum_key(self._results)
        except OSError as error:
            self._warn(
                f"{error.filename or self._results.path}: cannot be used ({error.strerror}), so "
                "every spec counts as changed; check its permissions"
            )
            return os.urandom(32)

    def _last_success(self, spec: Spec) -> str | None:
        if self._stored is None:
            self._stored = {}
            try:
                self._stored = self._history.passing_checksums()
            except MdtestError as error:
                self._warn(str(error))
        return self._own.get(spec.path, self._stored.get(spec.path))

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._emit(Notice(level="warning", message=message))
