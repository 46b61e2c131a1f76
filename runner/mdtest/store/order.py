"""The order in which runs began."""

from contextlib import suppress

from mdtest.errors import UsageError
from mdtest.results.folder import ResultsFolder, RunFolder


def newest_first(results: ResultsFolder) -> list[RunFolder]:
    return sorted(results.runs(), key=lambda run: (began(run), run.path.name), reverse=True)


def began(run: RunFolder) -> str:
    """Empty for a log with no event that this version reads."""
    # Ids tell only the second, and file times do not outlive a copy.
    with suppress(UsageError):
        for event in run.events():
            return event.timestamp
    return ""
