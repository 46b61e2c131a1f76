"""One fresh sandbox of an attempt: services, `setup`, the work, collecting, `teardown`."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from mdtest.errors import MdtestError, SandboxError, ServiceError, StoppedError
from mdtest.run.artifacts import copy_artifacts
from mdtest.run.ending import EndedError, failure, no_verdict
from mdtest.run.sandboxes import TEARDOWN_SECONDS, ensure_init, opened, request_for
from mdtest.run.scripts import run_script
from mdtest.run.state import Run
from mdtest.run.transcript import Transcript
from mdtest.sandbox.protocol import Change, Request, Sandbox
from mdtest.specs.project import is_dockerfile
from mdtest.specs.spec import Spec


@dataclass
class Visit:
    sandbox: Sandbox
    env: Mapping[str, str]
    deadline: float
    changes: list[Change]
    """Filled in as the visit ends. The work may add those that it fears will be undone."""
    failed: bool = False
    """Set by the work. Losing the sandbox afterwards must not make a fault of that, and a retry."""

    @property
    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)


class Visits:
    """Opens an attempt's sandboxes, and keeps what they leave in the attempt's folder."""

    def __init__(
        self,
        run: Run,
        spec: Spec,
        slug: str,
        number: int,
        env: Callable[[], Mapping[str, str]],
        warn: Callable[[str], None],
    ) -> None:
        self._run, self._spec, self._env, self._warn = run, spec, env, warn
        self.folder = run.folder.attempt(slug, number)
        self.transcript = Transcript(run, slug, number)
        self.changes: dict[str, Change] = {}
        self.artifacts: dict[str, None] = {}

    @contextmanager
    def project(self, *, for_agent: bool) -> Iterator[Visit]:
        """A sandbox with the untouched workspace. `setup` and the work share the spec's timeout."""
        request = replace(
            request_for(self._spec), needs_tool=for_agent, more_follow=self._run.more_follow()
        )
        with self._open(request, self._spec.settings.timeout) as visit:
            try:
                self._set_up(visit)
                visit.sandbox.snapshot()
                yield visit
                found = {c.path: c for c in (*visit.changes, *visit.sandbox.changes())}
                visit.changes = list(found.values())
                self.changes |= found
                self._wind_up(visit)
            except EndedError:
                with suppress(MdtestError):  # the attempt has its ending already
                    self._wind_up(visit)
                raise
            except SandboxError as error:
                if not visit.failed:
                    raise
                self._warn(f"the attempt's files could not be collected: {error}")

    @contextmanager
    def empty(self, patience: float) -> Iterator[Visit]:
        """The same with no project: a `setup` that needs one may fail, and that is no fault."""
        request = request_for(self._spec)
        services = {n: s for n, s in request.services.items() if not is_dockerfile(s.image)}
        with self._open(replace(request, workspace="empty", services=services), patience) as visit:
            with suppress(EndedError):
                self._set_up(visit)
            visit.deadline = time.monotonic() + patience
            yield visit
            self._tear_down(visit)

    def close(self) -> None:
        self.transcript.close()
        if self.changes:
            diff = "".join(c.diff or f"{c.kind}: {c.path}\n" for c in self.changes.values())
            self._run.save(self.folder / "changes.diff", diff)

    @contextmanager
    def _open(self, request: Request, timeout: float) -> Iterator[Visit]:
        env = self._env()
        ensure_init(self._run)
        self.transcript.enter("sandbox")
        try:
            with opened(self._run, request) as sandbox:
                yield Visit(sandbox, env, time.monotonic() + timeout, [])
        except ServiceError as error:
            self._save_logs(error.logs)
            log = self._run.secrets.mask(
                error.logs.get(error.service, b"").decode(errors="replace")
            )
            raise no_verdict("sandbox", f"{error}\n{log[-1500:].strip()}".strip()) from None

    def _set_up(self, visit: Visit) -> None:
        if commands := self._spec.settings.setup:
            self.transcript.enter("setup")
            seconds = round(visit.time_left, 1) or 0.1
            ended, problem = run_script(
                self._run, visit.sandbox, self.transcript, "setup", commands, visit.env, seconds
            )
            if problem:
                raise failure("timeout" if ended.ending == "timeout" else "setup", problem)

    def _wind_up(self, visit: Visit) -> None:
        try:
            if globs := self._spec.settings.artifacts:
                into = self.folder / "artifacts"
                copies = copy_artifacts(self._run, visit.sandbox, globs, into, self._warn)
                self.artifacts |= dict.fromkeys(copies)
        finally:
            if problem := self._tear_down(visit):
                self._warn(problem)
            self._save_logs(visit.sandbox.service_logs())

    def _tear_down(self, visit: Visit) -> str | None:
        if not (commands := self._spec.settings.teardown):
            return None
        self.transcript.enter("teardown")
        run, sandbox = self._run, visit.sandbox
        try:
            return run_script(
                run, sandbox, self.transcript, "teardown", commands, visit.env, TEARDOWN_SECONDS
            )[1]
        except StoppedError:
            return "`teardown` was cut short because the run was stopped"
        except MdtestError as error:
            return f"`teardown` could not run: {error}"

    def _save_logs(self, logs: Mapping[str, bytes]) -> None:
        for name, log in logs.items():
            self._run.save(self.folder / "services" / f"{name}.log", log)
