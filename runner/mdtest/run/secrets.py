"""Masking secrets. Text passes through here once, where it enters a run."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from mdtest.agents.registry import BUILT_IN
from mdtest.specs.settings import Settings
from mdtest.text import encodable

MASK = "***"
SHORTEST_VALUE = 8
# Local model servers take any key, and masking one like "x" would leave nothing to read.
SHORTEST_CREDENTIAL = 4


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
        return any(form in text for form in self._forms)

    def mask(self, text: str) -> str:
        """The result is also free of lone surrogates, so it can be stored."""
        text = encodable(text)
        found = [form for form in self._forms if form in text]
        if len(found) < 2:
            return text.replace(found[0], MASK) if found else text
        # Replacing one after another would leave a part of two secrets that overlap.
        spans = sorted(m.span() for form in found for m in re.finditer(re.escape(form), text))
        parts, end = [], 0
        for start, stop in spans:
            if start >= end:
                parts += [text[end:start], MASK]
            end = max(end, stop)
        return "".join(parts) + text[end:]

    def mask_bytes(self, data: bytes) -> bytes:
        """Keeps the length, so that a binary file stays readable."""
        for form in self._forms:
            for encoding in ("utf-8", "utf-16-le"):
                data = data.replace(raw := form.encode(encoding), b"*" * len(raw))
        return data
