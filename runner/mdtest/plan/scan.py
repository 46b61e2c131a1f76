"""Listing and hashing the files that globs cover. A file is read again only if its stamp moved."""

import hashlib
import hmac
import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from mdtest.events import ResultsFolder
from mdtest.plan.coverage import anchors
from mdtest.specs.globs import Globs
from mdtest.specs.project import Project
from mdtest.specs.tree import CACHES
from mdtest.specs.workdir import PROOF_FILE, PROOFS_FOLDER, STATUS_FILE
from mdtest.store.cache import Cache, Fact, is_settled, stamp_of

MANY_FILES = 5000
MANY_BYTES = 64 * 2**20


class Scan(NamedTuple):
    content: str
    """A keyed hash of the files' names, contents and executable bits."""
    stamps: str
    """Also moves when a file is changed and then changed back."""


class Scanner:
    """Safe to share between threads."""

    def __init__(self, project: Project, key: bytes) -> None:
        self._project, self._key = project, key
        self._root = os.path.join(project.workdir, "")
        self._never = {STATUS_FILE, PROOF_FILE, project.relative(project.results_dir)}
        self._cache = Cache(ResultsFolder(project.results_dir), "digest")
        self._lock = threading.Lock()
        self._known: dict[str, Fact] = {}
        self._unsaved: dict[str, Fact] = {}

    def matching(self, inputs: tuple[str, ...]) -> list[str]:
        """The files that the globs match. A cache folder counts only if one of them names it."""
        globs = Globs.of(inputs)
        named = {part for glob in inputs if glob[:1] != "!" for part in glob.split("/")}
        skipped = CACHES - named
        found = (path for start in anchors(inputs) for path in self._walk(start, skipped, ()))
        return sorted({path for path in found if globs.match(path)})

    def everything(self, hidden: Collection[str], limit: int | None = None) -> list[str]:
        """The project's files, or just `limit` of them."""
        return sorted(islice(self._walk("", CACHES, hidden), limit))

    def is_big(self, files: Collection[str]) -> bool:
        sizes = (facts.st_size for path in files if (facts := self._stat(path)))
        return len(files) > MANY_FILES or sum(sizes) > MANY_BYTES

    def scan(self, paths: Iterable[str]) -> Scan:
        paths = sorted(paths)
        content, stamps = hmac.new(self._key, digestmod="sha256"), hashlib.sha256()
        with self._lock:  # so that specs which start together do not all read the same files
            self._known |= self._cache.read([path for path in paths if path not in self._known])
            for path in paths:
                stamp, digest = self._fact(path)
                content.update(os.fsencode(f"{path}\0{digest}\0"))
                stamps.update(stamp.encode())
        return Scan(content.hexdigest(), stamps.hexdigest())

    def last_touched(self, hidden: Collection[str]) -> int:
        """When a file of the project was last written, added or removed, in nanoseconds."""

        def changed(path: str, otherwise: int) -> int:
            return facts.st_ctime_ns if (facts := self._stat(path)) else otherwise

        now = time.time_ns()
        folders: list[str] = []
        times = [changed(path, now) for path in self._walk("", CACHES, hidden, folders.append)]
        for folder in folders:
            # A run that stores a folder's first proof changes that folder itself.
            if (moment := changed(folder, now)) > changed(os.path.join(folder, PROOFS_FOLDER), 0):
                times.append(moment)
        return max(times, default=now)

    def save(self) -> None:
        with self._lock:
            self._cache.write(self._unsaved)
            self._unsaved = {}

    def _walk(
        self,
        start: str,
        skipped: Collection[str],
        hidden: Collection[str],
        on_folder: Callable[[str], None] = lambda _: None,
    ) -> Iterator[str]:
        if not os.path.isdir(self._root + start):
            yield from [start] if os.path.lexists(self._root + start) else []
            return
        left_out = {*self._never, *hidden}
        pending, followed = [] if start in left_out else [start], set()
        while pending:
            on_folder(folder := pending.pop())
            prefix = os.path.join(folder, "")
            try:
                entries = sorted(os.scandir(self._root + folder), key=lambda entry: entry.name)
            except OSError:
                yield folder
                continue
            for entry in entries:
                path = prefix + entry.name
                if entry.name in skipped or entry.name == PROOFS_FOLDER or path in left_out:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)
                    continue
                yield path
                if entry.is_symlink() and os.path.isdir(entry.path):
                    # What lies outside the workdir is not in the sandbox either.
                    target = self._project.relative(os.path.realpath(entry.path))
                    if target and target not in followed and target not in left_out:
                        followed.add(target)
                        pending.append(path)

    def _stat(self, path: str) -> os.stat_result | None:
        for look in (os.stat, os.lstat):
            try:
                return look(self._root + path)
            except OSError:
                continue
        return None

    def _fact(self, path: str) -> Fact:
        file, link = self._root + path, ""
        try:
            facts = os.lstat(file)
            if stat.S_ISLNK(facts.st_mode):
                link = os.readlink(file)
                if self._project.relative(os.path.realpath(file)) and os.path.isfile(file):
                    facts = os.stat(file)
        except OSError:
            return "", "missing"
        stamp = stamp_of(facts)
        known = self._known.get(path)
        if known is None or known[0] != stamp:
            settled = is_settled(facts)
            known = (stamp, self._digest(file) if stat.S_ISREG(facts.st_mode) else "special")
            if settled:
                self._known[path] = self._unsaved[path] = known
        return stamp, f"{known[1] or stamp}:{facts.st_mode & stat.S_IXUSR}:{link}"

    def _digest(self, file: str) -> str:
        """Empty for a file that cannot be read: its stamp stands in."""
        digest = hmac.new(self._key, digestmod="sha256")
        try:
            # Without O_NONBLOCK a named pipe put here meanwhile would hang.
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as opened:
                while block := opened.read(2**16):
                    digest.update(block)
        except OSError:
            return ""
        return digest.hexdigest()[:32]
