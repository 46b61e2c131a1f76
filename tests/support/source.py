"""The working tree as someone who has only its files would get it."""

import shutil

from support.machine import REPOSITORY

_FOLDERS = ("docker", "runner", "scripts")
_FILES = (
    ".dockerignore",
    ".gitignore",
    "Dockerfile",
    "README.md",
    "compose.yaml",
    "constraints.txt",
    "pyproject.toml",
)


def copy_source(target):
    for name in _FOLDERS:
        shutil.copytree(
            REPOSITORY / name, target / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in _FILES:
        shutil.copy(REPOSITORY / name, target)
