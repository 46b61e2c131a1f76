"""Text as people save it, and text made safe to show."""

import re

_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_BINARY = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls, line separators, bidirectional overrides, and what XML forbids.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def decode(data: bytes, *, controls: bool = False) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252 into text with no BOM and LF line ends.

    Raises ValueError for binary data: a NUL, or many control characters unless `controls` is set.
    """
    text = data.decode(errors="surrogateescape")
    if "\0" in text or encodable(text) != text:
        text = _decode_other(data.removeprefix("\ufeff".encode()))
    if "\0" in text or (not controls and len(_BINARY.findall(text)) * 50 > len(text) + 100):
        raise ValueError("not a text file")
    return unix_newlines(text.lstrip("\ufeff").removesuffix("\x1a"))


def _decode_other(data: bytes) -> str:
    from charset_normalizer import from_bytes

    # Left to choose freely, it takes a short "Café" for Chinese, and swaps UTF-16's byte order.
    is_wide = 0 in data or data[:2] in (b"\xff\xfe", b"\xfe\xff")
    encodings = _WIDE_ENCODINGS if is_wide else ["cp1252"]
    for match in from_bytes(data, cp_isolation=encodings, threshold=100):
        if match.bom or not is_wide or len(str(match).encode("latin-1", "ignore")) * 4 > len(data):
            return str(match)
    raise ValueError("not a text file")


def unix_newlines(text: str) -> str:
    if "\r" not in text:
        return text
    # The look-behind keeps a long run of returns from being read again from each of them.
    return re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON and file names allow and UTF-8 does not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal or break XML; tabs and newlines stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    """A printable line of at most `limit` characters."""
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def shorten(text: str, limit: int) -> str:
    """Keep both ends of a long text, and say how much is missing."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggest(word: str, known: list[str], cutoff: float = 0.7) -> str:
    """'; did you mean "x"?', or nothing when no known word is near."""
    from difflib import get_close_matches

    near = get_close_matches(word[:100], known, n=1, cutoff=cutoff)
    return f'; did you mean "{near[0]}"?' if near else ""
