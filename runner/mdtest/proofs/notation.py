"""How each format writes a line of output in a proof, and what a written line expects."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mdtest.proofs.alignment import Expected
from mdtest.proofs.format import CONFLICT_MARKER, STATUS, ProofStep, without_blank_end
from mdtest.proofs.matcher import Matcher
from mdtest.proofs.placeholder import WORKDIR, holds_secret, split_at_workdir
from mdtest.text import encodable, unix_newlines

_PATTERN, _ESCAPED, _NO_EOL, _WILDCARD = " (re)", " (esc)", " (no-eol)", "..."
# A prompt, a continuation, a fence or a conflict marker.
_STRUCTURE = re.compile(rf"[$>](?: |$)|[ \t]*(?:```|~~~)|{CONFLICT_MARKER.pattern}")
_NAMED_ESCAPES = {"\\": "\\\\", "\r": "\\r", "\t": "\\t"}
_NAMED_BYTES = {b"\\": b"\\", b"r": b"\r", b"t": b"\t"}


@dataclass(frozen=True)
class Notation:
    """The rules for one command's output. A line of output always includes its line end."""

    step: ProofStep
    format: int
    workdir: str = WORKDIR
    mask: Callable[[str], str] = str

    @property
    def expected(self) -> list[Expected]:
        return [self._read(written) for written in self.step.output]

    def correct(self, output: bytes, matcher: Matcher) -> tuple[str, ...] | None:
        """Return the lines that the proof needs for this output, or None if it already has them.

        Raises RunawayError.
        """
        expected, whole = self.expected, self._lines(output)
        trimmed = whole if self.step.exact else _without_empty_end(whole)
        if matcher.matches(expected, trimmed):
            return None
        if len(trimmed) < len(whole) and matcher.matches(expected, whole):
            return None
        # Where the author asked for line ends, the corrected lines go on asking.
        exact = self.format > 1 and any("\r\n" not in e.ends for e in expected if e != Expected())
        exact |= self.step.exact
        lines = whole if exact else trimmed
        secret_lines = self._secret_lines(lines)
        written: list[str] = []
        for e, a in matcher.align(expected, lines):
            kept = None if e is None else self.step.output[e]
            # Straight after the command, a line that starts with > would continue it.
            if a is not None and (kept is None or (not written and _STRUCTURE.match(kept))):
                kept = self._write(lines[a], exact, secret_lines.get(a))
            written.append(kept or "")
        if written and not written[-1].strip():  # the parser passes over blank lines at the end
            written[-1] += _ESCAPED
        return tuple(written)

    def first_lines(self, output: bytes, count: int) -> list[str]:
        lines = self._lines(self.mask(output.decode(errors="replace")).encode())
        return [self._write(line, False) for line in lines[:count]]

    def _secret_lines(self, lines: list[str]) -> dict[int, str]:
        """Return the masked text of each line that holds a secret or a part of one, by index."""
        text = "".join(lines)
        if not holds_secret(text, self.workdir, self.mask):
            return {}
        pairs = zip(encodable(text).split("\n"), self.mask(text).split("\n"), strict=False)
        return {index: masked for index, (line, masked) in enumerate(pairs) if line != masked}

    def _lines(self, output: bytes) -> list[str]:
        if self.format > 1:
            return re.findall(r"[^\n]*\n|[^\n]+", output.decode(errors="surrogateescape"))
        # Markdown cannot hold a NUL: its parser puts the replacement character there.
        text = unix_newlines(output.decode(errors="replace")).replace("\0", "\ufffd")
        return [f"{line}\n" for line in without_blank_end(text.split("\n"))]

    def _read(self, written: str) -> Expected:
        if self.format == 1:
            if not written.endswith(_PATTERN):
                return Expected(written.replace(WORKDIR, self.workdir))
            written = written.replace(WORKDIR, re.escape(self.workdir))
            return Expected(written, written.removesuffix(_PATTERN))
        if written == _WILDCARD:
            return Expected()
        line, text, pattern = written.removesuffix(_NO_EOL), None, None
        if line.endswith(_PATTERN):
            pattern = _with_raw_bytes(line.removesuffix(_PATTERN))
            pattern = pattern.replace(WORKDIR, re.escape(self.workdir))
        elif line.endswith(_ESCAPED):
            text = self.workdir.join(map(_unescape, line.removesuffix(_ESCAPED).split(WORKDIR)))
        else:
            text = line.replace(WORKDIR, self.workdir)
        if line != written:
            return Expected(text, pattern, ("",))
        if self.step.exact:
            return Expected(text, pattern, ("\n",))
        names_return = (text or "").endswith("\r") or (pattern or "").endswith(r"\r")
        return Expected(text, pattern, ("\n", "") if names_return else ("\r\n", "\n", ""))

    def _write(self, line: str, exact: bool, masked: str | None = None) -> str:
        text = line.removesuffix("\n")
        if not exact and line.endswith("\r\n") and not line.endswith("\r\r\n"):
            text = text.removesuffix("\r")
        ending = _NO_EOL if exact and text == line else ""
        if masked is not None:  # an escape or a placeholder could split the secret past masking
            if _is_plain(text):
                return text + ending
            text = masked
        parts = split_at_workdir(text, self.workdir)
        if _is_plain(text):
            return WORKDIR.join(parts) + ending
        escape, mark = (_escape, _ESCAPED) if self.format > 1 else (_escape_pattern, _PATTERN)
        first = ""
        if _STRUCTURE.match(text):
            first, parts[0] = f"\\x{ord(text[0]):02x}", parts[0][1:]
        return first + WORKDIR.join(map(escape, parts)) + mark + ending


def _without_empty_end(lines: list[str]) -> list[str]:
    end = len(lines)
    while end and lines[end - 1] in ("\n", "\r\n"):
        end -= 1
    return lines[:end]


def _is_plain(text: str) -> bool:
    """Whether a line can stand for itself. Spaces at its end would not survive many editors."""
    return (
        text.replace("\t", "").isprintable()
        and not text.endswith((" ", "\t", _PATTERN, _ESCAPED, _NO_EOL))
        and not (text == _WILDCARD or WORKDIR in text)
        and not (_STRUCTURE.match(text) or STATUS.fullmatch(text))
    )


def _escape(text: str) -> str:
    def spell(character: str) -> str:
        if character.isprintable():
            return character
        return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))

    escaped = "".join(_NAMED_ESCAPES.get(each) or spell(each) for each in text)
    return escaped.replace(WORKDIR, r"\x7b" + WORKDIR[1:])


def _unescape(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return _NAMED_BYTES.get(found[1]) or bytes([int(found[1][1:], 16)])

    data = re.sub(rb"\\([\\rt]|x[0-9a-fA-F]{2})", byte, text.encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape")


def _escape_pattern(text: str) -> str:
    """Format 1 has no escapes, so a pattern stands in for them."""
    return "".join(re.escape(each) if each.isprintable() else ascii(each)[1:-1] for each in text)


def _with_raw_bytes(pattern: str) -> str:
    r"""Make \x80 to \xff name bytes that are not UTF-8, as they do in an escaped line."""
    return re.sub(
        r"\\\\|\\x([89a-fA-F][0-9a-fA-F])",
        lambda found: rf"\udc{found[1]}" if found[1] else found[0],
        pattern,
    )
