import json
import os
import uuid

import pytest

from support.examples import SPECS, copy_examples, rehearsal
from support.machine import program
from support.source import copy_source


@pytest.mark.timeout(600)
def test_compose_builds_mdtest_and_runs_the_examples_as_the_owner(project, engine):
    copy_source(project.path)
    copy_examples(project.path, proofs=True)
    proof = project.path / "examples/__proofs__/balances.md"
    proof.unlink()
    project.model.script(*rehearsal())
    if os.getuid() == 0:
        for path in [project.path, *project.path.rglob("*")]:
            os.chown(path, 1234, 1234)
    name = f"mdtest-test-{uuid.uuid4().hex[:12]}"
    project.command = (program("docker-compose"), "--project-name", name, "run", "--rm", "mdtest")
    project.env["PWD"] = str(project.path)
    project.env["DOCKER_SOCKET"] = os.environ["DOCKER_HOST"].removeprefix("unix://")

    try:
        run = project.start_run("examples/", "--output", "out.json").wait(540).expect(0)
    finally:
        for image in engine.images.list(f"{name}-mdtest"):
            engine.images.remove(image.tags[0], noprune=True)

    trust = [result["trust"] for result in json.loads(project.read("out.json"))["results"]]
    assert sorted(trust) == ["proven"] + ["replayed"] * (len(SPECS) - 1)
    owner = project.path.stat().st_uid
    assert proof.stat().st_uid == (run.folder / "report.json").stat().st_uid == owner
    assert project.leftovers() == []
