"""`mdtest run`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from mdtest.cli.choosing import choose, choosing_options
from mdtest.cli.common import open_project, project_options
from mdtest.cli.flags import settings_options, take_settings
from mdtest.cli.outputs import console_file, output_options, take_outputs
from mdtest.cli.signals import Signals
from mdtest.errors import NoSpecsError, UsageError

if TYPE_CHECKING:
    from mdtest.events import Notice
    from mdtest.plan.suite import Suite
    from mdtest.run.suite import Order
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
@choosing_options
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
    from mdtest.report import github
    from mdtest.report.console import open_console
    from mdtest.results.folder import ResultsFolder
    from mdtest.run.suite import SuiteSession, list_plan

    order = _order(given)
    file = console_file(given)
    results = ResultsFolder(order.project.results_dir)
    folder = None if given["dry_run"] else results.run(order.run_id)
    shown = {key: given[key] for key in ("stream", "verbose", "durations")}
    with open_console(file, folder=folder, **shown) as console:
        if folder is None:
            return list_plan(order, console)
        with Signals() as signals, SuiteSession(order, console) as session:
            signals.forward(session.interrupt)
            session.run_all()
    github.publish(folder, file, os.environ)
    return session.complete()


def _order(given: dict[str, Any]) -> Order:
    from dataclasses import fields

    from mdtest.events import new_run_id
    from mdtest.plan.suite import Filters, load_suite
    from mdtest.run.options import Options
    from mdtest.run.preflight import default_seed, problems_of
    from mdtest.run.suite import Order
    from mdtest.sandbox import backends
    from mdtest.text import encodable

    project = open_project(given["workdir"], given["results_dir"], take_settings(given))
    backend = backends.make_backend(project.settings.sandbox)
    suite, problems = load_suite(project, given["paths"])
    if problems := problems + problems_of(project, backend, suite.specs.values()):
        raise UsageError(*problems)
    try:
        matching = suite.matching(Filters(given["keywords"], given["tags"], given["category"]))
    except NoSpecsError as error:
        listed = _left_out(suite) if given["verbose"] else []
        raise NoSpecsError("\n".join([*listed, str(error)])) from None
    narrowing = {key: given[key] for key in ("since", "failed", "resume", "shard", "timings")}
    choice = choose(project, suite, matching, **narrowing)
    specs = suite.ordered(choice.paths)
    outputs = take_outputs(given)
    options = Options(**{field.name: given[field.name] for field in fields(Options)})
    outputs.check()
    return Order(
        project=project,
        backend=backend,
        specs=specs,
        notices=[*_notices(project, suite, specs, given), *choice.notices],
        run_id=new_run_id(),
        seed=encodable(given["seed"] or default_seed()),
        options=options,
        outputs=outputs,
        gate=not given["no_gate"],
        fail_fast=given["fail_fast"],
        slowest=given["durations"],
        shard=choice.shard,
        finished=choice.finished,
    )


def _left_out(suite: Suite) -> list[str]:
    return [f"left out: {path} ({why})" for path, why in suite.found.left_out.items()]


def _notices(
    project: Project, suite: Suite, specs: list[Spec], given: dict[str, Any]
) -> list[Notice]:
    from mdtest.events import Notice
    from mdtest.plan.checks import orphaned_proofs, run_warnings
    from mdtest.text import encodable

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
