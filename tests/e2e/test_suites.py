"""One real run for each suite feature. tests/unit has their corners."""

import json
import os
from unittest import mock

import mdtest
from support.script import failure, judge, proof, success

PASSED = ("success", None)
BUILD_BACKEND = """\
import os, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    name = "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as wheel:
        wheel.writestr("tiny.pth", os.path.abspath("src"))
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n",
            "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
            "entry_points.txt": "[console_scripts]\\ntiny = tiny:main\\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"tiny-1.dist-info/{file}", text)
    return name
"""


def test_what_init_installs_offline_is_there_for_every_attempt_and_replay(project):
    project.write("src/tiny.py", "def main():\n    print('from python')\n")
    project.write("backend.py", BUILD_BACKEND)
    build = "requires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    project.write("pyproject.toml", f"[build-system]\n{build}\n")
    project.write("lib/index.js", "console.log('from node')")
    project.write("lib/package.json", '{"name": "lib", "version": "1.0.0"}')
    needs = {"dependencies": {"lib": "file:lib"}}
    packages = {"": needs, "lib": {"version": "1.0.0"}}
    packages["node_modules/lib"] = {"resolved": "lib", "link": True}
    project.write("package.json", json.dumps(needs))
    project.write("package-lock.json", json.dumps({"lockfileVersion": 3, "packages": packages}))
    project.write(".venv/hosts-own", "")
    init = [
        "python3 -m venv .venv && .venv/bin/pip install --quiet --no-index -e .",
        "npm ci --offline --no-audit",
        "echo once >>~/count",
    ]
    project.settings(f"init = {json.dumps(init)}")
    session = ["$ .venv/bin/tiny; node -e 'require(\"lib\")'; cat ~/count; echo more >>~/count"]
    for name in "ab":
        project.spec(name, proof(*session, "from python", "from node", "once"), success())

    for trust in ("proven", "replayed"):
        assert {result["trust"] for result in project.run().expect(0).results.values()} == {trust}
    assert [path.name for path in (project.path / ".venv").iterdir()] == ["hosts-own"]
    assert not (project.path / "node_modules").exists()


def test_gating_dependencies_setup_environment_retries_and_artifacts(project):
    project.write("index.html", "served")
    wait = "until curl -s localhost:8123; do sleep 0.1; done"
    project.spec(
        "server",
        judge("for n in {1..30}; do curl -sf localhost:8123 >got.txt; done; grep served got.txt"),
        "@bash ln -s /etc/passwd link.txt",
        setup=["python3 -m http.server 8123 &", wait],
        teardown="exit 3",
        artifacts="*.txt",
    )
    project.spec("env", judge('[ "$A $MDTEST_SPEC" = "flag specs/env.md" ]'), env={"A": "front"})
    project.spec("flaky", judge("[ $MDTEST_ATTEMPT = 2 ]"), retries=1)
    project.spec("overloaded", "@http 500 x1 final", success())
    project.spec("setup", success(), setup=["false && true", "true"])
    project.spec("dependant", success(), depends="setup.md")
    project.spec("later.integration", success())

    outcome = project.run("-e", "A=flag").expect(1)

    assert outcome.verdicts == {
        **{f"specs/{name}.md": PASSED for name in ("server", "env", "flaky", "overloaded")},
        "specs/setup.md": ("failure", "setup"),
        "specs/dependant.md": ("skipped", "dependency"),
        "specs/later.integration.md": ("skipped", "gate"),
    }
    retried = {file: r["flaky"] for file, r in outcome.results.items() if r["attempts"] > 1}
    assert retried == {"specs/flaky.md": True, "specs/overloaded.md": False}
    assert "`teardown` failed with exit status 3" in outcome.stdout
    (kept,) = outcome.folder.glob("specs/*/attempt-1/artifacts/*")
    assert (kept.name, kept.read_text()) == ("got.txt", "served")


def test_max_cost_stops_one_spec_and_the_budget_the_rest(project):
    project.spec("a", *["@bash true"] * 10, success(), max_cost=0.01)
    project.spec("b", success())
    project.spec("c", success())
    outcome = project.run("-j", 1, "--budget", "0.02").expect(3)
    assert list(outcome.verdicts.values()) == [("error", "budget"), PASSED, ("error", "budget")]
    assert len(project.model.prompts()) == 2
    assert outcome.report["costUsd"] >= 0.02


def test_a_session_survives_a_timeout(project):
    slow = project.spec("slow", "@bash sleep 300", timeout=2)
    wrong = project.spec("wrong", failure())
    environment = mock.patch.dict(os.environ, project.env, clear=True)
    with environment, mdtest.Session(workdir=project.path) as session:
        assert session.run_file(slow).timed_out
        assert session.run_file(wrong).reason == "verdict"
    assert project.leftovers() == []
