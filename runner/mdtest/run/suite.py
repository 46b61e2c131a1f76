"""A whole plan, run by one session on several threads; or only listed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from mdtest.errors import ExitCode
from mdtest.events import FileEnd, Listener, Notice, Shard, SpecResult, Summary
from mdtest.report.files import Outputs, Reports
from mdtest.run.flow import not_run
from mdtest.run.journal import Journal
from mdtest.run.options import Options
from mdtest.run.preflight import new_plan
from mdtest.run.resume import Finished
from mdtest.run.schedule import Schedule
from mdtest.run.session import Session
from mdtest.sandbox.seam import Backend
from mdtest.specs.project import Project
from mdtest.specs.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the command line asks for, once it is known to be valid."""

    project: Project
    backend: Backend
    specs: Sequence[Spec]
    notices: Sequence[Notice]
    run_id: str
    seed: str
    options: Options
    outputs: Outputs
    gate: bool = True
    fail_fast: bool = False
    slowest: int | None = None
    shard: Shard | None = None
    finished: Mapping[str, Finished] = field(default_factory=dict)


class SuiteSession(Session):
    def __init__(self, order: Order, console: Listener) -> None:
        self._order = order
        self._schedule = Schedule(order.specs, gate=order.gate)
        plan = new_plan(order.project, order.specs, shard=order.shard)
        self._jobs = plan.jobs
        self._begin(
            order.project,
            order.backend,
            order.options,
            order.run_id,
            order.seed,
            plan,
            order.outputs,
            [console],
        )
        if order.slowest is not None:
            self._slowest = order.slowest
        for notice in order.notices:
            self._run.emit(notice)

    def run_all(self) -> None:
        schedule = self._schedule
        running: dict[Future[SpecResult], Spec] = {}
        with self._run.memory.planned(), ThreadPoolExecutor(self._jobs) as threads:
            while schedule.waiting or running:
                while len(running) < self._jobs and (spec := schedule.take()):
                    if obstacle := schedule.obstacle(spec):
                        schedule.finish(spec, self._skip(spec, *obstacle))
                    else:
                        finished = self._order.finished.get(spec.path)
                        running[threads.submit(self._run_spec, spec, finished)] = spec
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

    def _more_follow(self) -> bool:
        return self._schedule.waiting > 0 and not self._run.halt.cause


def list_plan(order: Order, console: Listener) -> int:
    """A dry run. It writes only the outputs that were asked for."""
    reports = Reports(None, order.outputs)
    journal = Journal(None, order.run_id, order.seed, reports=reports, watchers=[console])
    journal.emit(new_plan(order.project, order.specs, shard=order.shard, dry_run=True))
    for notice in order.notices:
        journal.emit(notice)
    for spec in order.specs:
        journal.emit(FileEnd.of(not_run(spec, spec.slug, "planned")))
    journal.emit(Summary())
    for problem in reports.finish():
        journal.emit(Notice(level="error", message=problem))
    return ExitCode.NO_VERDICT if journal.faulty else ExitCode.OK
