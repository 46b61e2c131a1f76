"""The one seam. The flow knows a back end only through what is declared here.

A command that fails is an `Exit`; a sandbox that fails raises `SandboxError`.
"""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from mdtest.events import Listener
from mdtest.specs.globs import Globs
from mdtest.specs.project import Project
from mdtest.specs.settings import Service, Settings
from mdtest.specs.tree import Tree

HOME = "/mdtest-sandbox/home"
AGENT_FOLDER = "/mdtest-sandbox/agent"
"""Where mdtest's own copy of an agent lies, with the program in bin/."""

Stream = Literal["out", "err"]
OnOutput = Callable[[Stream, bytes], None]


@dataclass(frozen=True)
class Context:
    """What a back end knows of the run that it serves."""

    run_id: str
    project: Project
    tree: Callable[[], Tree]
    """Scans the project on the first call."""
    emit: Listener
    """For notices and progress."""
    stop: threading.Event
    """Once set, whatever waits must give up: a command ends `stopped`, others raise."""
    keep: bool = False
    """Leave sandboxes for the user to enter."""


@dataclass(frozen=True)
class Tool:
    """An agent that mdtest can supply to an image that lacks it."""

    name: str
    program: str


@dataclass(frozen=True)
class Request:
    label: str
    """The spec's slug, for people who list containers."""
    image: str | None = None
    """A name, `./` and a Dockerfile's path, or None for mdtest's own."""
    tool: Tool | None = None
    """The spec's agent, if it is a built-in one. It picks the variant of mdtest's own image."""
    needs_tool: bool = False
    """Whether that agent must be runnable here."""
    workspace: Literal["private", "real", "empty"] = "private"
    """`empty` also lacks all that `init` built."""
    services: Mapping[str, Service] = field(default_factory=dict)
    engine_socket: bool = False
    lifetime: float = 3600.0
    """Seconds after which nobody can still need the sandbox."""
    more_follow: bool = False
    """A hint that preparing another sandbox like this one would pay."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    """The program is looked up on the image's own PATH, then in AGENT_FOLDER."""
    timeout: float
    env: Mapping[str, str] = field(default_factory=dict)
    """Given to this process alone: never part of a stored config or of any arguments."""
    stdin: str = ""
    clears: Sequence[str] = ()
    """Files in the workdir to get out of the way first."""
    leaves_jobs: bool = False
    """Whether what it starts in the background lives on."""
    enough: Callable[[], bool] = lambda: False
    """Polled while it runs; true ends the command."""


@dataclass(frozen=True)
class Exit:
    ending: Literal["exited", "timeout", "stopped"]
    code: int | None = None
    """Only when it exited by itself."""
    out_of_memory: bool = False
    """The kernel killed some process of the sandbox meanwhile."""


@dataclass(frozen=True)
class Step:
    """How one command of a shell session went."""

    ending: Literal["exited", "left-shell", "timeout", "flooded"]
    output: bytes = b""
    """Stdout and stderr together."""
    code: int | None = None
    out_of_memory: bool = False


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "changed", "deleted"]
    diff: str = ""


@dataclass(frozen=True)
class File:
    """What lies at a path. Links are never followed."""

    kind: Literal["file", "missing", "not-a-file", "too-large", "replaced"]
    """`replaced`: in the real folder, a file that may have come from outside the sandbox."""
    data: bytes = b""


class Sandbox(Protocol):
    """One container and its workspace. Commands start in the workdir."""

    def run(self, command: Command, on_output: OnOutput) -> Exit: ...

    def session(
        self, commands: Sequence[str], env: Mapping[str, str], timeout: float
    ) -> Generator[Step, None, None]:
        """Run commands in one bash, with stdin closed, and yield a step as each one ends.

        A command starts only once its step is asked for, and that wait is no part of `timeout`.
        The first step that is not `exited` is the last. Closing the generator ends the shell and
        its jobs. Raises StoppedError when the run stops.
        """
        ...

    def snapshot(self) -> None:
        """Take the workspace's present state as the one that `changes` compares with."""
        ...

    def changes(self) -> list[Change]:
        """By content, sorted, less caches and what git ignores."""
        ...

    def written(self, name: str, limit: int) -> File:
        """The status or proof file, if this very sandbox wrote it."""
        ...

    def find(self, globs: Globs) -> list[str]:
        """The workspace's regular files that match, sorted."""
        ...

    def read(self, path: str, limit: int) -> File: ...

    def service_logs(self) -> dict[str, bytes]:
        """The end of each service's output."""
        ...

    def keep_as_base(self) -> None:
        """Close, and start every later sandbox from this one's workspace and home folder."""
        ...

    def close(self) -> None:
        """Never raises, and does no harm twice. Removal may finish in the background."""
        ...


class Backend(Protocol):
    """Opens sandboxes for one run, from any number of threads."""

    def attach(self, context: Context) -> None:
        """Called once, before use. It must not need the engine: a run may never open a sandbox."""
        ...

    def refusal(self, request: Request, settings: Settings) -> str | None:
        """Why it can never open such a sandbox, with the remedy. Needs no engine, nor `attach`."""
        ...

    def describe(self) -> str:
        """Reach the engine or cluster, and say in a few words which it is."""
        ...

    def method(self) -> str:
        """In a few words, how private workspaces are made. Known once one has been opened."""
        ...

    def image_id(self, request: Request) -> str:
        """What identifies the content of the request's image and of its services' images."""
        ...

    def open(self, request: Request) -> Sandbox:
        """A fresh sandbox whose services are ready."""
        ...

    def close(self) -> None:
        """Return once everything that it made is gone. Never raises."""
        ...
