"""A whole plan, run by one session on several threads; or only listed."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from mdtest.errors import ExitCode
from mdtest.events import FileEnd, Listener, Notice, SpecResult, Summary
from mdtest.report.files import Reports
from mdtest.results.journal import Journal
from mdtest.run.environment import secrets_of
from mdtest.run.flow import not_run
from mdtest.run.preflight import jobs_of, load_proofs, new_plan
from mdtest.run.resume import Finished
from mdtest.run.schedule import Schedule
from mdtest.run.session import Session
from mdtest.run.start import Start
from mdtest.specs.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Order(Start):
    """What the command line asks for, once it is known to be valid."""

    notices: Sequence[Notice]
    gate: bool
    fail_fast: bool
    slowest: int | None
    finished: Mapping[str, Finished]


class SuiteSession(Session):
    _may_be_empty = True  # a change or a shard may select no spec

    def __init__(self, order: Order, console: Listener) -> None:
        self._order, self._jobs = order, jobs_of(order.project.settings)
        self._schedule = Schedule(order.specs, gate=order.gate)
        self._begin(replace(order, watchers=[console]))
        if order.slowest is not None:
            self._slowest = order.slowest
        for notice in order.notices:
            self._run.emit(notice)

    def run_all(self) -> None:
        schedule = self._schedule
        running: dict[Future[SpecResult], Spec] = {}
        with self._run.memory.planned(), ThreadPoolExecutor(self._jobs) as threads:
            while schedule.waiting or running:
                for spec in self._take(self._jobs - len(running)):
                    finished = self._order.finished.get(spec.path)
                    stored = self._run.proofs[spec.path]
                    running[threads.submit(self._run_spec, spec, stored, finished)] = spec
                # The timeout lets signal handlers run.
                for done in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    spec, result = running.pop(done), done.result()
                    schedule.finish(spec, result)
                    if result.failed and self._order.fail_fast:
                        self._run.halt.start_no_more(f"{spec.path} did not pass, with --fail-fast")
        place = {spec.path: index for index, spec in enumerate(self._order.specs)}
        self._results.sort(key=lambda result: place[result.test_file])

    def interrupt(self, code: ExitCode) -> None:
        """Safe to call from a signal handler."""
        self._signal_code = code
        self._run.halt.everything("the run was interrupted")

    def _take(self, most: int) -> list[Spec]:
        """All are taken before any starts, or the first would prepare a sandbox for the rest."""
        schedule, taken = self._schedule, list[Spec]()
        while len(taken) < most and (spec := schedule.take()):
            if obstacle := schedule.obstacle(spec):
                schedule.finish(spec, self._skip(spec, *obstacle))
            else:
                taken.append(spec)
        return taken

    def _more_follow(self) -> bool:
        return self._schedule.waiting > 0 and not self._run.halt.cause


def list_plan(order: Order, console: Listener) -> int:
    """A dry run. It writes only the outputs that were asked for."""
    reports = Reports(None, order.outputs)
    journal = Journal(None, order.run_id, order.seed, reports=reports, watchers=[console])
    mask = secrets_of(order.project.settings, os.environ).mask
    project, specs = order.project, order.specs
    proofs = load_proofs(project, specs)
    journal.emit(new_plan(project, specs, proofs, mask, shard=order.shard, dry_run=True))
    for notice in order.notices:
        journal.emit(notice)
    for spec in order.specs:
        journal.emit(FileEnd.of(not_run(replace(spec, name=mask(spec.name)), spec.slug, "planned")))
    journal.emit(Summary())
    for problem in reports.finish():
        journal.emit(Notice(level="error", message=problem))
    return ExitCode.NO_VERDICT if journal.faulty else ExitCode.OK
