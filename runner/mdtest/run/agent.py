"""Running an agent in a sandbox until it is done, and saying what kept it from a verdict."""

import time
from collections.abc import Mapping

from mdtest.agents.base import Agent, Fault, Reader
from mdtest.agents.stream import Lines
from mdtest.errors import StoppedError
from mdtest.events import Entry
from mdtest.run.ending import EndedError, failure, no_verdict
from mdtest.run.scripts import OUT_OF_MEMORY
from mdtest.run.state import Run
from mdtest.run.transcript import Transcript
from mdtest.run.visit import Visit
from mdtest.sandbox.protocol import Command, Exit
from mdtest.specs.spec import Spec
from mdtest.specs.workdir import PROOF_FILE, STATUS_FILE
from mdtest.text import shorten

LINGER_SECONDS = 3


class AgentRun:
    def __init__(self, run: Run, spec: Spec, agent: Agent, max_cost: float | None) -> None:
        self._run, self._spec, self._agent, self._max_cost = run, spec, agent, max_cost
        self.reader: Reader = agent.reader(spec.settings.model)
        self._exit = Exit("stopped")
        self._finished_at: float | None = None
        self._last_words: Entry | None = None

    def perform(
        self, visit: Visit, transcript: Transcript, prompt: str, login: Mapping[str, str]
    ) -> None:
        def plain(text: str) -> Entry:
            self._last_words = Entry(kind="text", text=text)
            return self._last_words

        mask, workdir = self._run.secrets.mask, self._run.project.workdir
        streams = {
            "out": Lines(transcript.add, mask, plain, self.reader),
            "err": Lines(transcript.add, mask, plain),
        }
        argv, needs = self._agent.command(self._spec.settings.model, self._max_cost, login)
        files = {"MDTEST_STATUS_FILE": f"{workdir}/{STATUS_FILE}"}
        files["MDTEST_PROOF_FILE"] = f"{workdir}/{PROOF_FILE}"
        command = Command(
            argv,
            visit.time_left,
            {**needs, **visit.env, **login, **files},
            stdin=prompt,
            clears=(STATUS_FILE, PROOF_FILE),
            enough=self._has_had_enough,
        )
        try:
            self._exit = visit.sandbox.run(command, lambda name, data: streams[name].feed(data))
        finally:
            for lines in streams.values():
                lines.end()
        self._watch_cost()
        if (fault := self.reader.fault) and fault.halts:
            self._run.halt.everything("the model API refused the credentials")
        elif self._exit.ending == "stopped" and self._run.halt.now.is_set():
            raise StoppedError
        elif self._exit.ending != "exited" and self.reader.finished:
            transcript.note("the agent lingered after its result and was stopped")

    @property
    def out_of_memory(self) -> bool:
        return self._exit.out_of_memory

    def timeout(self) -> EndedError | None:
        reader = self.reader
        if self._exit.ending != "timeout" or reader.finished or reader.fault:
            return None
        cause = f"; the model API was failing ({reader.trouble})" if reader.trouble else ""
        return failure(
            "timeout",
            f"the agent was still working after {self._spec.settings.timeout:g} s{cause}; "
            "raise `timeout`, or split the spec",
        )

    def breakdown(self) -> EndedError | None:
        """Why the agent did not end normally, so that a success it wrote may be premature."""
        reader, code = self.reader, self._exit.code
        if fault := reader.fault:
            return no_verdict(fault.reason, fault.message, transient=fault.transient)
        if reader.finished or (code == 0 and not reader.announces_end):
            return None
        if self._exit.out_of_memory:
            return no_verdict("sandbox", f"the agent did not finish: {OUT_OF_MEMORY}")
        said = self._run.secrets.mask(self._last_words.text) if self._last_words else ""
        hint = "; is its program in the image, and executable?" if code in (126, 127) else ""
        message = f"the agent ended with exit status {code} before it had finished{hint}"
        return no_verdict("agent", f"{message}\n{shorten(said.strip(), 1000)}".strip())

    def _has_had_enough(self) -> bool:
        self._watch_cost()
        reader = self.reader
        if reader.fault and (reader.fault.halts or reader.fault.reason == "budget"):
            return True
        self._finished_at = (self._finished_at or time.monotonic()) if reader.finished else None
        return bool(self._finished_at and time.monotonic() > self._finished_at + LINGER_SECONDS)

    def _watch_cost(self) -> None:
        reader = self.reader
        over = self._max_cost is not None and (reader.cost_usd or 0) > self._max_cost
        if over and not reader.finished and not reader.fault:
            reader.fault = Fault(
                "budget", "the spec passed its max_cost; raise it, or ask for less"
            )
