"""What the tests take from the machine that they run on, and what they keep out."""

import os
import shutil
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
MDTEST = (sys.executable, "-m", "mdtest")

# Read on import, since every test runs with CI unset: it changes how mdtest stores proofs.
IN_CI = os.environ.get("CI", "").lower() not in ("", "0", "false")

GIT_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}
_INHERITED = (
    "PATH",
    "TMPDIR",
    "DOCKER_HOST",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "MDTEST_BASE_IMAGE",
    "MDTEST_BUILD_NETWORK",
)


def clean_environment(home):
    """An environment with the engine's address, and no credentials, CI or user settings."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, **GIT_IDENTITY, "HOME": str(home), "LANG": "C.UTF-8"}


def unavailable(reason):
    """Skips the test, except in CI, where a skip would hide that it never runs."""
    import pytest

    if IN_CI:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH; ./scripts/test installs it")
