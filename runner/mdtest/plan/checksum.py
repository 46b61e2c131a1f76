"""A spec's checksum: a keyed hash of all that its verdict rests on."""

import hmac
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mdtest import __version__
from mdtest.errors import UsageError
from mdtest.plan.coverage import Coverage, coverage_of, settings_files
from mdtest.plan.scan import MANY_FILES, Scan, Scanner
from mdtest.specs.project import Project
from mdtest.specs.spec import Spec, load_spec
from mdtest.specs.tree import Tree

# These say which specs run and how many at once, not how one of them ends.
_ABOUT_THE_RUN = {"budget", "exclude", "include", "jobs", "results_dir", "specs"}


@dataclass(frozen=True)
class Basis:
    """A checksum in its parts, as they were at one moment."""

    spec: Spec
    covered: dict[str, Coverage]
    """The spec's own coverage and that of all it depends on."""
    context: str
    """The spec as it was loaded, its settings, its environment and its image."""
    named: Scan
    """Files that are covered by name or by a glob."""
    rest: Scan | None
    """The whole project, where that is covered; None if it was too big to be worth hashing."""
    proof: Scan
    taken_ns: int

    @property
    def digest(self) -> str:
        """Of the parts that there are."""
        parts = (self.named.content, self.rest.content if self.rest else "-", self.proof.content)
        return hmac.digest(self.context.encode(), ":".join(parts).encode(), "sha256").hex()

    @property
    def checksum(self) -> str | None:
        return None if self.rest is None else self.digest


class Checksums:
    """Safe to share between threads. With `always`, no project is too big."""

    def __init__(
        self, project: Project, tree: Callable[[], Tree], key: bytes, *, always: bool
    ) -> None:
        self._project, self._tree, self._key = project, tree, key
        self._scanner = Scanner(project, key)
        self._is_small = True if always else None
        self._lock = threading.Lock()
        self._shared: dict[bool, Scan] | None = None
        self._touched_ns: dict[bool, int] = {}

    def take(self, spec: Spec, env: Mapping[str, str], image_id: str) -> Basis:
        taken_ns, covered = time.time_ns(), self._with_dependencies(spec)
        facts = [
            __version__,
            spec.path,
            spec.text,
            spec.front_matter.model_dump(mode="json"),
            spec.settings.model_dump(mode="json", exclude=_ABOUT_THE_RUN),
            dict(env),
            image_id,
        ]
        context = hmac.digest(self._key, json.dumps(facts, sort_keys=True).encode(), "sha256")
        return Basis(
            spec=spec,
            covered=covered,
            context=context.hex(),
            named=self._named(spec, covered),
            rest=self._rest(spec, covered, fresh=False),
            proof=self._scanner.scan([spec.proof_path]),
            taken_ns=taken_ns,
        )

    def retake(self, basis: Basis) -> Basis:
        return replace(
            basis,
            named=self._named(basis.spec, basis.covered),
            rest=self._rest(basis.spec, basis.covered, fresh=True),
            proof=self._scanner.scan([basis.spec.proof_path]),
        )

    def project_touched_since(self, spec: Spec, moment_ns: int) -> bool:
        """What can still be told where the project was too big to hash."""
        with self._lock:
            if spec.soft not in self._touched_ns:
                self._touched_ns[spec.soft] = self._scanner.last_touched(self._hidden(spec))
            return self._touched_ns[spec.soft] >= moment_ns

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Meanwhile `take` starts from the newest look at the whole project, not its own."""
        self._shared = {}
        try:
            yield
        finally:
            self._shared = None

    def save(self) -> None:
        self._scanner.save()

    def _with_dependencies(self, spec: Spec) -> dict[str, Coverage]:
        covered = {spec.path: coverage_of(self._project, spec)}
        pending = list(spec.depends)
        while pending:
            if (path := pending.pop()) not in covered:
                try:
                    covered[path] = coverage_of(self._project, load_spec(self._project, path))
                except UsageError:
                    covered[path] = Coverage((), path, (), ())  # it might have covered anything
                pending += covered[path].depends
        return covered

    def _named(self, spec: Spec, covered: dict[str, Coverage]) -> Scan:
        paths = settings_files(self._project) | covered.keys()
        for path, coverage in covered.items():
            paths.update(coverage.files, [coverage.proof] if path != spec.path else [])
        for inputs in {coverage.inputs for coverage in covered.values()} - {()}:
            paths.update(self._scanner.matching(inputs))
        return self._scanner.scan(paths - {spec.proof_path})

    def _rest(self, spec: Spec, covered: dict[str, Coverage], *, fresh: bool) -> Scan | None:
        if all(coverage.inputs for coverage in covered.values()):
            return Scan("", "")
        hidden = self._hidden(spec)
        with self._lock:
            if self._is_small is None:
                sample = self._scanner.everything(hidden, MANY_FILES + 1)
                self._is_small = not self._scanner.is_big(sample)
            if not self._is_small and not spec.settings.inputs:
                return None
            shared = {} if self._shared is None else self._shared
            if fresh or spec.soft not in shared:
                shared[spec.soft] = self._scanner.scan(self._scanner.everything(hidden))
            return shared[spec.soft]

    def _hidden(self, spec: Spec) -> list[str]:
        return [] if spec.soft else self._tree().hidden
