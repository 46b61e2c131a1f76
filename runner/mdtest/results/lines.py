"""Turns a stream of output chunks into transcript entries, in bounded memory."""

import json
from collections.abc import Callable
from typing import Any

from mdtest.events import Entry

JSON_LINE_LIMIT = 12 * 1024**2
TEXT_LINE_LIMIT = 256 * 1024
# What is kept of a longer line is cut well before a secret could be left in half.
_KEPT = 2048

Parse = Callable[[dict[str, Any]], list[Entry] | None]


class Lines:
    """Passes on whole lines only, so that neither a character nor a secret is ever split."""

    def __init__(
        self,
        add: Callable[[Entry], None],
        mask: Callable[[str], str],
        plain: Callable[[str], Entry],
        parse: Parse | None = None,
        may_continue: Callable[[str], bool] = lambda text: False,
    ) -> None:
        """`plain` makes the entries for lines that `parse` does not recognise.

        Text for which `may_continue` holds waits for the next line, which may end a secret.
        """
        self._may_continue, self._held = may_continue, list[str]()
        self._add, self._mask, self._plain, self._parse_json = add, mask, plain, parse
        self._pending = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> None:
        if self._skipping:
            _, newline, data = data.partition(b"\n")
            self._skipping = not newline
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            self._pending += whole
            self._flush()
        self._pending += rest
        is_json = self._parse_json and self._pending.startswith(b"{")
        if len(self._pending) > (JSON_LINE_LIMIT if is_json else TEXT_LINE_LIMIT):
            head = self._mask(self._pending[:TEXT_LINE_LIMIT].decode(errors="replace"))[:_KEPT]
            self._pending, self._skipping = bytearray(), True
            self._text([], wait=False)
            self._add(self._plain(f"{head} [… the rest of a very long line is left out …]"))

    def end(self) -> None:
        """Flush the pending output, even half a line."""
        self._flush()
        self._text([], wait=False)

    def _flush(self) -> None:
        text = self._pending.decode(errors="replace")
        self._pending = bytearray()
        if self._parse_json is None or not (text.startswith("{") or "\n{" in text):
            self._text([text])
            return
        plain: list[str] = []
        for line in text.split("\n"):
            entries = self._parse(self._parse_json, line) if line.startswith("{") else None
            if entries is None:
                plain.append(line)
                continue
            self._text(plain, wait=False)
            plain = []
            for entry in entries:
                self._add(entry)
        self._text(plain)

    def _text(self, lines: list[str], *, wait: bool = True) -> None:
        text, self._held = "\n".join(filter(None, [*self._held, "\n".join(lines)])), []
        if wait and len(text) < TEXT_LINE_LIMIT and self._may_continue(text):
            self._held = [text]
        elif text and not text.isspace():
            self._add(self._plain(text))

    @staticmethod
    def _parse(parse: Parse, line: str) -> list[Entry] | None:
        try:
            return parse(json.loads(line))
        except (ValueError, RecursionError):
            return None
