"""What the specs of one run share."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mdtest.agents.base import Agent, Login
from mdtest.events import Happening, Notice
from mdtest.files import write_file
from mdtest.proofs.stored import Stored
from mdtest.results.folder import RunFolder
from mdtest.results.journal import Journal
from mdtest.run.environment import granted, passed
from mdtest.run.memory import Memory
from mdtest.run.options import Options
from mdtest.sandbox.once import Once
from mdtest.sandbox.protocol import Backend
from mdtest.secrets import SHORTEST_CREDENTIAL, Secrets
from mdtest.specs.project import Project


class Halt:
    """Stopping only escalates, and the first cause is the one that is told."""

    def __init__(self) -> None:
        self.now = threading.Event()
        """Set when what is running must end too."""
        self.cause: str | None = None
        """Set when nothing more may start."""

    def start_no_more(self, cause: str) -> None:
        self.cause = self.cause or cause

    def everything(self, cause: str) -> None:
        self.start_no_more(cause)
        self.now.set()


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.spent = 0.0

    def add(self, cost: float) -> None:
        with self._lock:
            self.spent = round(self.spent + cost, 9)


@dataclass(frozen=True)
class Run:
    id: str
    seed: str
    project: Project
    options: Options
    host: Mapping[str, str]
    """The runner's own environment, as it was at the start."""
    folder: RunFolder
    journal: Journal
    backend: Backend
    memory: Memory
    proofs: Mapping[str, Stored]
    """Those of the planned specs, as they were at the start."""
    secrets: Secrets
    halt: Halt
    once: Once
    more_follow: Callable[[], bool]
    ledger: Ledger = field(default_factory=Ledger)

    def emit(self, happening: Happening) -> None:
        self.journal.emit(happening)

    def warn(self, message: str) -> None:
        self.emit(Notice(level="warning", message=self.secrets.mask(message)))

    def save(self, path: Path, content: str | bytes) -> None:
        """Write a file of the run's folder, masked."""
        masks = self.secrets
        content = masks.mask(content) if isinstance(content, str) else masks.mask_bytes(content)
        if not self.journal.disk_failed:
            with self.journal.saving():
                write_file(path, content)

    def login(self, agent: Agent) -> Login:
        """Raises CredentialsError."""
        return self.once.get(("login", agent.name), lambda: self._log_in(agent))

    def _log_in(self, agent: Agent) -> Login:
        own = granted(self.project.settings, self.host)
        login = agent.login(self.host, own, self.options.prefer_session)
        self.secrets.add(passed(agent.credentials, login.variables).values(), SHORTEST_CREDENTIAL)
        if login.warning:
            self.warn(login.warning)
        return login
