"""Running a proof in a sandbox, and saying where it differs."""

import re
import shlex
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

from anyio import to_thread

from mdtest.events import Check, Entry
from mdtest.proofs.format import ProofStep, Section
from mdtest.proofs.matcher import REGEX_MARK, Matcher, RunawayError, diff, output_lines
from mdtest.proofs.stored import WORKDIR
from mdtest.sandbox.protocol import HOME, Sandbox, Step
from mdtest.text import one_line, shorten

# Stands in for a workdir whose path would need quoting, which the proof's author could not know.
_PLAIN_WORKDIR = f"{HOME}/.workdir"
_MISMATCHES_SHOWN = 5
_ENDINGS = {
    "left-shell": "this command ended the shell; use a subshell for `exit`, and avoid `set -e`",
    "timeout": "this command was still running at the timeout; start servers with &",
    "flooded": "this command printed more than 1 MiB; filter its output",
}


@dataclass(frozen=True)
class ReplayResult:
    checks: tuple[Check, ...]

    @property
    def holds(self) -> bool:
        return bool(self.checks) and all(check.status == "passed" for check in self.checks)

    def mismatch(self, shown: str) -> str:
        """Each failed check with its diff. `shown` names the proof's file."""
        failed = [check for check in self.checks if check.status == "failed"]
        parts = [f"{shown}:{c.line}: {c.name}\n{c.diff}" for c in failed[:_MISMATCHES_SHOWN]]
        if len(failed) > _MISMATCHES_SHOWN:
            parts.append(f"… and {len(failed) - _MISMATCHES_SHOWN} more checks")
        return "\n\n".join(parts)


@dataclass(frozen=True)
class Replayer:
    sections: list[Section]
    workdir: str
    mask: Callable[[str], str]
    add: Callable[[Entry], None]
    """Takes each command and its output, for the transcript."""
    between_steps: Callable[[], Awaitable[None]] | None = None

    async def run(
        self, sandbox: Sandbox, env: Mapping[str, str], timeout: float, *, to_the_end: bool = True
    ) -> ReplayResult:
        """Run every command in one shell. Without `to_the_end`, stop at the first mismatch."""
        steps = [step for section in self.sections for step in section.steps]
        plain = self.workdir if re.fullmatch(r"[\w./-]+", self.workdir) else _PLAIN_WORKDIR
        commands = [step.command.replace(WORKDIR, plain) for step in steps]
        if plain != self.workdir and any(WORKDIR in step.command for step in steps):
            commands[0] = f"ln -sfn {shlex.quote(self.workdir)} {plain}; {commands[0]}"
        problems: list[str | None] = []
        with closing(Matcher()) as matcher:
            async with sandbox.session(commands, env, timeout) as session:
                for step in steps:
                    if self.between_steps and problems and not any(problems):
                        await self.between_steps()
                    self.add(Entry(kind="tool-call", tool="Bash", text=step.command))
                    ran = await anext(session)
                    output = ran.output.decode(errors="replace")
                    output = output.replace(_PLAIN_WORKDIR, self.workdir)
                    goes_on = ran.ending == "exited"
                    try:
                        problem = await to_thread.run_sync(
                            self._problem, step, ran, output, matcher
                        )
                    except RunawayError:
                        problem = "a (re) line of this command takes too long; simplify it"
                        goes_on = False
                    problems.append(problem)
                    self.add(Entry(kind="tool-result", text=output, is_error=bool(problem)))
                    if not goes_on or (problem and not to_the_end):
                        break
                else:
                    await anext(session, None)  # lets the shell end, so that its exit traps run
        return ReplayResult(tuple(self._checks(problems)))

    def _problem(self, step: ProofStep, ran: Step, output: str, matcher: Matcher) -> str | None:
        actual = output_lines(output)
        if ran.ending != "exited":
            return "\n".join([*diff([], actual[:10], self.mask), _ENDINGS[ran.ending]])
        expected = [
            line.replace(
                WORKDIR, re.escape(self.workdir) if line.endswith(REGEX_MARK) else self.workdir
            )
            for line in step.output
        ]
        actual = matcher.align(expected, actual)
        if actual == expected and ran.code == step.code:
            return None
        lines = diff(expected, actual, self.mask)
        if ran.code != step.code:
            lines += [f"-[{step.code}]", f"+[{ran.code}]"]
        if ran.out_of_memory:
            lines.append("a process was killed because it ran out of memory; raise `memory`")
        return "\n".join(lines)

    def _checks(self, problems: list[str | None]) -> list[Check]:
        checks, first = [], 0
        for section in self.sections:
            own = problems[first : first + len(section.steps)]
            first += len(section.steps)
            name = one_line(self.mask(section.name))
            failed = [(s, p) for s, p in zip(section.steps, own, strict=False) if p]
            if failed:
                step, problem = failed[0]
                command = shorten(self.mask(step.command), 1000).replace("\n", "\n> ")
                text = f"$ {command}\n{problem}"
                checks.append(Check(name=name, status="failed", line=step.line, diff=text))
            else:
                done = len(own) == len(section.steps)
                checks.append(
                    Check(name=name, status="passed" if done else "skipped", line=section.line)
                )
        return checks
