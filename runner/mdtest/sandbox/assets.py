"""The image definitions and in-container scripts: docker/ in a checkout, shipped/ in a wheel."""

from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
FOLDER = _HERE / "shipped" if (_HERE / "shipped").is_dir() else _HERE.parents[2] / "docker"


@cache
def text(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def script(name: str) -> str:
    """A shell script less its comments."""
    return "".join(line for line in text(name).splitlines(True) if not line.startswith("#"))
