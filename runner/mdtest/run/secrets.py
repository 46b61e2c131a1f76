"""Masking secrets. Text passes through here once, where it enters a run."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from mdtest.agents.registry import BUILT_IN
from mdtest.specs.settings import Settings
from mdtest.text import encodable

MASK = "***"
SHORTEST_VALUE = 8
# Local model servers take any key, and masking one like "x" would leave nothing to read.
SHORTEST_CREDENTIAL = 4
SHORTEST_PIECE = 20
# Not a URL, a path or a sentence, parts of which turn up in harmless text.
_TOKEN = re.compile(r"[A-Za-z0-9][\w+/=.-]{19,499}")


class Secrets:
    def __init__(self, settings: Settings, host: Mapping[str, str]) -> None:
        self._forms: tuple[str, ...] = ()
        own = (name for agent in settings.agents.values() for name in agent.agent_env)
        passed = (*settings.pass_env, *settings.agent_env, *own)
        credentials = (name for agent in BUILT_IN.values() for name in agent.credentials)
        self.add(host.get(name, "") for name in passed)
        self.add((host.get(name, "") for name in credentials), SHORTEST_CREDENTIAL)

    def add(self, values: Iterable[str], shortest: int = SHORTEST_VALUE) -> None:
        forms = set(self._forms)
        for value in map(encodable, values):
            if len(value) >= shortest and value.strip():
                # Output is handled by the line, so each line of a key file is a secret too.
                lines = [line.strip() for line in value.splitlines()]
                for text in (value.strip(), *(s for s in lines if len(s) >= SHORTEST_VALUE)):
                    forms |= {text, json.dumps(text)[1:-1], quote(text, safe="")}
        self._forms = tuple(sorted(forms, key=len, reverse=True))

    def within(self, text: str) -> bool:
        return next(self._spans(text), None) is not None

    def mask(self, text: str) -> str:
        """The result is also free of lone surrogates, so it can be stored."""
        text = encodable(text)
        parts, end = [], 0
        for start, stop in sorted(self._spans(text)):
            if start >= end:
                parts += [text[end:start], MASK]
            end = max(end, stop)
        return "".join(parts) + text[end:]

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            yield from ((at, at + len(form)) for at in _places(form, text))
            if _TOKEN.fullmatch(form):
                yield from _pieces(form, text)

    def mask_bytes(self, data: bytes) -> bytes:
        """Keeps the length, so that a binary file stays readable."""
        for form in self._forms:
            for encoding in ("utf-8", "utf-16-le"):
                data = data.replace(raw := form.encode(encoding), b"*" * len(raw))
        return data


def _places(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _pieces(token: str, text: str) -> Iterator[tuple[int, int]]:
    """Long pieces of a token: agents cut their tools' output wherever their limit falls."""
    half = SHORTEST_PIECE // 2
    for offset in range(0, len(token) - half + 1, half):
        for at in _places(token[offset : offset + half], text):
            # A piece that reaches further back than this was found at an earlier offset.
            before = _alike(token[:offset][::-1], text[max(at - half, 0) : at][::-1])
            if before < half:
                after = _alike(token[offset:], text[at : at + len(token)])
                if before + after >= SHORTEST_PIECE:
                    yield at - before, at + after


def _alike(one: str, other: str) -> int:
    """How many characters they start with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
