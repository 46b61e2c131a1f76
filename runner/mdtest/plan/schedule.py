"""Which spec may start next, and which never will. It does no I/O."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import pairwise

from mdtest.events import Reason, SpecResult
from mdtest.specs.spec import Spec


class Schedule:
    """`specs` are in plan order: unit first, and each after all that it depends on."""

    def __init__(self, specs: Sequence[Spec], *, gate: bool) -> None:
        self._specs, self._gate = specs, gate
        place = {spec.path: index for index, spec in enumerate(specs)}
        self._waits_for = [{place[path] for path in spec.depends} for spec in specs]
        for spec in specs:
            for earlier, later in pairwise(place[path] for path in spec.depends):
                if earlier < later:
                    self._waits_for[later].add(earlier)
        self._awaited_by: dict[int, list[int]] = defaultdict(list)
        for index, others in enumerate(self._waits_for):
            for other in others:
                self._awaited_by[other].append(index)
        self._place = place
        self._ready = [index for index, others in enumerate(self._waits_for) if not others]
        self._units_left = sum(spec.category == "unit" for spec in specs)
        self._failed_unit: str | None = None
        self._broken: dict[str, tuple[str | None, str]] = {}
        """For each spec that did not pass: the dependency to blame, else what became of it."""
        self.waiting = len(specs)

    @property
    def has_ready(self) -> bool:
        """Whether some spec may start now."""
        if not self._ready:
            return False
        return (
            not (self._gate and self._units_left) or self._specs[self._ready[0]].category == "unit"
        )

    def take(self) -> Spec:
        """The next spec that may start."""
        self.waiting -= 1
        return self._specs[heappop(self._ready)]

    def obstacle(self, spec: Spec) -> tuple[Reason, str] | None:
        """Why a spec that was taken must be skipped."""
        if spec.skip:
            return None
        if self._gate and spec.category != "unit" and self._failed_unit:
            return (
                "gate",
                f"the unit spec {self._failed_unit} did not pass (--no-gate runs it anyway)",
            )
        blamed = self._blamed(spec)
        if blamed is None:
            return None
        chain, fate = [spec.path], ""
        while blamed is not None:
            chain.append(blamed)
            blamed, fate = self._broken[blamed]
        return "dependency", f"{' → '.join(chain)} {fate}"

    def finish(self, spec: Spec, result: SpecResult) -> None:
        if result.status != "success" and result.reason != "unchanged":
            fates = {"failure": "failed", "error": "reached no verdict"}
            fate = fates.get(result.status, f"was skipped ({result.reason})")
            blamed = self._blamed(spec) if result.reason == "dependency" else None
            self._broken[spec.path] = blamed, fate
        if spec.category == "unit":
            self._units_left -= 1
            self._failed_unit = self._failed_unit or (spec.path if result.failed else None)
        index = self._place[spec.path]
        for other in self._awaited_by[index]:
            self._waits_for[other].discard(index)
            if not self._waits_for[other]:
                heappush(self._ready, other)

    def _blamed(self, spec: Spec) -> str | None:
        return next((path for path in spec.depends if path in self._broken), None)
