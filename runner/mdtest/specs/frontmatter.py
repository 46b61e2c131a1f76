"""Telling front matter from a document's text, and reading it strictly.

Every scalar stays the string that was written, so `no` and `1:30` are never reinterpreted.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import yaml

from mdtest.errors import UsageError
from mdtest.specs.validate import plain_key
from mdtest.text import one_line, suggest

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BLANK_START = re.compile(r"\A(?:[^\S\n]*\n)+")
_OPENING = re.compile(r"[^\S\n]{0,3}---[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"""[^\S\n]*["']?([A-Za-z_][\w .-]{0,60}?)["']?[^\S\n]*:""")
_MAX_DEPTH = 20
_MAX_CHARACTERS = 64 * 1024


@dataclass(frozen=True)
class Document:
    body: str
    body_line: int = 1
    """The line of the file on which the body starts."""
    values: dict[str, object] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """The line of each top-level key, by its plain spelling."""


def split(text: str, shown: str, known: Collection[str]) -> Document:
    """`known` are the keys that mark a block as front matter beyond doubt."""
    blank = _BLANK_START.match(text)
    opening = _OPENING.match(text, blank.end() if blank else 0)
    if opening is None:
        return _document(text, 0)
    first_line = text.count("\n", 0, opening.end()) + 1
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        key = _KEY.match(text, opening.end())
        if key and plain_key(key[1]) in known:
            raise UsageError(
                f"{shown}:{first_line - 1}: the front matter never ends; add a --- line after it"
            )
        return _document(text, 0)
    block = text[opening.end() : closing.start()]
    if not _is_front_matter(block, known):
        return _document(text, 0)
    if len(block) > _MAX_CHARACTERS:
        raise UsageError(f"{shown}:{first_line}: front matter over 64 KiB; move scripts to files")
    values, lines = _Reader(shown, first_line).read(block)
    return _document(text, closing.end(), values, lines)


def _document(
    text: str,
    start: int,
    values: dict[str, object] | None = None,
    lines: dict[str, int] | None = None,
) -> Document:
    body = _BLANK_START.sub("", text[start:])
    line = text.count("\n", 0, len(text) - len(body)) + 1
    return Document(body.rstrip(), line, values or {}, lines or {})


def _is_front_matter(block: str, known: Collection[str]) -> bool:
    """Text between two rules is kept as text unless it plainly is a table of keys."""
    if not block.strip():
        return True
    lines = [line for line in block.split("\n") if line.strip() and line.lstrip()[0] != "#"]
    keys = [key[1] for line in lines if (key := _KEY.match(line))]
    if not lines or not _KEY.match(lines[0]):
        return False
    if any(plain_key(key) in known for key in keys):
        return True
    if not _KEY.match(block):
        return False
    # Other tools' keys are single lower-case words; "Note: ..." is a sentence.
    if re.match(r"[a-z_][\w.-]*:(\s|$)", lines[0]):
        return True
    return any(suggest(plain_key(key), list(known), cutoff=0.8) for key in keys[:20])


class _Reader:
    def __init__(self, shown: str, first_line: int) -> None:
        self._shown, self._first_line = shown, first_line
        self._lines: dict[str, int] = {}

    def read(self, block: str) -> tuple[dict[str, object], dict[str, int]]:
        # Editors and chat tools put no-break spaces where YAML needs plain ones.
        block = re.sub("(?m)(?:^|(?<=:))\xa0+", lambda found: " " * len(found[0]), block)
        values: object = {}
        try:
            events = iter(yaml.parse(block, Loader=_Loader))
            for event in events:
                if isinstance(event, yaml.NodeEvent):
                    values = self._value(event, events, 0)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            cause = one_line(getattr(error, "problem", None) or str(error))
            raise self._error(
                min(mark.line, block.count("\n") - 1) if mark else 0,
                f"the front matter is not valid YAML ({cause}); "
                "indent with spaces, and quote values that hold a colon or start with * or [",
            ) from None
        if not isinstance(values, dict):
            raise self._error(0, "the front matter is not keys and values; write `key: value`")
        return values, self._lines

    def _value(self, event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> object:
        line = event.start_mark.line if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            raise self._error(line, "YAML aliases are not allowed; quote values that start with *")
        if isinstance(event, yaml.ScalarEvent):
            if event.tag or event.anchor:
                # YAML would drop the first word of `! test -e x` or `!vendor/`.
                raise self._error(line, "YAML tags and anchors are not allowed; quote the value")
            return event.value
        if depth > _MAX_DEPTH:
            raise self._error(line, "the front matter is nested too deeply; flatten it")
        if isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                items.append(self._value(item, events, depth + 1))
            return items
        table: dict[str, object] = {}
        while not isinstance(item := next(events), yaml.MappingEndEvent):
            key = self._value(item, events, depth + 1)
            line = item.start_mark.line if item.start_mark else line
            if not isinstance(key, str):
                raise self._error(line, "a key is not plain text; quote values that start with {")
            if key in table or (depth == 0 and plain_key(key) in self._lines):
                raise self._error(line, f'duplicate key "{one_line(key, 60)}"; keep one')
            if depth == 0:
                self._lines[plain_key(key)] = self._first_line + line
            table[key] = self._value(next(events), events, depth + 1)
        return table

    def _error(self, line: int, message: str) -> UsageError:
        return UsageError(f"{self._shown}:{self._first_line + line}: {message}")
