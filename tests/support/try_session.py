"""Runs a shell session in the sandbox and writes the verdict that its real output earns.

This is how the scripted model reaches an honest verdict on the examples. It shares no code with
mdtest's own checker, which checks the same session afterwards.

Usage: try_session.py SESSION STATUS
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

STEP = re.compile(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ |```).*\n)*)", re.M)
END_OF_STEP = "\x1e"


def first_difference(session):
    steps = [(command.replace("\n> ", "\n"), output) for command, output in STEP.findall(session)]
    ending = f"code=$?; [ $code = 0 ] || echo \"[$code]\"; printf '{END_OF_STEP}'\n"
    script = "".join(command + ending for command, _ in steps) + "jobs -p | xargs -r kill"
    # A file, not a pipe, which a background server would hold open.
    with tempfile.TemporaryFile("w+") as log:
        subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        outputs = iter(log.read().split(END_OF_STEP))
    for command, expected in steps:
        actual = next(outputs, "(the shell had ended)")
        print(f"$ {command}{actual}", end="")
        if actual != expected:
            return f"`{command.strip()}` should print {expected!r}, but printed {actual!r}"
    return None if steps else "the session has no command"


if __name__ == "__main__":
    error = first_difference(Path(sys.argv[1]).read_text(encoding="utf-8"))
    verdict = {"status": "failure", "error": error} if error else {"status": "success"}
    Path(sys.argv[2]).write_text(json.dumps(verdict))
