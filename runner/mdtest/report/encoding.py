"""JSON and XML that any parser accepts, and that a CI log does not take for commands."""

import json
import re
from xml.etree import ElementTree

from mdtest.report.commands import defuse, defuse_markup
from mdtest.text import encodable, printable

# These only occur inside strings.
_JSON_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def json_text(value: object) -> str:
    text = encodable(json.dumps(value, indent=2, ensure_ascii=False))
    return defuse(_JSON_UNSAFE.sub(lambda found: _escaped(found[0]), text), _escaped) + "\n"


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}"


def element(
    parent: ElementTree.Element | None, tag: str, text: str = "", /, **attributes: object
) -> ElementTree.Element:
    """A new child. `start_time` is written `start-time`, and None is left out."""
    made = ElementTree.Element(
        tag,
        {k.replace("_", "-"): printable(str(v)) for k, v in attributes.items() if v is not None},
    )
    made.text = printable(text) or None
    if parent is not None:
        parent.append(made)
    return made


def add_properties(parent: ElementTree.Element, pairs: list[tuple[str, object]]) -> None:
    properties = element(parent, "properties")
    for name, value in pairs:
        if value is not None:
            element(properties, "property", name=name, value=value)


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    text = defuse_markup(ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
