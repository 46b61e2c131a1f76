"""What one spec covers by itself. Selection and checksums add what its `depends` cover."""

import os
import re
from functools import lru_cache
from typing import NamedTuple

from mdtest.specs.project import Project, is_dockerfile
from mdtest.specs.spec import Spec

_LITERAL_FOLDERS = re.compile(r"(?:[^*?\[\\/]+(?:/|\Z))*")


class Coverage(NamedTuple):
    inputs: tuple[str, ...]
    """Globs; none stands for the whole project."""
    proof: str
    files: tuple[str, ...]
    """Its Dockerfiles, and the file that it links to."""
    depends: tuple[str, ...]


def coverage_of(project: Project, spec: Spec) -> Coverage:
    images = [spec.settings.image, *(service.image for service in spec.settings.services.values())]
    files = [image[2:] for image in images if image and is_dockerfile(image)]
    if os.path.islink(spec.file) and (target := project.relative(os.path.realpath(spec.file))):
        files.append(target)
    inputs = spec.settings.inputs
    if inputs and all(glob.startswith("!") for glob in inputs):
        inputs = ("**", *inputs)  # taking back from nothing would cover nothing
    return Coverage(inputs, spec.proof_path, tuple(files), spec.depends)


def settings_files(project: Project) -> set[str]:
    """With mdtest.toml even where there is none, since deleting it is a change too."""
    names = {"mdtest.toml"}
    if (file := project.settings_file) is not None:
        names |= {file.name, project.relative(file.resolve()) or file.name}
    return names


@lru_cache(maxsize=4096)
def anchors(inputs: tuple[str, ...]) -> frozenset[str]:
    """Paths at or below which all that the globs match must lie. "" is the workdir."""
    found = set()
    for glob in inputs:
        if not glob.startswith("!"):
            # As in git, a glob with no slash before its end matches at any depth.
            literal = _LITERAL_FOLDERS.match(glob.lstrip("/")) if "/" in glob.rstrip("/") else None
            found.add(literal[0].rstrip("/") if literal else "")
    return frozenset(found)
