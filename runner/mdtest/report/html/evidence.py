"""What the page embeds from a run's folder, within limits that hold for any size of run."""

import base64
import mimetypes
import re
from collections import deque
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import OptionsDict
from markupsafe import Markup, escape

from mdtest.events import AttemptResult, Entry
from mdtest.report.fold import SpecSummary
from mdtest.results.folder import RunFolder
from mdtest.text import printable, shorten

_ALL_TEXT = 6_000_000
_TEXT_OF_A_SPEC = 400_000
_ALL_IMAGES = 24_000_000
_ONE_IMAGE = 3_000_000
_FAILURE_WEIGHT = 8
_ENTRY_MARKUP = 80
# Inside <img>, an SVG runs no script and loads nothing.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")


@dataclass(frozen=True)
class AttemptView:
    number: int
    result: AttemptResult | None
    """None for an attempt that was cut short."""
    transcript: list[Entry]
    proof: str
    changes: str
    service_logs: list[tuple[str, str]]
    artifacts: list[str]
    """Paths under the attempt's folder, those of its earlier sandboxes too."""


class Evidence:
    """Reads one spec's files at a time, as the page is written."""

    def __init__(self, folder: RunFolder | None, specs: list[SpecSummary]) -> None:
        self._folder = folder
        self._root = folder.path.resolve() if folder else Path()
        self._share = _ALL_TEXT // max(sum(map(_weight, specs)), 1)
        self._image_room = _ALL_IMAGES

    def text_limit(self, spec: SpecSummary) -> int:
        """The most characters for the spec's text, for its transcripts and for its other files."""
        return max(min(self._share * _weight(spec), _TEXT_OF_A_SPEC) // 2, 1_000)

    def spec_text(self, spec: SpecSummary) -> Markup:
        if not (folder := self._folder_of(spec)):
            return Markup()
        text = self._text(folder.spec_text(spec.result.slug), min(self.text_limit(spec), 60_000))
        return Markup(printable(_markdown().render(printable(text)))) if text else Markup()

    def attempts(self, spec: SpecSummary) -> Iterator[AttemptView]:
        ended = {attempt.number: attempt for attempt in spec.attempts}
        numbers = spec.attempt_numbers
        room = max(self.text_limit(spec) // max(len(numbers), 1), 600)
        folder, slug = self._folder_of(spec), spec.result.slug
        for number in numbers:
            if not folder:
                yield AttemptView(number, ended.get(number), [], "", "", [], [])
                continue
            place = folder.attempt(slug, number)
            logs = sorted([*place.glob("services/*.log"), *place.glob("*/services/*.log")])[:30]
            files = [*place.glob("artifacts/**/*"), *place.glob("*/artifacts/**/*")]
            yield AttemptView(
                number,
                ended.get(number),
                self._transcript(folder, slug, number, room),
                self._text(place / "proof.md", room // 2),
                self._text(place / "changes.diff", room // 2),
                [(_name(log, place), self._text(log, room // 4 // len(logs))) for log in logs],
                sorted(_name(file, place) for file in files if self._size(file)),
            )

    def init_transcript(self) -> list[Entry]:
        return self._transcript(self._folder, "", 0, 60_000) if self._folder else []

    def image(self, spec: SpecSummary, number: int, artifact: str) -> Markup | None:
        """A data URL, if the artifact is an image that there is room for."""
        if not (folder := self._folder_of(spec)):
            return None
        path = folder.attempt(spec.result.slug, number) / artifact
        size, kind = self._size(path), mimetypes.guess_type(path, strict=False)[0]
        if kind not in _IMAGE_TYPES or not 0 < size <= min(_ONE_IMAGE, self._image_room):
            return None
        self._image_room -= size
        return Markup(f"data:{kind};base64,{base64.b64encode(_read(path, 0, size)).decode()}")

    def _folder_of(self, spec: SpecSummary) -> RunFolder | None:
        return self._folder if self._folder and spec.has_files(self._folder) else None

    def _size(self, path: Path) -> int:
        """0 for all but a plain file inside the run's folder, which may come from anywhere."""
        try:
            inside = path.is_file() and path.resolve().is_relative_to(self._root)
            return path.stat().st_size if inside else 0
        except (OSError, ValueError):
            return 0

    def _text(self, path: Path, limit: int) -> str:
        size, half = self._size(path), limit // 2
        if size <= limit:
            return _read(path, 0, size).decode(errors="replace") if size else ""
        gap = f"\n[… {size - 2 * half:,} bytes left out; see {path.name} in the run's folder …]\n"
        ends = _read(path, 0, half), _read(path, size - half, half)
        return gap.join(end.decode(errors="ignore") for end in ends)

    def _transcript(self, folder: RunFolder, slug: str, number: int, room: int) -> list[Entry]:
        """The beginning, and more of the end."""
        if not self._size(folder.transcript_file(slug, number)):
            return []
        kept: list[Entry] = []
        end: deque[Entry] = deque()
        used = dropped = 0
        longest = min(room // 3, 8_000)
        for entry in folder.transcript(slug, number):
            if len(entry.text) > longest:
                entry = entry.model_copy(update={"text": shorten(entry.text, longest)})
            used += len(entry.text) + _ENTRY_MARKUP
            (kept if not end and used <= room // 3 else end).append(entry)
            while used > room and len(end) > 1:
                used -= len(end.popleft().text) + _ENTRY_MARKUP
                dropped += 1
        if dropped:
            gap = f"{dropped:,} entries left out here; `mdtest show` plays them all"
            kept.append(Entry(kind="note", text=gap, phase=end[0].phase, at_ms=end[0].at_ms))
        return [*kept, *end]


def _name(path: Path, attempt: Path) -> str:
    return str(path.relative_to(attempt))


def _weight(spec: SpecSummary) -> int:
    return _FAILURE_WEIGHT if spec.result.failed or spec.result.trust == "rejudged" else 1


def _read(path: Path, start: int, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(size)
    except OSError:
        return b""


class _Renderer(RendererHTML):
    """A spec's markdown as part of the page: it loads nothing, and its headings rank lower."""

    def renderToken(
        self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: MutableMapping[str, Any]
    ) -> str:
        token = tokens[idx]
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        elif token.type == "link_open":
            if re.match("(?i)https?://|mailto:", str(token.attrs["href"])):
                token.attrs |= {"rel": "noopener noreferrer", "target": "_blank"}
            else:
                token.attrs = {"title": token.attrs["href"]}
        return super().renderToken(tokens, idx, options, env)

    def image(
        self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: MutableMapping[str, Any]
    ) -> str:
        return f"[image: {escape(tokens[idx].content or tokens[idx].attrs['src'])}]"


@cache
def _markdown() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}, renderer_cls=_Renderer)
    return parser.enable(["table", "strikethrough"])
