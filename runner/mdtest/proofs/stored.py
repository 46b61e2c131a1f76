"""Proofs as they are stored beside their specs."""

import json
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


@dataclass(frozen=True)
class ProofText:
    """A proof's markdown, with the workdir as a placeholder."""

    body: str
    first_line: int


@dataclass(frozen=True)
class Stored:
    state: ProofState
    proof: ProofText | None = None
    """If current."""
    damage: str | None = None
    """If damaged."""


def load_proof(spec: Spec, workdir: Path) -> Stored:
    """Raises UsageError for a proof of a newer format."""
    if not spec.uses_proofs:
        return Stored("off")
    path = spec.proof_path
    file = os.path.join(workdir, path)
    if not os.path.lexists(file):
        return Stored("missing")
    if not Path(os.path.realpath(file)).is_relative_to(workdir):
        return Stored("damaged", damage=f"{path}:1: links to a file outside the workdir")
    try:
        document = frontmatter.split(read_text(file, path), path, _KEYS)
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
    spellings = {workdir, re.escape(workdir), re.sub(r"([^\w/.-])", r"\\\1", workdir)}
    spellings |= {shlex.quote(workdir)[1:-1]} if "'" in workdir else set()
    paths = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    # Not where it is only a part of another path: /app is not in /apple or /usr/app.
    return re.sub(rf"(?<![\w.-])(?:{paths})(?![\w-]|\.\w)", lambda _: WORKDIR, written)


def as_stored(written: str, spec: Spec, agent: str, model: str | None) -> tuple[str, ProofText]:
    """The whole file for what an agent wrote, and the part of it that is checked."""
    body = written.strip()
    head = [
        "---",
        f"format: {FORMAT}",
        f"spec: {spec.text_hash}",
        f"agent: {agent}",
        f"model: {_yaml(one_line(model or 'unknown'))}",
        "---",
        "",
    ]
    return "\n".join([*head, body, ""]), ProofText(body, len(head) + 1)


def store_proof(spec: Spec, root: Path, content: str) -> None:
    """Write it below `root`, atomically. Raises OSError."""
    file = root / spec.proof_path
    if not file.parent.resolve().is_relative_to(root.resolve()):
        raise PermissionError(0, "its folder links outside the workdir")
    write_file(file, content)


def _yaml(text: str) -> str:
    return text if re.fullmatch(r"\w[\w./-]*", text) else json.dumps(text)
