"""From changed paths to the specs that cover them, in time that grows with the change alone."""

import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from mdtest.plan.coverage import Coverage, anchors, settings_files
from mdtest.specs.globs import Globs
from mdtest.specs.project import Project
from mdtest.specs.workdir import PROOFS_FOLDER

Kind = Literal["spec", "proof", "file", "inputs", "project", "settings", "depends", "unknown"]


class Why(NamedTuple):
    kind: Kind
    changed: str | None = None
    via: str | None = None
    """For `depends`: the spec through which the change reaches this one."""


class _Claim(NamedTuple):
    kind: Kind
    inputs: tuple[str, ...] = ()


class Selector:
    """Specs are filed under the paths that they cover, so a change looks only along its own."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._covered: dict[str, Coverage] = {}
        self._claims: dict[str, dict[_Claim, set[str]]] = {}
        self._dependents: dict[str, set[str]] = defaultdict(set)

    def put(self, spec: str, coverage: Coverage) -> None:
        self.drop(spec)
        self._covered[spec] = coverage
        for path, claim in _claims_of(spec, coverage):
            self._claims.setdefault(path, {}).setdefault(claim, set()).add(spec)
        for other in coverage.depends:
            self._dependents[other].add(spec)

    def drop(self, spec: str) -> None:
        if (coverage := self._covered.pop(spec, None)) is not None:
            for path, claim in _claims_of(spec, coverage):
                self._claims[path][claim].discard(spec)
            for other in coverage.depends:
                self._dependents[other].discard(spec)

    def affected(self, changed: Iterable[str] | None, *, by_name: bool = False) -> dict[str, Why]:
        """None stands for a change that is not known. Each spec gets the first reason found.

        With `by_name`, covering the whole project is no reason.
        """
        if changed is None:
            return dict.fromkeys(self._covered, Why("unknown"))
        settings = settings_files(self._project)
        results = f"{self._project.relative(self._project.results_dir) or '/'}/"
        found: dict[str, Why] = {}
        spent = {("", _Claim("project"))} if by_name else set()
        for path in sorted(set(changed)):
            if f"{path}/".startswith(results):
                continue
            if path in settings:
                return dict.fromkeys(self._covered, Why("settings", path)) | found
            for filed, claim in self._hits(path, spent):
                spent.add((filed, claim))
                for spec in self._claims[filed][claim]:
                    found.setdefault(spec, Why(claim.kind, path))
        pending = deque(sorted(found))
        while pending:
            other = pending.popleft()
            for spec in sorted(self._dependents.get(other, set()) - found.keys()):
                found[spec] = Why("depends", found[other].changed, other)
                pending.append(spec)
        return found

    def _hits(self, path: str, spent: set[tuple[str, _Claim]]) -> list[tuple[str, _Claim]]:
        # A folder, such as a submodule, stands for anything that may be in it.
        is_folder = path.endswith("/") or os.path.isdir(os.path.join(self._project.workdir, path))
        places = [path := path.rstrip("/")]
        while places[-1]:
            places.append(posixpath.dirname(places[-1]))
        if is_folder:
            prefix = posixpath.join(path, "")
            places += sorted(filed for filed in self._claims if filed.startswith(prefix))
        return [
            (filed, claim)
            for filed in places
            for claim in sorted(self._claims.get(filed, ()))
            if (filed, claim) not in spent
            and (is_folder or not claim.inputs or Globs.of(claim.inputs).match(path))
        ]


def _claims_of(spec: str, coverage: Coverage) -> Iterator[tuple[str, _Claim]]:
    yield spec, _Claim("spec")
    folder, slash, name = spec.rpartition("/")
    # Which of two names a.markdown's proof has depends on its siblings, so claim both.
    stem = name.rpartition(".")[0] or name
    for proof in [stem] if name.endswith(".md") else [stem, name]:
        yield f"{folder}{slash}{PROOFS_FOLDER}/{proof}.md", _Claim("proof")
    for file in coverage.files:
        yield file, _Claim("file")
    for anchor in anchors(coverage.inputs):
        yield anchor, _Claim("inputs", coverage.inputs)
    if not coverage.inputs:
        yield "", _Claim("project")
