"""Parsing a proof: its checks and commands, and the requirements that it quotes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mdtest.specs.requirements import Requirement, block_parser

if TYPE_CHECKING:
    from markdown_it.token import Token

FORMAT = 2
PROOF_LIMIT = 512 * 1024
STATUS = re.compile(r"\[(\d{1,3})\]\s*")
CITATION = re.compile(r"\[(R\d{1,5}(?:(?: ?[,;&-] ?| )R\d{1,5})*)\]")
CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7}|\|{7})(?: |$)", re.MULTILINE)
QUOTES = re.compile(r"(?:> - R\d+: .*\n(?:>   - Not shown: .*\n)?)*")
_QUOTE = re.compile(r"> - (R\d+): (.*)\n(?:>   - Not shown: (.*)\n)?")
_PROMPT = re.compile(r"(?:[\s>]|[-*+] |\d+[.)] )*+\$ +\S")
_NEVER_RUN = "this command is outside a `console` block, so it would never run; mend the fences"


class ProofFormatError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class ProofText:
    """A proof's whole file, with the workdir as a placeholder."""

    text: str
    first_line: int = 1
    """Where its body starts, below the header."""
    format: int = FORMAT
    header: Mapping[str, str] = field(default_factory=dict)

    @property
    def body(self) -> str:
        return self.text.split("\n", self.first_line - 1)[-1]


@dataclass(frozen=True)
class ProofStep:
    """One command, and what it is expected to do."""

    command: str
    line: int
    output: tuple[str, ...]
    """The lines below the command as they are written, less the exit status."""
    code: int
    last_line: int
    indent: str
    """What each line of its block starts with, in a list or a quote."""
    exact: bool
    """Whether its block is tagged `console exact`, where line ends count."""


@dataclass(frozen=True)
class Section:
    """A heading and the commands under it: one named check."""

    name: str
    line: int
    cites: tuple[str, ...] = ()
    steps: list[ProofStep] = field(default_factory=list, hash=False)


@dataclass(frozen=True)
class Proof:
    source: ProofText
    sections: list[Section]
    """Those that have commands. With none, this is no proof."""
    quoted: tuple[Requirement, ...]
    """The spec's requirements when the proof was written. Format 1 quotes none."""
    not_shown: dict[str, str]
    """Why no command shows a requirement, by its id."""
    warnings: list[tuple[int, str]]
    """The line and cause of what format 2 refuses and format 1 passes over."""

    @property
    def steps(self) -> list[ProofStep]:
        return [step for section in self.sections for step in section.steps]


def parse_proof(source: ProofText) -> Proof:
    """Raises ProofFormatError."""
    refuse_conflict(source.text)
    lines = dict(enumerate(source.body.split("\n"), source.first_line))
    sections = [Section("Proof", source.first_line)]
    tokens = block_parser().parse(source.body)
    for index, token in enumerate(tokens):
        line, end = (source.first_line + number for number in token.map or (0, 0))
        if token.type == "heading_open":
            sections.append(_section(tokens[index + 1].content, line, source.format))
        elif token.type == "fence" and token.info.lower().split()[:1] == ["console"]:
            sections[-1].steps.extend(_steps(token, line, lines[line], source.format))
            for number in range(line, end):
                del lines[number]
    strays = [(number, _NEVER_RUN) for number, line in lines.items() if _PROMPT.match(line)]
    if strays and source.format > 1:
        raise ProofFormatError(*strays[0])
    block = QUOTES.match(source.body) if source.format > 1 else None
    quotes = _QUOTE.findall(block[0]) if block else []
    return Proof(
        source,
        [section for section in sections if section.steps],
        quoted=tuple(Requirement(id, text) for id, text, _ in quotes),
        not_shown={id: reason for id, _, reason in quotes if reason},
        warnings=strays,
    )


def refuse_conflict(text: str) -> None:
    """Raise ProofFormatError if the text holds a marker of a merge conflict."""
    if found := CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ProofFormatError(line, "a merge conflict's marker; resolve the conflict")


def cited_ids(heading: str) -> tuple[str, ...]:
    """Return the ids in each of a heading's citations, such as [R1, R3] or [R1-R3]."""
    spans = re.findall(r"R(\d+)(?: ?- ?R(\d+))?", ",".join(CITATION.findall(heading)))
    numbers = (n for first, last in spans for n in range(int(first), int(last or first) + 1)[:100])
    return tuple(dict.fromkeys(f"R{number}" for number in numbers))


def without_blank_end(lines: list[str]) -> list[str]:
    end = len(lines)
    while end and not lines[end - 1].strip():
        end -= 1
    return lines[:end]


def _section(heading: str, line: int, format: int) -> Section:
    if format == 1:
        return Section(heading.strip() or "Proof", line)
    return Section(CITATION.sub("", heading).strip() or "Proof", line, cited_ids(heading))


def _steps(fence: "Token", fence_line: int, opening: str, format: int) -> list[ProofStep]:
    found: list[tuple[int, list[str], list[str]]] = []
    for number, line in enumerate(fence.content.split("\n"), fence_line + 1):
        if line.startswith("$ ") or line == "$":
            found.append((number, [line[2:]], []))
        elif format > 1 and line.lstrip().startswith(f"{fence.markup}console"):
            raise ProofFormatError(number, "the block above this one is not closed; add its fence")
        elif not found:
            if line.strip():
                raise ProofFormatError(number, 'output before any command; start it with "$ "')
        elif (line.startswith("> ") or line == ">") and not found[-1][2]:
            found[-1][1].append(line[2:])
        else:
            found[-1][2].append(line)
    indent = re.sub(r"[^>\t]", " ", opening.partition(fence.markup)[0])
    exact = format > 1 and "exact" in fence.info.lower().split()
    steps = [_step(*each, indent, exact) for each in found]
    # A bare prompt, as at the end of a pasted session, is no command.
    return [step for step in steps if step.command.strip() or step.output or step.code]


def _step(line: int, command: list[str], below: list[str], indent: str, exact: bool) -> ProofStep:
    output, code = without_blank_end(below), 0
    last_line = line + len(command) + len(output) - 1
    if output and (status := STATUS.fullmatch(output[-1])):
        output, code = without_blank_end(output[:-1]), int(status[1])
    return ProofStep("\n".join(command), line, tuple(output), code, last_line, indent, exact)
