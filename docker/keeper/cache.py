"""Keeping what `init` built between runs, in a volume of the project's own.

/cache/KEY-ID/work          what `init` added, replaced or deleted, as an overlay layer
/cache/KEY-ID/home          its home folder
/cache/KEY-ID/entry.json    the state of each project path that it read or wrote, and the latter
/cache/KEY-ID/stamps.json   signatures of those files, which spare reading them again

An entry is used only while all those paths are as they were, so it can neither hide an edit nor
hold what was built from older sources. A keeper locks the entry that it uses against pruning.
"""

from __future__ import annotations

import fcntl
import functools
import glob
import hashlib
import json
import os
import stat
import time
from contextlib import suppress

from changes import CLOCK_STEP_NS, content_of, signature_of
from layers import Found, is_whiteout, names, resolve
from reads import Reads
from views import BASE, MASK, PROJECT, SCRATCH, UPLOAD, Views, run

CACHE = "/cache"
KEPT_ENTRIES = 3
_FOLDER, _ABSENT = "folder", "absent"


class CachingViews(Views):
    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[str, tuple[dict[str, tuple[int, ...]], Reads]] = {}

    def watch_init(self, view: str) -> None:
        """Begin to record what is done to a view that is a copy of UPLOAD."""
        folder = self._views[view].folder
        before = {
            found: _identity(found)
            for top, folders, files in os.walk(f"{folder}/work")
            for found in (top, *(f"{top}/{name}" for name in folders + files))
        }
        folders = [path for path, was in before.items() if stat.S_ISDIR(was[0])]
        self._watched[view] = before, Reads([*folders, f"{folder}/home"])

    def save_init(self, view: str, key: str) -> str:
        """Store the watched view, and return the entry's name."""
        folder, name = self._views[view].folder, f"{key}-{os.urandom(4).hex()}"
        before, reads = self._watched.pop(view)
        layer = _Layer(f"{folder}/work", before, reads.finish())
        # Under another name until it is whole and on the disk.
        partial = f"{CACHE}/partial-{name}"
        os.mkdir(partial)
        _lock(partial, fcntl.LOCK_SH)
        run("cp", "-a", "--reflink=auto", f"{folder}/work", f"{folder}/home", partial)
        _write(f"{partial}/entry.json", {"depends": layer.depends, "written": layer.written})
        run("sync", "--file-system", partial)
        os.rename(partial, f"{CACHE}/{name}")
        _prune(name, key)
        return name

    def find_init(self, key: str, method: str) -> dict[str, str]:
        """Return the `entry` that holds, or what has `changed`, or neither."""
        for entry in _newest_first(f"{key}-*")[:1]:
            with suppress(OSError, ValueError):  # pruned meanwhile
                lock = _lock(entry, fcntl.LOCK_SH)
                changed = _first_change(entry, [UPLOAD] if method == "copy" else [MASK, PROJECT])
                if changed is not None:
                    os.close(lock)
                    return {"changed": changed}
                os.utime(entry)
                return {"entry": os.path.basename(entry)}
        return {}

    def drop(self, view: str) -> None:
        if view in self._watched:
            self._watched.pop(view)[1].finish()
        super().drop(view)

    def use_init(self, name: str, method: str) -> None:
        """Make an entry the base of later views."""
        entry, partial = f"{CACHE}/{name}", f"{SCRATCH}/partial-base"
        _lock(entry, fcntl.LOCK_SH)
        if os.path.islink(BASE):
            os.remove(BASE)
        if method == "overlay":
            os.symlink(entry, BASE)
        elif not os.path.exists(BASE):
            with open(f"{entry}/entry.json") as file:
                written = [f"{partial}/work/{path}" for path in json.load(file)["written"]]
            _remove(partial)
            os.mkdir(partial)
            run("cp", "-al", UPLOAD, f"{partial}/work")
            for path in written:
                _remove(path)
            run("cp", "-a", "--reflink=auto", f"{entry}/work", f"{entry}/home", partial)
            for path in written:
                if is_whiteout(os.lstat(path)):
                    os.remove(path)
            os.rename(partial, BASE)


class _Layer:
    """Reduces a copy of UPLOAD, in place, to what was changed in it."""

    def __init__(
        self, work: str, before: dict[str, tuple[int, ...]], reads: set[str] | None
    ) -> None:
        """With no `reads`, every path counts as read."""
        self._work, self._before, self._reads = work, before, reads
        self._project = _Project([UPLOAD])
        self.depends: dict[str, str] = {}
        self.written: list[str] = []
        self._reduce("")

    def _reduce(self, path: str) -> None:
        here = f"{self._work}/{path}".rstrip("/")
        old, new = self._before.get(here), _identity(here) if os.path.lexists(here) else None
        was_read = self._reads is None or here in self._reads
        if old and new and stat.S_ISDIR(old[0]) and stat.S_ISDIR(new[0]):
            for name in names([self._work, UPLOAD], path):
                self._reduce(os.path.join(path, name))
            if was_read or old != new:
                self.depends[path] = self._project.state(path)
            if path and old[0] == new[0] and not os.listdir(here):
                os.rmdir(here)
            else:
                self.depends.setdefault(path, _FOLDER)
        elif old and old == new:
            os.remove(here)
            if was_read or stat.S_ISLNK(old[0]):  # following a link is not reported
                self.depends[path] = self._project.state(path)
        else:
            self.written.append(path)
            self._depend_on_all(path)
            if new is None:
                os.mknod(here, stat.S_IFCHR, 0)

    def _depend_on_all(self, path: str) -> None:
        self.depends[path] = self._project.state(path)
        for name in names(self._project.find(path)[1], path):
            self._depend_on_all(f"{path}/{name}")


class _Project:
    """The project's files as a new sandbox would see them before `init`."""

    def __init__(self, layers: list[str]) -> None:
        self._layers = layers
        self.find = functools.lru_cache(maxsize=None)(self._find)

    def state(self, path: str) -> str:
        """Return a hash of a file's content, or of the names in a folder."""
        file, folders = self.find(path)
        if not folders:
            return content_of(file)[0] if file else _ABSENT
        shown = (name for name in names(folders, path) if any(self.find(os.path.join(path, name))))
        return "names " + hashlib.sha256(os.fsencode("/".join(sorted(shown)))).hexdigest()

    def _find(self, path: str) -> tuple[Found | None, list[str]]:
        if not path:
            return None, self._layers
        file, folders = resolve(self.find(os.path.dirname(path))[1], path)
        # Sockets and devices are never uploaded.
        is_plain = file and stat.S_IFMT(file.facts.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
        return file if is_plain else None, folders


def _first_change(entry: str, layers: list[str]) -> str | None:
    with open(f"{entry}/entry.json") as stored:
        depends: dict[str, str] = json.load(stored)["depends"]
    known: dict[str, list[int]] = {}
    with suppress(OSError, ValueError), open(f"{entry}/stamps.json") as stored:
        known = json.load(stored)
    project, stamps, settled = _Project(layers), {}, time.time_ns() - CLOCK_STEP_NS
    for path, state in depends.items():
        file, folders = project.find(path)
        if file and file.facts.st_ctime_ns < settled:
            stamps[path] = list(signature_of(file))
        is_known = path in stamps and stamps[path] == known.get(path)
        if not (is_known or (folders if state == _FOLDER else project.state(path) == state)):
            is_list = folders and state.startswith("names ")
            return f"the list of files in {path or 'the workdir'}" if is_list else path
    if stamps != known:
        with suppress(OSError):
            _write(f"{entry}/stamps.json", stamps)
    return None


def _prune(new: str, key: str) -> None:
    """Remove older entries of this key, half-made ones, and all but the last few used."""
    others = [each for each in _newest_first("*") if each != f"{CACHE}/{new}"]
    wanted = [e for e in others if not os.path.basename(e).startswith((key, "partial-"))]
    for entry in set(others) - set(wanted[: KEPT_ENTRIES - 1]):
        with suppress(OSError):  # in use
            lock = _lock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
            doomed = f"{CACHE}/partial-{os.urandom(4).hex()}"
            os.rename(entry, doomed)
            _remove(doomed)
            os.close(lock)


def _newest_first(pattern: str) -> list[str]:
    used = {}
    for entry in glob.glob(f"{CACHE}/{pattern}"):
        with suppress(OSError):
            used[entry] = os.stat(entry).st_mtime_ns
    return sorted(used, key=used.__getitem__, reverse=True)


def _identity(path: str) -> tuple[int, ...]:
    """Return its mode, and what else changes if a file is written or a folder is made anew."""
    facts = os.lstat(path)
    if stat.S_ISDIR(facts.st_mode):
        return facts.st_mode, facts.st_ino
    return facts.st_mode, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _lock(folder: str, how: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, how)
    return descriptor


def _write(path: str, value: object) -> None:
    with open(path, "w") as file:
        json.dump(value, file)


def _remove(path: str) -> None:
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
