"""Copies of the examples, and a script with which the scripted model judges them."""

import json
import shutil
from pathlib import Path

from support.machine import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
SPECS = sorted(file for file in EXAMPLES.glob("*.md") if file.name != "README.md")


def copy_examples(workdir, *, proofs):
    left_out = shutil.ignore_patterns("__pycache__", "web", *([] if proofs else ["__proofs__"]))
    shutil.copytree(EXAMPLES, workdir / "examples", ignore=left_out)
    shutil.copy(REPOSITORY / "mdtest.toml", workdir)


def _body(file):
    return file.read_text(encoding="utf-8").split("\n---\n", 1)[1].lstrip()


def _write(path, content):
    return f"@tool Write {json.dumps({'file_path': path, 'content': content})}"


def rehearsal():
    """For each spec: try the session of its shipped proof, and report what really happens."""
    trier = Path(__file__).with_name("try_session.py").read_text(encoding="utf-8")
    for spec in SPECS:
        yield f"@when {_body(spec).splitlines()[0]}"
        yield "@say I am a script, not a model. I will try a prepared session on the app."
        yield _write("$PROOF", _body(EXAMPLES / "__proofs__" / spec.name))
        yield _write("/tmp/try_session.py", trier)
        yield "@bash python3 /tmp/try_session.py $PROOF $STATUS"
