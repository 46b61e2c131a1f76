"""`mdtest run`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from mdtest.cli.common import open_project, project_options
from mdtest.cli.flags import settings_options, take_settings
from mdtest.cli.outputs import console_file, output_options, take_outputs
from mdtest.errors import NoSpecsError, UsageError
from mdtest.text import encodable

if TYPE_CHECKING:
    from mdtest.events import Listener, Notice
    from mdtest.plan.suite import Suite
    from mdtest.run.config import RunConfig, RunPlan
    from mdtest.sandbox.protocol import Backend
    from mdtest.specs.project import Project
    from mdtest.specs.spec import Spec


@click.command("run")
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--dry-run", is_flag=True, help="Check everything and list the plan; run nothing.")
@click.option("--stream", is_flag=True, help="Show the agents' words and commands as they happen.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the files that were left out.")
@click.option(
    "-k", "keywords", metavar="TEXT", multiple=True, help="Only paths or names with TEXT."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only specs with any such tag.")
@click.option(
    "--category", type=click.Choice(["unit", "integration"], False), help="Only this category."
)
@click.option("--changed", is_flag=True, help="Skip specs unchanged since their last success.")
@click.option("--since", metavar="REF", help="Only specs that the changes since REF affect.")
@click.option("--failed", is_flag=True, help="Only specs that did not pass last time.")
@click.option("--resume", is_flag=True, help="Finish a run that was killed or stopped.")
@click.option("--shard", metavar="I/N", help="Only the Ith of N parts of the suite.")
@click.option("--timings", metavar="REPORT", help="Balance shards by a report's durations.")
@click.option("--no-gate", is_flag=True, help="Run integration specs even if a unit spec fails.")
@click.option("-x", "--fail-fast", is_flag=True, help="Start no more specs after a failure.")
@click.option("--fail-on-flaky", is_flag=True, help="Fail a spec that passes only on a retry.")
@click.option("--replay-only", is_flag=True, help="Never call a model: stored proofs must hold.")
@click.option("--rejudge", is_flag=True, help="Judge again even where the stored proof holds.")
@click.option("--update-proofs", is_flag=True, help="Store new proofs even with CI=true.")
@click.option("--prefer-session", is_flag=True, help="Use your Claude login's access token.")
@click.option("--keep-containers", is_flag=True, help="Leave sandboxes for you to enter.")
@click.option("--seed", metavar="TEXT", help="MDTEST_SEED.  [default: GITHUB_SHA, else the time]")
@click.option("--durations", type=click.IntRange(0), metavar="N", help="List the N slowest specs.")
@output_options
@project_options
@settings_options
def command(**given: Any) -> int:
    """Run the specs under each PATH (default: the `specs` setting, else specs/).

    A flag beats front matter, which beats the settings file.
    """
    import anyio

    from mdtest.report import github
    from mdtest.report.console import open_console
    from mdtest.results.folder import ResultsFolder
    from mdtest.run.config import Options, RunConfig, default_seed
    from mdtest.run.lifecycle import dry_run
    from mdtest.sandbox import backends

    project = open_project(given["workdir"], given["results_dir"], take_settings(given))
    backend = backends.make_backend(project.settings.sandbox)
    options = Options(**{name: given[name] for name in Options.__dataclass_fields__})
    plan = _plan(project, backend, given)
    config = RunConfig(
        project=project, options=options, seed=encodable(given["seed"] or default_seed())
    )
    file = console_file(given)
    folder = None if given["dry_run"] else ResultsFolder(project.results_dir).run(config.run_id)
    shown = {key: given[key] for key in ("stream", "verbose", "durations")}
    with open_console(file, folder=folder, **shown) as console:
        if folder is None:
            return dry_run(config, plan, console)
        code = anyio.run(_run, config, plan, backend, console)
    github.publish(folder, file, os.environ)
    return code


async def _run(config: RunConfig, plan: RunPlan, backend: Backend, console: Listener) -> int:
    from mdtest.cli.signals import catching_signals
    from mdtest.report.console.queue import queued
    from mdtest.run.lifecycle import open_run

    async with (
        catching_signals() as on_signal,
        queued(console) as show,
        open_run(config, backend, plan, [show]) as run,
    ):
        on_signal(run.interrupt, run.preparer.skip_teardowns)
        await run.run_plan()
    return await run.complete()


def _plan(project: Project, backend: Backend, given: dict[str, Any]) -> RunPlan:
    from mdtest.plan.narrowing import narrow
    from mdtest.plan.preflight import problems_of
    from mdtest.plan.suite import Filters, load_suite
    from mdtest.run.config import RunPlan

    suite, problems = load_suite(project, given["paths"])
    if problems := problems + problems_of(project, backend, suite.specs.values()):
        raise UsageError(*problems)
    try:
        matching = suite.matching(Filters(given["keywords"], given["tags"], given["category"]))
    except NoSpecsError as error:
        listed = _left_out(suite) if given["verbose"] else []
        raise NoSpecsError("\n".join([*listed, str(error)])) from None
    narrowing = {key: given[key] for key in ("since", "failed", "resume", "shard", "timings")}
    narrowed = narrow(project, suite, matching, **narrowing)
    specs, outputs = suite.ordered(narrowed.paths), take_outputs(given)
    outputs.check()
    return RunPlan(
        specs=specs,
        notices=[*_notices(project, suite, specs, given), *narrowed.notices],
        shard=narrowed.shard,
        finished=narrowed.finished,
        gate=not given["no_gate"],
        fail_fast=given["fail_fast"],
        outputs=outputs,
        slowest=RunPlan.slowest if given["durations"] is None else given["durations"],
    )


def _left_out(suite: Suite) -> list[str]:
    return [f"left out: {path} ({why})" for path, why in suite.found.left_out.items()]


def _notices(
    project: Project, suite: Suite, specs: list[Spec], given: dict[str, Any]
) -> list[Notice]:
    from mdtest.events import Notice
    from mdtest.plan.checks import orphaned_proofs, run_warnings

    warnings = list(run_warnings(project, specs))
    if given["dry_run"]:
        warnings += [
            f"{path}: a proof whose spec is gone; delete it, or rename it after its spec"
            for path in orphaned_proofs(project, suite.found.proof_folders)
        ]
    details = _left_out(suite) if given["verbose"] else []
    return [Notice(level="detail", message=encodable(text)) for text in details] + [
        Notice(level="warning", message=encodable(text)) for text in warnings
    ]
