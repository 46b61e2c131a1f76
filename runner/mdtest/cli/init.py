"""`mdtest init`."""

import os
from pathlib import Path

import click

from mdtest.errors import UsageError
from mdtest.specs.workdir import SETTINGS_FILE, find_workdir, fit_for_agents, settings_file_in
from mdtest.text import printable

_SETTINGS = """\
# `mdtest schema settings` lists every key.
specs = "specs"
timeout = "10m"

# Runs once, in a sandbox. Every spec starts from what it builds.
# init = "npm ci"

# The default image has bash, git, curl, jq, Python and Node. Or name your own, or a Dockerfile.
# image = "golang:1.25"
"""
_FIRST_SPEC = """\
# The README's first example works

Find the first example in the README that shows how to use this project, and run it as written.

- It ends without an error.
- It prints what the README says that it prints.
"""


@click.command("init")
@click.option("--workdir", type=click.Path(file_okay=False), help="Where; else this folder.")
def command(workdir: str | None) -> None:
    """Write a short settings file and a first spec. Nothing is overwritten."""
    root = Path(find_workdir(workdir) if workdir else fit_for_agents(os.getcwd()))
    settings, specs = settings_file_in(str(root)), "specs"
    if settings:
        from mdtest.specs.project import load_project

        specs = next(iter(load_project(root).settings.specs), specs)
    _offer(Path(settings or root / SETTINGS_FILE), _SETTINGS)
    _offer(root / specs if (root / specs).is_file() else root / specs / "first.md", _FIRST_SPEC)
    click.echo("\nMake the spec say what your project must do. Then: mdtest doctor, mdtest run")


def _offer(path: Path, content: str) -> None:
    from mdtest.files import write_file

    shown = printable(os.path.relpath(path))
    if os.path.lexists(path):
        click.echo(f"kept   {shown}")
        return
    try:
        write_file(path, content)
    except OSError as error:
        raise UsageError(
            f"{shown}: cannot be written ({error.strerror}); check the folder's permissions"
        ) from None
    click.echo(f"wrote  {shown}")
