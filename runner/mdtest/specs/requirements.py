"""A spec's requirements: its top-level list items, numbered in order."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from mdtest.text import one_line

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_TEXT_LIMIT = 2000
_ITEM_MARK = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*(?:\[[ xX]\]\s)?")
_COMMENT = re.compile(r"^ {0,3}<!--[^<]*?-->", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Requirement:
    id: str
    """R1, R2 and so on."""
    text: str
    """On one line, with any nested items, and cut short if it is very long."""


@lru_cache(maxsize=256)
def list_items(text: str) -> tuple[Requirement, ...]:
    """Return the top-level list items of a spec's text. A spec may have none."""
    text = _COMMENT.sub("", text)
    lines = text.split("\n")
    items = [
        _ITEM_MARK.sub("", "\n".join(lines[slice(*token.map)]), count=1)
        for token in block_parser().parse(text)
        if token.type == "list_item_open" and token.level == 1 and token.map
    ]
    texts = [one_line(item, _TEXT_LIMIT) for item in items if item.strip()]
    return tuple(Requirement(f"R{number}", item) for number, item in enumerate(texts, 1))


def requirements_of(text: str) -> tuple[Requirement, ...]:
    """Return the list items, or the whole text as one requirement if it has no list."""
    return list_items(text) or (Requirement("R1", one_line(text, _TEXT_LIMIT)),)


@cache
def block_parser() -> "MarkdownIt":
    """A parser of markdown's blocks, imported on first use because that is slow."""
    from markdown_it import MarkdownIt

    # With HTML on, a block just below a tag such as <details> would be passed over in silence.
    return MarkdownIt("commonmark", {"html": False}).disable("inline")
