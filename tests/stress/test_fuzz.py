"""Every mutated file is read or refused, with no crash and within the caps of support/fuzz.py."""

import os
import subprocess
import sys

import pytest

from support.fuzz import TARGETS
from support.machine import REPOSITORY
from support.stress import PATIENCE, size


@pytest.mark.timeout(PATIENCE)
@pytest.mark.parametrize("target", TARGETS)
def test_a_reader_survives_mutated_input(target, tmp_path):
    count = size(100, 3000)

    done = subprocess.run(
        [sys.executable, "-m", "support.fuzz", target, str(count), tmp_path],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / "tests")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, f"on {tmp_path / 'input'}:\n{done.stderr[-3000:]}"
    assert int(done.stdout) > count / 10, "nearly all were refused, so little was tried"
