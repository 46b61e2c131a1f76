"""Keeps text from acting as a command of the CI system whose log it is printed into.

GitHub reads `::` at the start of a line and `##[` anywhere, Azure `##vso[`, TeamCity
`##teamcity[`. Some of these set the job's result. No variable tells reliably who is reading:
a container sees none of its job's.
"""

import re
from collections.abc import Callable

_COMMAND = re.compile(r"(?m)(^[^\S\n]*:(?=:)|##(?:vso|teamcity)?(?=\[))(.)")


def defuse(text: str, escape: Callable[[str], str] = " {}".format) -> str:
    """Break the prefix of each CI command. `escape` rewrites the prefix's last character."""
    if "::" not in text and "##" not in text:  # far quicker than the pattern, on embedded images
        return text
    return _COMMAND.sub(lambda found: found[1] + escape(found[2]), text)


def defuse_markup(text: str) -> str:
    """For XML and HTML, whose parsers give the text back unchanged."""
    return defuse(text, lambda character: f"&#{ord(character)};")
