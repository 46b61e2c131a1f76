"""The proof format: the `console` blocks of a markdown file, as commands and expected output."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

PROOF_LIMIT = 512 * 1024
_STATUS = re.compile(r"\[(\d{1,3})\]\s*")


class ProofFormatError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class ProofStep:
    command: str
    line: int
    output: list[str] = field(default_factory=list)
    code: int = 0


@dataclass
class Section:
    """A heading and the commands under it: one named check."""

    name: str
    line: int
    steps: list[ProofStep] = field(default_factory=list)


def parse_proof(text: str, first_line: int = 1) -> list[Section]:
    """Return the sections that have commands. Raises ProofFormatError."""
    sections = [Section("Proof", first_line)]
    tokens = _parser().parse(text)
    for index, token in enumerate(tokens):
        line = first_line + (token.map[0] if token.map else 0)
        if token.type == "heading_open":
            sections.append(Section(tokens[index + 1].content.strip() or "Proof", line))
        elif token.type == "fence" and token.info.lower().split()[:1] == ["console"]:
            sections[-1].steps += _steps(token.content, line + 1)
    return [section for section in sections if section.steps]


def _steps(block: str, first_line: int) -> list[ProofStep]:
    steps: list[ProofStep] = []
    for number, line in enumerate(block.split("\n"), first_line):
        if line.startswith("$ ") or line == "$":
            steps.append(ProofStep(line[2:], number))
        elif not steps:
            if line.strip():
                raise ProofFormatError(number, 'output before any command; start it with "$ "')
        elif (line.startswith("> ") or line == ">") and not steps[-1].output:
            steps[-1].command += "\n" + line[2:]
        else:
            steps[-1].output.append(line)
    for step in steps:
        step.output = without_blank_end(step.output)
        if step.output and (status := _STATUS.fullmatch(step.output[-1])):
            step.code, step.output = int(status[1]), without_blank_end(step.output[:-1])
    # A bare prompt, as at the end of a pasted session, is no command.
    return [step for step in steps if step.command.strip() or step.output or step.code]


def without_blank_end(lines: list[str]) -> list[str]:
    end = len(lines)
    while end and not lines[end - 1].strip():
        end -= 1
    return lines[:end]


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, a block just below a tag such as <details> would be passed over in silence.
    return MarkdownIt("commonmark", {"html": False}).disable("inline")
