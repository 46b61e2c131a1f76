"""Proofs as they are stored beside their specs."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from mdtest.errors import UsageError
from mdtest.events import ProofState
from mdtest.files import write_file
from mdtest.specs import frontmatter
from mdtest.specs.reading import read_text
from mdtest.specs.spec import Spec
from mdtest.text import one_line

FORMAT = 1
WORKDIR = "{{WORKDIR}}"
_KEYS = ("format", "spec", "agent", "model")
# /app is in file:///app, but not in http://app, /usr/app, ~/app, ${X}/app, /apple or /app.py.
_PATH_START = r"(?:(?<![\w./~*)}\]-])|(?<=//))"
_PATH_END = r"(?![\w@~-]|[.+]\w)"


@dataclass(frozen=True)
class ProofText:
    """A proof's markdown, with the workdir as a placeholder."""

    body: str
    first_line: int


@dataclass(frozen=True)
class Stored:
    """What was found at a spec's proof path."""

    state: ProofState
    proof: ProofText | None = None
    """If current."""
    damage: str | None = None
    """If damaged."""


def load_proof(spec: Spec, workdir: Path) -> Stored:
    """Read the spec's stored proof. Raises UsageError for a proof of a newer format."""
    if not spec.uses_proofs:
        return Stored("off")
    path = spec.proof_path
    file = os.path.join(workdir, path)
    if not os.path.lexists(file):
        return Stored("missing")
    if not Path(os.path.realpath(file)).is_relative_to(workdir):
        return Stored("damaged", damage=f"{path}:1: links to a file outside the workdir")
    try:
        document = frontmatter.split(read_text(file, path, controls=True), path, _KEYS)
    except UsageError as error:
        return Stored("damaged", damage=str(error))
    values = {key.lower(): str(value) for key, value in document.values.items()}
    version = values.get("format", "")
    if re.fullmatch(r"\d{1,9}(\.\d+)?", version) and float(version) > FORMAT:
        raise UsageError(
            f"{path}:{document.lines['format']}: a proof of format {version}, and this mdtest "
            f"reads format {FORMAT}; upgrade mdtest, or delete the proof to have it judged again"
        )
    if version != str(FORMAT) or not re.fullmatch(r"sha256:[0-9a-f]{64}", values.get("spec", "")):
        return Stored("damaged", damage=f"{path}:1: its front matter lacks `format` or `spec`")
    if values["spec"] != spec.text_hash:
        return Stored("stale")
    return Stored("current", ProofText(document.body, document.body_line))


def with_placeholder(written: str, workdir: str) -> str:
    """Replace the workdir's path, however it is quoted, wherever it starts a whole path."""
    spellings = {workdir, re.escape(workdir), re.sub(r"([^\w/.-])", r"\\\1", workdir)}
    spellings |= {shlex.quote(workdir)[1:-1]} if "'" in workdir else set()
    paths = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(f"{_PATH_START}(?:{paths}){_PATH_END}", lambda _: WORKDIR, written)


def as_stored(written: str, spec: Spec, agent: str, model: str | None) -> tuple[str, ProofText]:
    """Add a header to what an agent wrote. Return the whole file, and its body to replay."""
    body = written.strip()
    model = one_line(model or "unknown")
    header = {"format": FORMAT, "spec": spec.text_hash, "agent": agent, "model": model}
    return frontmatter.join(header, body), ProofText(body, len(header) + 4)


def store_proof(spec: Spec, root: Path, content: str) -> None:
    """Write a spec's proof below `root`, atomically. Raises OSError."""
    file = root / spec.proof_path
    if not file.parent.resolve().is_relative_to(root.resolve()):
        raise PermissionError(0, "its folder links outside the workdir")
    write_file(file, content)
