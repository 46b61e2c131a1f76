"""The real `mdtest` command on a pseudo-terminal, typed into as a user would."""

import os
import re
import select
import subprocess
import termios
import time
from contextlib import contextmanager


class Terminal:
    def __init__(self, process, master, slave):
        self.process, self._master, self._slave = process, master, slave
        self.output, self._seen = "", 0

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def expect(self, pattern, timeout=60):
        """Waits for a match in what was printed since the last one, and returns it."""
        deadline, regex = time.monotonic() + timeout, re.compile(pattern)
        while not (found := regex.search(self.output, self._seen)):
            ended = self.process.poll() is not None
            more = self._read()
            assert more or not ended, f"ended before {pattern!r}:\n{self.output}"
            assert time.monotonic() < deadline, f"never printed {pattern!r}:\n{self.output}"
        self._seen = found.end()
        return found

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while (self.process.poll() is None) | self._read():
            assert time.monotonic() < deadline, f"still running:\n{self.output}"
        return self.process.returncode

    def _read(self):
        if ready := bool(select.select([self._master], [], [], 0.05)[0]):
            self.output += os.read(self._master, 65536).decode(errors="replace")
        return ready


@contextmanager
def on_terminal(project, *args, env=None):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 100))
    process = subprocess.Popen(
        ["setsid", "--ctty", *project.command, *args],
        cwd=project.path,
        env={k: v for k, v in {**project.env, **(env or {})}.items() if v is not None},
        stdin=slave,
        stdout=slave,
        stderr=slave,
    )
    try:
        yield Terminal(process, master, slave)
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)
