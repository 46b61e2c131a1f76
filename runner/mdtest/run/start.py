"""Starting a run: its folder, its journal, and all that its specs share."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mdtest.errors import UsageError
from mdtest.events import Listener, Shard
from mdtest.report.files import Outputs, Reports
from mdtest.results.folder import ResultsFolder
from mdtest.results.journal import Journal, masked
from mdtest.run.environment import secrets_of
from mdtest.run.memory import Memory
from mdtest.run.options import Options
from mdtest.run.preflight import load_proofs, new_plan
from mdtest.run.state import Halt, Run
from mdtest.sandbox.once import Once
from mdtest.sandbox.protocol import Backend, Context
from mdtest.specs.project import Project
from mdtest.specs.spec import Spec
from mdtest.specs.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Start:
    project: Project
    backend: Backend
    options: Options
    run_id: str
    seed: str
    specs: Sequence[Spec] = ()
    """The plan, if it is known beforehand."""
    shard: Shard | None = None
    outputs: Outputs = field(default_factory=Outputs)
    watchers: Sequence[Listener] = ()


def start_run(start: Start, more_follow: Callable[[], bool]) -> tuple[Run, Reports]:
    """Emits the plan. Raises UsageError, and then has made no run folder."""
    project, options = start.project, start.options
    halt, host = Halt(), dict(os.environ)
    once, secrets = Once(halt.now), secrets_of(project.settings, host)

    def tree() -> Tree:
        return once.get("tree", lambda: Tree(project))

    memory = Memory(project, tree, lambda notice: journal.emit(notice), always=options.changed)
    # Only now: the memory distrusts a proof that changes after its own start, and not before.
    proofs = load_proofs(project, start.specs)
    plan = new_plan(project, start.specs, proofs, secrets.mask, shard=start.shard)
    journal, reports = _open_journal(start, halt)
    run = Run(
        id=start.run_id,
        seed=start.seed,
        project=project,
        options=options,
        host=host,
        folder=ResultsFolder(project.results_dir).run(start.run_id),
        journal=journal,
        backend=start.backend,
        memory=memory,
        proofs=proofs,
        secrets=secrets,
        halt=halt,
        once=once,
        more_follow=more_follow,
    )
    emit = masked(run.emit, secrets.mask)
    run.backend.attach(Context(run.id, project, tree, emit, halt.now, options.keep_containers))
    run.emit(plan)
    return run, reports


def _open_journal(start: Start, halt: Halt) -> tuple[Journal, Reports]:
    results = ResultsFolder(start.project.results_dir)
    if results.run(start.run_id).path.exists():
        raise UsageError(f"{results.run(start.run_id).path}: that run id is taken; use another")
    try:
        folder = results.new_run(start.run_id)
        reports = Reports(folder, start.outputs)
        journal = Journal(
            folder,
            start.run_id,
            start.seed,
            reports=reports,
            watchers=start.watchers,
            reserve=2**20 + 8192 * len(start.specs),
            on_disk_fault=lambda: halt.everything("the results folder cannot be written"),
        )
    except OSError as error:
        raise UsageError(
            f"{results.path}: cannot be written ({error.strerror}); name another --results-dir"
        ) from None
    return journal, reports
