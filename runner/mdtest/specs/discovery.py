"""Finding the spec files under the paths that a user names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from mdtest.errors import UsageError
from mdtest.specs.globs import Globs
from mdtest.specs.project import Project
from mdtest.specs.spec import is_markdown
from mdtest.specs.workdir import PROOFS_FOLDER, SETTINGS_FILE

_NOT_SPECS = ("fixtures", "node_modules")


@dataclass
class Found:
    """All paths are identities, sorted."""

    specs: list[str] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    """Those named outright, which no filter removes."""
    left_out: dict[str, str] = field(default_factory=dict)
    """A file, or a folder with a trailing slash, and why."""
    proof_folders: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)


def discover(project: Project, paths: Sequence[str] = ()) -> Found:
    """Search `paths`, which are relative to the current folder, else the `specs` setting."""
    found, problems = Found(), []
    roots = list(paths) or [os.path.join(project.workdir, path) for path in project.settings.specs]
    for root in roots:
        is_folder = os.path.isdir(root)
        identity = project.relative(
            os.path.join(os.path.realpath(root), "x") if is_folder else root
        )
        if identity is None:
            problems.append(
                f"{root}: outside the workdir {project.workdir}; "
                "run mdtest from the project's folder, or name that with --workdir"
            )
        elif is_folder:
            found.searched.append(identity[:-1] or "./")
            problems += _search(project, identity[:-1], found)
        elif os.path.lexists(root):
            found.named.add(identity)
        elif paths:
            problems.append(f"{root}: no such file or folder; check the path")
        elif len(roots) > 1:  # the others would pass, and nobody would miss these
            file = project.settings_file.name if project.settings_file else SETTINGS_FILE
            problems.append(f'{file}: specs names "{identity}", which does not exist; correct it')
        else:
            found.searched.append(identity)
    if problems:
        raise UsageError(*problems)
    found.specs = sorted({*found.specs, *found.named})
    found.left_out = {p: why for p, why in sorted(found.left_out.items()) if p not in found.named}
    found.proof_folders = sorted(set(found.proof_folders))
    return found


def why_left_out(name: str, *, is_folder: bool) -> str | None:
    """The rule that keeps a file or folder below a searched path from being a spec."""
    if name.startswith("."):
        return "hidden"
    if name.startswith("_"):
        return "starts with _"
    if is_folder:
        return f"a {name} folder" if name.lower() in _NOT_SPECS else None
    return "a README" if name.lower().split(".")[0] == "readme" else None


def _search(project: Project, prefix: str, found: Found) -> list[str]:
    include, exclude = Globs.of(project.settings.include), Globs.of(project.settings.exclude)
    results = project.relative(project.results_dir)
    problems, pending = [], [prefix]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(os.path.join(project.workdir, folder)))
        except OSError as error:
            problems.append(f"{folder}: cannot be searched ({error.strerror}); fix its permissions")
            continue
        for entry in entries:
            path, is_folder = folder + entry.name, entry.is_dir()
            if not is_folder and not is_markdown(entry.name):
                continue
            why = why_left_out(entry.name, is_folder=is_folder)
            if is_folder and entry.name == PROOFS_FOLDER:
                found.proof_folders.append(path)
            elif is_folder:
                why = why or ("a link to a folder" if entry.is_symlink() else None)
                why = why or ("the results folder" if path == results else None)
                if why:
                    found.left_out[path + "/"] = why
                else:
                    pending.append(path + "/")
            elif why:
                found.left_out[path] = why
            elif exclude.match(path):
                found.left_out[path] = "matches exclude"
            elif include and not include.match(path):
                found.left_out[path] = "does not match include"
            else:
                found.specs.append(path)
    return problems
