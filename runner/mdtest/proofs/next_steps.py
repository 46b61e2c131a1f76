"""The commands that a message about a proof offers, ready to paste."""

import shlex
from collections.abc import Sequence

from mdtest.events import Check
from mdtest.text import printable

_LONGEST_NAME = 80


def command_for(subcommand: str, spec_path: str) -> str:
    return shlex.join(
        ["mdtest", subcommand, f"./{spec_path}" if spec_path[0] == "-" else spec_path]
    )


def shell_command(spec_path: str, checks: Sequence[Check], index: int | None = None) -> str:
    """The command that stops just before a check: by default, before the first that failed."""
    command, names = command_for("shell", spec_path), [check.name for check in checks]
    if index is None:
        index = next((n for n, check in enumerate(checks) if check.status == "failed"), None)
    if index is None:
        return command
    name = names[index]
    is_plain = printable(name) == name and len(name) <= _LONGEST_NAME and not set("`'*") & set(name)
    until = shlex.quote(name) if is_plain and names.count(name) == 1 else index + 1
    return f"{command} --until {until}"
