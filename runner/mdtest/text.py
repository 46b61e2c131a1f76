"""Text as people save it, and text made safe to show."""

import codecs
import re

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls, line separators, bidirectional overrides, and what XML forbids.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


codecs.register_error("mdtest-cp1252", _as_windows_1252)


def decode(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252 into text with no BOM and LF line ends.

    Raises ValueError for data that is not text.
    """
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), None)
    if encoding is None and data.count(0) * 3 > len(data):
        encoding = "utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le"
    try:
        text = data.decode(encoding) if encoding else data.decode("utf-8", "mdtest-cp1252")
    except UnicodeDecodeError:
        raise ValueError("not a text file") from None
    if "\x00" in text or len(_BINARY.findall(text)) * 50 > len(text) + 100:
        raise ValueError("not a text file")
    return unix_newlines(text.lstrip("\ufeff").removesuffix("\x1a"))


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


def suggest(word: str, known: list[str], cutoff: float = 0.6) -> str:
    """'; did you mean "x"?', or nothing when no known word is near."""
    from difflib import get_close_matches

    near = get_close_matches(word[:100], known, n=1, cutoff=cutoff)
    return f'; did you mean "{near[0]}"?' if near else ""
