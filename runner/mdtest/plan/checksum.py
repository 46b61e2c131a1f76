"""A spec's checksum: a keyed hash of all that its verdict rests on."""

import hmac
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mdtest import __version__
from mdtest.errors import UsageError
from mdtest.plan.coverage import Coverage, coverage_of, settings_files
from mdtest.plan.scan import Scan, Scanner
from mdtest.plan.walk import Listing, Walker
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
    other_proofs: Scan
    """Those of its dependencies."""

    @property
    def inputs(self) -> tuple[Scan | None, ...]:
        """All that the spec's own run has no cause to write."""
        return self.named, self.rest, self.other_proofs

    @property
    def touched_ns(self) -> int:
        """Its dependencies' proofs aside, which their runs write just before."""
        return max(scan.touched_ns for scan in (self.named, self.rest, self.proof) if scan)

    @property
    def digest(self) -> str:
        """Of the parts that there are."""
        parts = (scan.content if scan else "-" for scan in (*self.inputs, self.proof))
        return hmac.digest(self.context.encode(), ":".join(parts).encode(), "sha256").hex()

    @property
    def checksum(self) -> str | None:
        return None if self.rest is None else self.digest


class Checksums:
    """Safe to share between threads. With `always`, no project is too big."""

    def __init__(
        self, project: Project, tree: Callable[[], Tree], key: bytes, top: set[str], *, always: bool
    ) -> None:
        self._project, self._tree, self._key = project, tree, key
        self._walker, self._scanner = Walker(project), Scanner(project, key, top)
        self._is_small = True if always else None
        self._lock = threading.Lock()
        self._looks_begun = 0
        self._newest: dict[bool, tuple[int, Scan]] = {}
        """The last look at the whole project and its number, with soft isolation and without."""
        self._shared_from: int | None = None
        self._touched_ns: dict[bool, int] = {}

    def take(self, spec: Spec, env: Mapping[str, str], image_id: str) -> Basis:
        covered = self._with_dependencies(spec)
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
            proof=self._scanner.scan(Listing({spec.proof_path})),
            other_proofs=self._other_proofs(spec, covered),
        )

    def retake(self, basis: Basis) -> Basis:
        return replace(
            basis,
            named=self._named(basis.spec, basis.covered),
            rest=self._rest(basis.spec, basis.covered, fresh=True),
            proof=self._scanner.scan(Listing({basis.spec.proof_path})),
            other_proofs=self._other_proofs(basis.spec, basis.covered),
        )

    def project_touched_since(self, spec: Spec, moment_ns: int) -> bool:
        """What can still be told where the project was too big to hash."""
        with self._lock:
            if spec.soft not in self._touched_ns:
                everything = self._walker.everything(self._hidden(spec))
                self._touched_ns[spec.soft] = self._scanner.last_touched(everything)
            return self._touched_ns[spec.soft] >= moment_ns

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Meanwhile `take` starts from the newest look at the whole project, not its own."""
        self._shared_from = self._looks_begun
        try:
            yield
        finally:
            self._shared_from = None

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
        listing = Listing(settings_files(self._project) | covered.keys())
        listing.files.update(file for coverage in covered.values() for file in coverage.files)
        for inputs in {coverage.inputs for coverage in covered.values()} - {()}:
            self._walker.add_matching(inputs, listing)
        listing.files.discard(spec.proof_path)
        return self._scanner.scan(listing)

    def _other_proofs(self, spec: Spec, covered: dict[str, Coverage]) -> Scan:
        proofs = {coverage.proof for coverage in covered.values()}
        return self._scanner.scan(Listing(proofs - {spec.proof_path}))

    def _rest(self, spec: Spec, covered: dict[str, Coverage], *, fresh: bool) -> Scan | None:
        if all(coverage.inputs for coverage in covered.values()):
            return Scan()
        hidden, asked = self._hidden(spec), self._looks_begun
        with self._lock:
            if self._is_small is None:
                self._is_small = not self._scanner.is_big(hidden)
            if not self._is_small and not spec.settings.inputs:
                return None
            # A look that began while this call waited for the lock is as good as its own.
            number, scan = self._newest.get(spec.soft, (0, None))
            shared_from = None if fresh else self._shared_from
            if scan is None or number <= (asked if shared_from is None else shared_from):
                self._looks_begun += 1
                scan = self._scanner.scan(self._walker.everything(hidden))
                self._newest[spec.soft] = self._looks_begun, scan
            return scan

    def _hidden(self, spec: Spec) -> list[str]:
        return [] if spec.soft else self._tree().hidden
