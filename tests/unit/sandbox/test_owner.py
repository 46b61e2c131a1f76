"""Whether a sweep takes the runner that made a container for dead."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mdtest.sandbox import owner


def refuse(*arguments):
    raise PermissionError


def test_a_runner_lives_until_it_ends():
    script = "from mdtest.sandbox import owner; print(owner.this_process(), flush=True); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as runner:
        process = runner.stdout.readline().decode().strip()
        assert owner.lives(process) is True
        runner.communicate(b"\n")

    assert owner.lives(process) is False


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_runner_of_another_user_is_not_dead(monkeypatch):
    process = owner.this_process()
    monkeypatch.setattr(os, "kill", refuse)
    assert owner.lives(process) is True
    assert owner.lives(f"{process}0") is False, "a later process has taken the id"

    monkeypatch.setattr(Path, "read_text", refuse)  # /proc is mounted with hidepid
    assert owner.lives(process) is None


@pytest.mark.parametrize("label", ["elsewhere 1 1", "", "odd"])
def test_nothing_is_known_of_a_runner_on_another_machine(label):
    assert owner.lives(label) is None
