"""The folders behind sandboxes. Each public method is a request that the runner may make.

/project                  the real workdir, read-only, where the engine can see it
/scratch/mask             whiteouts over the paths that a private view lacks
/scratch/upload           the project's files, where it cannot be overlaid
/scratch/base             what `init` left: a view's folder, or an entry of cache.py
/scratch/views/ID/work    a sandbox's upper layer, or its whole workspace
/scratch/views/ID/home    the same for its home folder
"""

from __future__ import annotations

import os
import re
import stat
import subprocess
from itertools import islice
from typing import NamedTuple

from changes import Tracker
from layers import lookup, names, open_file, walk

PROJECT = "/project"
SCRATCH = "/scratch"
BASE = f"{SCRATCH}/base"
MASK = f"{SCRATCH}/mask"
UPLOAD = f"{SCRATCH}/upload"


class View(NamedTuple):
    folder: str
    layers: list[str]
    tracker: Tracker


class Views:
    def __init__(self) -> None:
        self._views: dict[str, View] = {}

    def look(self, paths: list[str]) -> dict[str, object]:
        """Which paths exist, and who owns the project as a container sees it."""
        facts = os.stat(PROJECT) if os.path.isdir(PROJECT) else None
        return {
            "exists": [os.path.exists(path) for path in paths],
            "owner": [facts.st_uid, facts.st_gid] if facts else None,
        }

    def mask(self, paths: list[str]) -> None:
        os.makedirs(MASK, exist_ok=True)
        made = {""}
        for path in paths:
            parts = path.split("/")
            try:
                for folder in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                    if folder not in made:
                        # The topmost folder lends its owner and mode to the merged one.
                        _folder_like(f"{MASK}/{folder}", os.lstat(f"{PROJECT}/{folder}"))
                        made.add(folder)
                os.mknod(f"{MASK}/{path}", stat.S_IFCHR, 0)
            except (FileNotFoundError, FileExistsError, NotADirectoryError):
                continue

    def receive(self, name: str, offset: int, data: bytes) -> None:
        with open(f"{SCRATCH}/{name}", "ab" if offset else "wb") as file:
            file.write(data)

    def unpack(self, name: str, into: str) -> None:
        os.makedirs(f"{SCRATCH}/{into}", exist_ok=True)
        # With no capabilities, a read-only folder must be filled before it gets its mode.
        options = ("--numeric-owner", "--delay-directory-restore")
        run("tar", *options, "-xpf", f"{SCRATCH}/{name}", "-C", f"{SCRATCH}/{into}")
        os.remove(f"{SCRATCH}/{name}")

    def open(self, view: str, work: str, home: str, owner: list[int]) -> list[str]:
        """`work` is overlay, copy, real or empty; `home` is overlay, copy or empty.

        Returns a few names from the lowest layer, which a sandbox must see if its mount works.
        """
        folder = f"{SCRATCH}/views/{view}"
        os.makedirs(folder, exist_ok=True)
        based = os.path.isdir(BASE)
        sources = {"work": f"{BASE}/work" if based else UPLOAD, "home": f"{BASE}/home"}
        for part, method in (("work", work), ("home", home)):
            if method == "copy":
                run("cp", "-a", "--reflink=auto", sources[part], f"{folder}/{part}")
                continue
            os.makedirs(f"{folder}/{part}", exist_ok=True)
            if os.geteuid() == 0:
                os.chown(f"{folder}/{part}", owner[0], owner[1])
            if method == "overlay":
                os.mkdir(f"{folder}/{part}-overlay")
        layers = [PROJECT if work == "real" else f"{folder}/work"]
        if work == "overlay":
            os.chmod(layers[0], stat.S_IMODE(os.stat(PROJECT).st_mode) | 0o700)
            layers += [f"{BASE}/work"] * based + [MASK, PROJECT]
        self._views[view] = View(folder, layers, Tracker(layers[0], layers[1:], f"{folder}/pack"))
        lowest = (name for name in sorted(names(layers[-1:], "")) if name.isprintable())
        return list(islice((name for name in lowest if any(lookup(layers, name))), 8))

    def snapshot(self, view: str, skip_names: list[str], skip_paths: list[str]) -> None:
        anywhere, exactly = set(skip_names), set(skip_paths)
        self._views[view].tracker.snapshot(
            lambda path: path in exactly or path.rpartition("/")[2] in anywhere
        )

    def changes(self, view: str) -> list[tuple[str, str]]:
        return self._views[view].tracker.changes()

    def diffs(self, view: str, paths: list[str], budget: int) -> list[str]:
        found: list[str] = []
        for path in paths:
            found.append(self._views[view].tracker.diff(path) if budget > 0 else "")
            budget -= len(found[-1])
        return found

    def find(self, view: str, patterns: list[str]) -> list[str]:
        regexes = [re.compile(pattern, re.DOTALL) for pattern in patterns]
        return sorted(
            file.path
            for file in walk(self._views[view].layers, "", lambda path: path == ".git")
            if stat.S_ISREG(file.facts.st_mode) and any(r.search(file.path) for r in regexes)
        )

    def read(self, view: str, where: str, path: str, limit: int) -> str | bytes:
        """The content, or a word for why not. `where` is workspace, written or home."""
        folder, layers, _ = self._views[view]
        stack = {"workspace": layers, "written": layers[:1], "home": [f"{folder}/home"]}[where]
        file, folders = lookup(stack, path)
        if file is None:
            return "not-a-file" if folders else "missing"
        if stat.S_ISREG(file.facts.st_mode) and file.facts.st_size > limit:
            return "too-large"
        try:
            with open_file(file) as stream:
                return stream.read(limit)
        except OSError:
            return "not-a-file"

    def keep(self, view: str) -> None:
        os.rename(self._views.pop(view).folder, BASE)

    def drop(self, view: str) -> None:
        import shutil

        self._views.pop(view, None)
        shutil.rmtree(f"{SCRATCH}/views/{view}", ignore_errors=True)


def _folder_like(path: str, facts: os.stat_result) -> None:
    os.makedirs(path, exist_ok=True)
    os.chown(path, facts.st_uid, facts.st_gid)
    os.chmod(path, stat.S_IMODE(facts.st_mode))


def run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]}: {done.stderr.decode(errors='replace').strip()[-500:]}")
