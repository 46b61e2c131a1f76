"""Finding and masking secrets in text, however a program has escaped them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from mdtest.text import encodable

MASK = "***"
SHORTEST_VALUE = 8
# Local model servers take any key, and masking one like "x" would leave nothing to read.
SHORTEST_CREDENTIAL = 4
SHORTEST_PIECE = 20
# Not a URL, a path or a sentence, parts of which turn up in harmless text.
_TOKEN = re.compile(r"[A-Za-z0-9][\w+/=.-]{19,499}")
_OTHER_SPELLINGS = {" ": ("+",), "'": ("'\"'\"'", "'\\''")}
# The last word of a variable's name, and the values that are no secret under such a name.
_PUBLIC = {
    "REGION|ZONE|LOCATION": r"[a-z]{2,12}(-[a-z]{2,12}){0,3}-?\d{0,2}(-?[a-z])?",
    "ENV|ENVIRONMENT|MODE|STAGE": "(?i:development|production)",
    "LEVEL": "(?i:critical|information)",
    "LANG|LC_ALL": r"[a-z]{2,3}_[A-Z]{2}\.(?i:utf-?8)",
    "TZ": "(Africa|America|Asia|Atlantic|Australia|Europe|Pacific)(/[A-Za-z_]{3,14}){1,2}",
    r"\w+": "(?i:enabled|disabled)",
}
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|PW|CRED|AUTH|PRIVATE|SALT", re.IGNORECASE)


class Secrets:
    def __init__(self) -> None:
        self._known: dict[str, _Secret] = {}

    def add(self, values: Iterable[str], shortest: int = SHORTEST_VALUE) -> None:
        texts = []
        for value in map(encodable, values):
            if len(value) >= shortest and value.strip():
                # Output is handled by the line, so each line of a key file is a secret too.
                lines = [line.strip() for line in value.splitlines()]
                texts += [value.strip(), *(s for s in lines if len(s) >= SHORTEST_VALUE)]
        # A new table, since a worker thread may be reading the old one.
        self._known = {text: _Secret(text) for text in texts} | self._known

    def add_variables(self, variables: Mapping[str, str]) -> None:
        """Add the values of passed variables, except those that are plainly not secret."""
        self.add(value for name, value in variables.items() if not _is_public(name, value))

    def within(self, text: str) -> list[str]:
        """The secrets in it, as it writes them."""
        return [text[start:stop] for start, stop in self._spans(text)]

    def mask(self, text: str) -> str:
        """The result is also free of lone surrogates, so it can be stored."""
        text = encodable(text)
        parts, end = [], 0
        for start, stop in self._spans(text):
            if start >= end:
                parts += [text[end:start], MASK]
            end = max(end, stop)
        return "".join(parts) + text[end:]

    def mask_bytes(self, data: bytes) -> bytes:
        """Keeps the length, so that a binary file stays readable."""
        masked = bytearray(data)
        for start, stop in self._spans(data.decode("latin-1")):
            masked[start:stop] = b"*" * (stop - start)
        for text in sorted(self._known, key=len, reverse=True):
            masked = masked.replace(wide := text.encode("utf-16-le"), b"*" * len(wide))
        return bytes(masked)

    def _spans(self, text: str) -> list[tuple[int, int]]:
        return sorted(span for secret in self._known.values() for span in secret.spans(text))


def _is_public(name: str, value: str) -> bool:
    """Whether both the name and the value look like a region, a switch or a locale."""
    return not _SECRET_NAME.search(name) and any(
        re.fullmatch(rf"(\w*_)?({names})", name, re.IGNORECASE) and re.fullmatch(values, value)
        for names, values in _PUBLIC.items()
    )


class _Secret:
    def __init__(self, text: str) -> None:
        self._text = text
        # No escaping changes letters and digits, so most texts are cleared without the pattern.
        self._word = max(re.split("[^A-Za-z0-9]", text), key=len)
        self._is_token = bool(_TOKEN.fullmatch(text))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self._word in text:
            yield from (found.span() for found in self._pattern.finditer(text))
        if self._is_token:
            yield from _pieces(self._text, text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\+|[^A-Za-z0-9]", lambda at: _spellings(at[0]), self._text))


def _spellings(mark: str) -> str:
    """A pattern for one character, or a run of backslashes, however a program escapes it.

    Encoders differ on which characters they escape, so each is matched by itself.
    """
    if mark[0] == "\\":
        return rf"(?:\\|%5[Cc]){{{len(mark)},{4 * len(mark)}}}"
    units = re.findall("....", mark.encode("utf-16-be").hex())
    escapes = (
        "".join(f"%{byte:02x}" for byte in mark.encode()),
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        r"&#?\w{2,7};",
    )
    in_bytes = mark.encode().decode("latin-1")
    plain = (mark, in_bytes, json.dumps(mark)[1:-1], *_OTHER_SPELLINGS.get(mark, ()))
    either = "|".join(map(re.escape, dict.fromkeys(plain)))
    return rf"(?:\\{{0,4}}(?:{either})|(?i:{'|'.join(escapes)}))"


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
