"""The user's own Claude login, read only for --prefer-session.

Only the access token leaves this module: refreshing in a container would log the user out.
"""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from mdtest.agents.base import as_dict, as_number
from mdtest.errors import CredentialsError


def access_token(host: Mapping[str, str]) -> str:
    folder = host.get("CLAUDE_CONFIG_DIR") or Path(host.get("HOME", "/nonexistent"), ".claude")
    file = Path(folder, ".credentials.json")
    try:
        stored = (
            _keychain() if sys.platform == "darwin" and not file.exists() else file.read_bytes()
        )
        login = as_dict(as_dict(json.loads(stored)).get("claudeAiOauth"))
    except (OSError, ValueError):
        login = {}
    token, expires_ms = login.get("accessToken"), as_number(login.get("expiresAt"))
    if not token or not isinstance(token, str):
        raise CredentialsError(f"{file}: no Claude login; run `claude` and log in")
    if expires_ms and expires_ms / 1000 < time.time():
        raise CredentialsError(f"{file}: the Claude login has expired; run `claude` to renew it")
    return token


def _keychain() -> bytes:
    command = ["security", "find-generic-password", "-s", "Claude Code-credentials", "-w"]
    return subprocess.run(command, capture_output=True, check=False).stdout
