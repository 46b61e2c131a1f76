"""`mdtest clean`."""

import click

from mdtest.cli.common import open_project, project_options, say
from mdtest.errors import SandboxError
from mdtest.text import plural


@click.command("clean")
@click.option(
    "--keep", type=click.IntRange(0), metavar="N", help="Also prune to the N newest runs."
)
@project_options
def command(keep: int | None, workdir: str | None, results_dir: str | None) -> None:
    """Remove this project's kept sandboxes, and all that dead runs left. Live runs are spared."""
    import anyio

    from mdtest.results.folder import ResultsFolder
    from mdtest.sandbox import backends
    from mdtest.store.prune import prune_runs

    project = open_project(workdir, results_dir)
    if keep is not None:
        pruned = prune_runs(ResultsFolder(project.results_dir), keep)
        click.echo(f"Removed {plural(len(pruned), 'run folder')}.")
    try:
        swept = anyio.run(backends.sweep, project)
    except SandboxError as error:
        if keep is None:
            raise
        say(f"warning: no sandboxes were swept: {error}", err=True)
    else:
        click.echo(f"Removed {plural(swept, 'leftover')} of earlier runs.")
