"""For `mdtest watch`: the files that were saved, and the specs that this affects."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from watchfiles import Change, watch

from mdtest.errors import MdtestError
from mdtest.plan.index import Index
from mdtest.plan.suite import Filters
from mdtest.plan.walk import OWN_SCRATCH
from mdtest.specs.project import Project
from mdtest.specs.spec import load_spec
from mdtest.specs.tree import CACHES, Tree

# The scratch files of Vim, Emacs, JetBrains, the Finder and mdtest.
_SCRATCH = re.compile(
    rf"~$|\.sw[a-px]$|^\.?#|^4913$|___jb_\w+___$|^\.DS_Store$|^{OWN_SCRATCH.pattern}"
)
_QUIET_MS = 100


class Saves:
    """Collects changes from the moment it is made, also while nobody asks."""

    def __init__(self, workdir: Path, reports: Collection[str | None]) -> None:
        """`reports` are the paths that each run writes."""
        self._workdir, self._reports = workdir, reports
        self._events = watch(
            workdir,
            watch_filter=None,
            step=_QUIET_MS,
            rust_timeout=2 * _QUIET_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        self._early = self._next()
        # A folder that is moved away gives one event, which does not say that it was a folder.
        self._folders = set(_folders_in(str(workdir)))

    def take(self, project: Project) -> set[str]:
        """The paths that changed since the last call; empty after a short wait if none did."""
        events, self._early = self._early or self._next(), set()
        results = f"{project.results_dir}/"
        saved = set()
        for change, file in events:
            path = project.relative(file)
            if (
                not path
                or path in self._reports
                or f"{file}/".startswith(results)
                or not CACHES.isdisjoint(path.split("/"))
                or _SCRATCH.search(posixpath.basename(path))
                or _is_our_output(file)
            ):
                continue
            if not os.path.isdir(file):
                saved.add(path + "/" * (file in self._folders and not os.path.lexists(file)))
            elif change != Change.modified:
                self._folders.update(_folders_in(file))
                saved.add(path + "/")
        return saved

    def _next(self) -> set[tuple[Change, str]]:
        try:
            return next(self._events)
        except (OSError, RuntimeError) as error:
            remedy = "set WATCHFILES_FORCE_POLLING=1 to poll instead"
            if "Unable to decode path" in str(error):
                remedy = "give that file a name in UTF-8"
            raise MdtestError(f"{self._workdir}: cannot be watched ({error}); {remedy}") from None


def affected_by_saves(
    project: Project, paths: Sequence[str], filters: Filters, saved: set[str]
) -> list[str]:
    """A file that git ignores, such as a log, counts only for specs that name it."""
    index, tree = Index(project, paths), Tree(project)
    index.refresh()
    ignored = set(filter(tree.ignores, saved))
    affected = {*index.affected(saved - ignored), *index.affected(ignored, by_name=True)}
    # The run is given these by name, and so applies no filter to them itself.
    named = index.found.named
    return sorted(p for p in affected if p in named or filters.keep(load_spec(project, p)))


def _folders_in(top: str) -> Iterator[str]:
    for folder, inner, _ in os.walk(top):
        inner[:] = set(inner) - CACHES
        yield folder


def _is_our_output(file: str) -> bool:
    """Under `mdtest watch > log`, each run would start the next."""
    with suppress(OSError):
        return any(os.path.samestat(os.stat(file), os.fstat(stream)) for stream in (1, 2))
    return False
