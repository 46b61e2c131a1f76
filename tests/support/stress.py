"""Suites whose right outcome is known, and what must be true of a run whatever befell it."""

import contextlib
import json
import os
import select
import signal
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import docker

from support.machine import REPOSITORY
from support.project import read_events
from support.script import failure, judge, proof, success

FULL = os.environ.get("MDTEST_STRESS") == "full"
PATIENCE = 3000 if FULL else 240

PASSED = ("success", None)
# It follows the same lines as the scripted model, at a fraction of a real agent's cost.
LIGHT_AGENT = """\
STATUS=$MDTEST_STATUS_FILE PROOF=$MDTEST_PROOF_FILE
eval "$(sed -n 's/^@bash //p')"
"""
APP = {"start": "python3 -m http.server 8000", "ready": 8000, "timeout": PATIENCE}
_KINDS = {
    "proven": ([proof("$ cat a.txt", "hello"), success()], PASSED),
    # Whoever reads its status too early sees a success.
    "recants": ([success(), "@bash sleep 0.5", failure()], ("failure", "verdict")),
    "served": ([judge("getent hosts helper && curl -sf localhost:8000/a.txt")], PASSED),
    "tampers": (["@bash echo changed > a.txt", success()], ("failure", "tampered")),
    "lies": ([proof("$ cat a.txt", "goodbye"), success()], ("failure", "proof")),
    "passes": ([judge("grep -qx hello a.txt && mkdir mine")], PASSED),
}


def size(quick, full):
    return full if FULL else quick


def mixed_suite(project, count, image):
    """Writes specs of which half must fail, and returns the right verdict of each."""
    project.write("a.txt", "hello\n")
    helper = {"services": {"helper": {"image": image, "command": "sleep 600"}}}
    helper |= {"app": APP, "allow_hosts": []}
    kinds, expected = list(_KINDS.items()), {}
    for number in range(count):
        kind, (lines, verdict) = kinds[number % len(kinds)]
        needs = helper if kind == "served" else {}
        expected[project.spec(f"{number:03}-{kind}", *lines, **needs)] = verdict
    return expected


def finished(folder):
    """The verdicts that a run's log holds, by spec."""
    results = (event["result"] for event in read_events(folder, "file-end"))
    return {
        result["testFile"]: (result["status"], result["reason"])
        for result in results
        if result["status"] in ("success", "failure")
    }


def assert_honest(report, folder, expected):
    """A report has every verdict of the log, and no verdict but the right one."""
    verdicts = {r["testFile"]: (r["status"], r["reason"]) for r in report["results"]}
    reached = {path: v for path, v in verdicts.items() if v[0] in ("success", "failure")}
    right = {path: v for path, v in expected.items() if v[0] in ("success", "failure")}
    errors = {r["testFile"]: r["error"] for r in report["results"]}
    assert {path: (v, errors[path]) for path, v in reached.items() if v != right.get(path)} == {}
    assert finished(folder) == reached
    assert report["ok"] is False


def assert_reported(outcome, expected):
    """For a run that ended by itself, though maybe before it had reached every verdict."""
    assert "Traceback" not in outcome.output, outcome
    assert_honest(outcome.report, outcome.folder, expected)
    assert outcome.results.keys() == expected.keys()
    assert outcome.events()[-1]["type"] == "summary"
    junit = ElementTree.parse(outcome.folder / "junit.xml")
    assert len(junit.findall(".//testcase")) >= len(expected)
    for file in outcome.folder.glob("specs/*/nunit.xml"):
        assert ElementTree.parse(file).getroot().tag == "test-run"
    assert (outcome.folder / "report.html").read_text().rstrip().endswith("</html>")
    assert (outcome.folder / "summary.md").read_text().strip()


def assert_complete(outcome, expected):
    assert_reported(outcome, expected)
    wrong = [r for path, r in outcome.results.items() if outcome.verdicts[path] != expected[path]]
    assert [(r["testFile"], r["reason"], r["error"]) for r in wrong] == []
    assert len(list(outcome.folder.glob("specs/*/nunit.xml"))) == len(expected)
    outcome.expect(1)


def assert_resumes(project, earlier, expected, *flags):
    """`--resume` ends with the right verdicts, and judges nothing that `earlier` had finished."""
    done = finished(earlier)
    was_whole = len(done) == len(expected) and read_events(earlier, "summary")
    outcome = project.start_run("--resume", *flags).wait(PATIENCE)
    assert_complete(outcome, expected)
    carried = {path for path, result in outcome.results.items() if result["carriedFrom"]}
    assert carried == (set() if was_whole else done.keys()), outcome
    return outcome


def rebuilt_report(project, folder):
    return json.loads(project.mdtest("report", folder).expect(0).stdout)


class OwnEngine:
    """An engine that nobody else uses, so that it may be killed and all that is on it counted."""

    def __init__(self, folder):
        self._folder = folder
        self.address = self.start()
        self.client = docker.DockerClient(self.address, timeout=300)

    def start(self):
        return self._script("start", "--offline")

    def stop(self):
        self._script("stop")

    def kill(self):
        process = os.pidfd_open(int(self._script("pid")))
        signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [], 60)
        os.close(process)
        # Docker 20.10 does not start again if it was killed between making and writing this file.
        for options in Path(self._folder).glob("data/volumes/*/opts.json"):
            if not options.stat().st_size:
                options.unlink()

    def close(self):
        """Removes the engine, with the helpers and mounts that killing it left."""
        self.stop()
        runtime = os.path.dirname(self.address.removeprefix("unix://"))
        helpers = subprocess.run(["pgrep", "-f", f"{runtime}/"], capture_output=True).stdout
        for pid in helpers.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        for line in reversed(Path("/proc/mounts").read_text().splitlines()):
            if (point := line.split()[1]).startswith((f"{self._folder}/", f"{runtime}/")):
                subprocess.run(["umount", "--lazy", point])
        subprocess.run(["rm", "-rf", "--one-file-system", self._folder, runtime], check=True)

    def things(self):
        """Every container, volume and network, labelled or not."""
        api = self.client.api
        return {
            *(f"container {each['Names'][0]}" for each in api.containers(all=True)),
            *(f"volume {each['Name']}" for each in api.volumes()["Volumes"] or ()),
            *(f"network {each['Name']}" for each in api.networks()),
        }

    def _script(self, command, *flags):
        argv = [REPOSITORY / "scripts" / "engine", command, self._folder, *flags]
        return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
