"""A run as a program drives it: one spec a call. The command line is built on this."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

from mdtest.errors import ExitCode, MdtestError, UsageError
from mdtest.events import (
    FileEnd,
    Notice,
    Reason,
    SlowSpec,
    SpecResult,
    new_run_id,
    summarize,
)
from mdtest.events.outcome import SLOWEST
from mdtest.proofs.stored import Stored, load_proof
from mdtest.run.flow import Flow, not_run
from mdtest.run.options import Options
from mdtest.run.preflight import default_seed, problems_of
from mdtest.run.resume import Finished
from mdtest.run.start import Start, start_run
from mdtest.run.state import Run
from mdtest.sandbox.backends import make_backend
from mdtest.sandbox.once import in_background
from mdtest.sandbox.protocol import Backend
from mdtest.specs.project import load_project
from mdtest.specs.spec import Spec, load_spec

PathLike = str | os.PathLike[str]


class Session:
    """One run. It uses threads and no event loop, so it works where a loop is already running.

    `settings` has the keys of mdtest.toml and counts as flags do. `sandbox` is "docker",
    "kubernetes" or a back end. Bad input raises UsageError; all else comes back as a result.
    """

    _run: Run
    _completing: threading.Lock
    _exit_code: int | None = None
    _signal_code: int | None = None
    _slowest = SLOWEST
    _may_be_empty = False

    def __init__(
        self,
        workdir: PathLike | None = None,
        *,
        run_id: str | None = None,
        seed: str | int | None = None,
        settings: Mapping[str, object] | None = None,
        sandbox: str | Backend | None = None,
        options: Options | None = None,
    ) -> None:
        named = {"sandbox": sandbox} if isinstance(sandbox, str) else {}
        project = load_project(workdir, {**(settings or {}), **named})
        if sandbox is None or isinstance(sandbox, str):
            sandbox = make_backend(project.settings.sandbox)
        if problems := problems_of(project, sandbox, ()):
            raise UsageError(*problems)
        self._begin(
            Start(
                project=project,
                backend=sandbox,
                options=options or Options(),
                run_id=run_id or new_run_id(),
                seed=default_seed() if seed is None else str(seed),
            )
        )

    @property
    def run_id(self) -> str:
        return self._run.id

    @property
    def folder(self) -> Path:
        """Where the event log and the reports are."""
        return self._run.folder.path

    def run_file(self, path: PathLike) -> SpecResult:
        """Run exactly this spec, whatever it depends on. A relative path is from the workdir.

        It may be called from several threads at once.
        """
        project = self._run.project
        file = project.workdir / path
        identity = project.relative(file if file.exists() else path) or project.relative(file)
        if identity is None:
            raise UsageError(f"{path}: outside the workdir {project.workdir}; move the spec there")
        spec = load_spec(project, identity)
        if problems := problems_of(project, self._run.backend, [spec]):
            raise UsageError(*problems)
        stored = load_proof(spec, project.workdir)
        with self._idle:
            if self._exit_code is not None:
                raise UsageError("this session is complete; open another to run more specs")
            self._calls += 1
        try:
            for warning in spec.warnings:
                self._run.warn(warning)
            return self._run_spec(spec, stored)
        except BaseException as error:  # such as Ctrl-C, which the caller may well swallow
            message = f"{spec.path} was cut short by {type(error).__name__}"
            self._run.emit(Notice(level="error", message=message))
            raise
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def complete(
        self,
        failed_files: Iterable[PathLike] | None = None,
        top_slow: Iterable[SpecResult | tuple[PathLike, int]] | None = None,
    ) -> int:
        """Write the `summary` event and the reports, and remove every sandbox.

        `top_slow` holds results, or files with milliseconds. Returns the exit code that
        `mdtest run` would give. Later calls only return it again.
        """
        with self._completing:
            if self._exit_code is None:
                self._exit_code = ExitCode.NO_VERDICT
                self._exit_code = self._finish(failed_files, top_slow)
            return int(self._exit_code)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and self._exit_code is None:
            self._run.halt.everything("the program that drove the run ended")
            if isinstance(error, KeyboardInterrupt):
                self._signal_code = ExitCode.INTERRUPTED
            elif not isinstance(error, SystemExit) or error.code:
                # The specs that it never reached must not read as a green run.
                message = f"the run was cut short by {type(error).__name__}"
                self._run.emit(Notice(level="error", message=message))
        self.complete()

    def _begin(self, start: Start) -> None:
        self._began = time.monotonic()
        self._results: list[SpecResult] = []
        self._times_run: Counter[str] = Counter()
        self._counting, self._completing = threading.Lock(), threading.Lock()
        self._idle, self._calls = threading.Condition(), 0
        self._run, self._reports = start_run(start, self._more_follow)

    def _more_follow(self) -> bool:
        return False

    def _run_spec(self, spec: Spec, stored: Stored, finished: Finished | None = None) -> SpecResult:
        run = self._run
        with self._counting:
            self._times_run[spec.path] += 1
            times = self._times_run[spec.path]
        slug = spec.slug if times == 1 else f"{spec.slug}-{times}"
        spec = replace(spec, name=run.secrets.mask(spec.name))
        if run.halt.cause:
            return self._skip(spec, "stopped", f"stopped: {run.halt.cause}", slug)
        try:
            result = Flow(run, spec, slug, stored).perform(finished)
        except Exception as error:
            # Whatever went wrong, the other specs' results and the reports must not go with it.
            cause = str(error) if isinstance(error, MdtestError) else f"mdtest failed: {error!r}"
            return self._record(not_run(spec, slug, "error", "sandbox", run.secrets.mask(cause)))
        self._results.append(result)
        return result

    def _skip(self, spec: Spec, reason: Reason, why: str, slug: str | None = None) -> SpecResult:
        run, slug = self._run, slug or spec.slug
        run.save(run.folder.spec_text(slug), spec.text + "\n")
        spec = replace(spec, name=run.secrets.mask(spec.name))
        return self._record(not_run(spec, slug, "skipped", reason, why))

    def _record(self, result: SpecResult) -> SpecResult:
        self._run.emit(FileEnd.of(result))
        self._results.append(result)
        return result

    def _finish(
        self,
        failed_files: Iterable[PathLike] | None,
        top_slow: Iterable[SpecResult | tuple[PathLike, int]] | None,
    ) -> int:
        run = self._run
        with self._idle:
            if self._calls:
                run.halt.everything("the session was completed")
                # Not for ever: a signal handler may have called this from inside `run_file`.
                if not self._idle.wait_for(lambda: not self._calls, 30):
                    run.emit(Notice(level="error", message="a spec was still running at the end"))
        # Removing the last sandboxes and writing the reports do not wait for each other.
        run.once.settle(10)
        closing = in_background(run.backend.close)
        try:
            run.journal.release_reserve()
            duration_ms = int((time.monotonic() - self._began) * 1000)
            summary = summarize(
                self._results, duration_ms, faulty=run.journal.faulty, slowest=self._slowest
            )
            code = self._signal_code or summary.exit_code
            update: dict[str, object] = {}
            if failed_files is not None:
                update["failed_files"] = files = tuple(map(self._absolute, failed_files))
                code = code or (ExitCode.FAILED if files else ExitCode.OK)
            if not self._results and not self._may_be_empty:
                code = code or ExitCode.NO_SPECS
            if top_slow is not None:
                pairs = (
                    (e.file, e.duration_ms) if isinstance(e, SpecResult) else e for e in top_slow
                )
                update["top_slow"] = tuple(
                    SlowSpec(file=self._absolute(file), duration_ms=int(ms)) for file, ms in pairs
                )
            run.emit(summary.model_copy(update={**update, "exit_code": int(code)}))
            for problem in self._reports.finish():
                run.emit(Notice(level="error", message=problem))
            run.memory.ingest(run.folder)
        finally:
            closing.result()
            run.journal.close()
        return code or (ExitCode.NO_VERDICT if run.journal.faulty else ExitCode.OK)

    def _absolute(self, file: PathLike) -> str:
        return str(self._run.project.workdir / file)
