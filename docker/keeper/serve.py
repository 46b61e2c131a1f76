"""The keeper: it prepares and inspects workspaces from a container that no agent can reach.

Requests and replies are a line of JSON followed by `size` bytes. When the runner's end of stdin
closes, for whatever reason, the keeper ends.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any

from views import Views


def main() -> None:
    views, writing = Views(), threading.Lock()

    def answer(request: dict[str, Any]) -> None:
        reply, data = {"id": request["id"]}, b""
        try:
            value = getattr(views, request["call"])(**request["arguments"])
            if isinstance(value, bytes):
                reply["size"], data = len(value), value
            else:
                reply["value"] = value
        except Exception as error:
            reply["error"] = f"{type(error).__name__}: {error}"
        with writing:
            sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n" + data)
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if not line.endswith(b"\n"):
            break
        request = json.loads(line)
        if "size" in request:
            request["arguments"]["data"] = sys.stdin.buffer.read(request["size"])
        threading.Thread(target=answer, args=(request,), daemon=True).start()
    os._exit(0)
