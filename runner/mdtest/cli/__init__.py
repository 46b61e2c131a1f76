"""Arguments in, exit code out. One module a command, with its heavy imports inside it."""

import sys


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["select"]:
        from mdtest.cli.quick import quick_select

        if (code := quick_select(arguments[1:])) is not None:
            return code
    from mdtest.cli.group import invoke

    return invoke(arguments)
