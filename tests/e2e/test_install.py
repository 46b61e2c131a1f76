import json
import os
import subprocess
import sys
import uuid

import pytest

from support import engine as engines
from support import script
from support.machine import REPOSITORY
from support.source import copy_source


def python(*args, executable=sys.executable):
    done = subprocess.run([executable, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(source):
    # By way of the source distribution, which is then known to be whole too.
    python("-m", "build", "--outdir", source.path / "dist", source.path)
    (built,) = source.path.glob("dist/*.whl")
    return built


def git_url(source):
    source.commit()
    return f"git+{source.path.as_uri()}"


@pytest.fixture
def unseen_base_image(engine, default_image, monkeypatch):
    """The usual base image under a new name: mdtest must build, though from cached layers."""
    name = f"mdtest-test-base-{uuid.uuid4().hex[:12]}"
    engine.images.get(os.environ.get("MDTEST_BASE_IMAGE", "debian:bookworm-slim")).tag(name)
    yield name
    monkeypatch.setenv("MDTEST_BASE_IMAGE", name)
    for tag in [engines.default_image(variant) for variant in ("claude-code", "tools")]:
        engine.images.remove(tag)
    engine.images.remove(name)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_mdtest_builds_its_image_judges_records_replays_and_audits(
    package, make_project, tmp_path, unseen_base_image
):
    source, project, venv = make_project("source"), make_project(), tmp_path / "venv"
    copy_source(source.path)
    python("-m", "venv", "--without-pip", venv)
    python(
        *("-m", "pip", "--python", venv / "bin/python", "install", "--no-compile"),
        *("--constraint", REPOSITORY / "constraints.txt", package(source)),
    )
    source.path.rename(tmp_path / "gone")
    project.command = (venv / "bin/mdtest",)
    project.write("greeting.txt", "hello\n")
    project.spec("greeting", "It greets.")
    project.model.script(
        script.proof("$ cat greeting.txt"), "@bash mdtest-record", script.success()
    )

    run = project.run(env={"MDTEST_BASE_IMAGE": unseen_base_image}).expect(0)

    assert run.result["trust"] == "proven"
    assert "Building mdtest's image" in run.output
    assert (run.folder / "report.html").stat().st_size
    assert "\nhello\n" in project.read("specs/__proofs__/greeting.md")
    assert project.run().expect(0).result["trust"] == "replayed"
    fault = {"requirement": "R1", "what": "leaves", "file": "greeting.txt", "old": "hello"}
    fault |= {"new": "bye", "witness": "cat greeting.txt"}
    project.model.script(script.write(".test-faults.json", json.dumps([fault])))
    assert "1 of 1 fault caught" in project.mdtest("audit").expect(0).stdout
