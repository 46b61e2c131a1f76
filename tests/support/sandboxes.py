"""Using a real back end through the seam, with no flow around it."""

import contextlib
import functools
import json
import threading
import uuid
from dataclasses import dataclass

from mdtest.sandbox.protocol import Command, Context, Exit, Request
from mdtest.specs.project import load_project
from mdtest.specs.tree import Tree


@dataclass
class Ran:
    exit: Exit
    out: bytes
    err: bytes


def run(sandbox, command, timeout=60, **options):
    """A string runs in bash."""
    argv = ("bash", "-c", command) if isinstance(command, str) else command
    streams = {"out": bytearray(), "err": bytearray()}
    ended = sandbox.run(Command(argv, timeout, **options), lambda s, data: streams[s].extend(data))
    return Ran(ended, bytes(streams["out"]), bytes(streams["err"]))


def sh(sandbox, command, **options):
    """The output of a command that must succeed."""
    ran = run(sandbox, command, **options)
    assert ran.exit == Exit("exited", 0), ran
    return ran.out.decode()


class Run(contextlib.ExitStack):
    """A back end, attached to a project with these files and settings."""

    def __init__(self, backend, workdir, files=None, *, keep=False, **settings):
        super().__init__()
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        for name, text in {"mdtest.toml": lines, **(files or {})}.items():
            (workdir / name).parent.mkdir(parents=True, exist_ok=True)
            (workdir / name).write_text(text)
        self.backend, self.workdir, self.project = backend, workdir, load_project(workdir)
        self.events, self.stop = [], threading.Event()
        self.image = settings.get("image")
        tree = functools.cache(lambda: Tree(self.project))
        run_id = uuid.uuid4().hex
        backend.attach(Context(run_id, self.project, tree, self.events.append, self.stop, keep))
        self.callback(backend.close)

    def request(self, **fields):
        return Request(**{"label": "specs-Some_Test", "image": self.image, **fields})

    def open(self, **fields):
        sandbox = self.backend.open(self.request(**fields))
        self.callback(sandbox.close)
        return sandbox

    @property
    def notices(self):
        return "\n".join(getattr(event, "message", "") for event in self.events)
