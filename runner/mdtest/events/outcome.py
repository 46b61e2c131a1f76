"""The one place that turns results into a run's summary and exit code."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from mdtest.errors import ExitCode
from mdtest.events.model import SlowSpec, Summary
from mdtest.events.results import SpecResult

SLOWEST = 5


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def summarize(
    results: Sequence[SpecResult], duration_ms: int, *, faulty: bool = False, slowest: int = SLOWEST
) -> Summary:
    """`faulty` says that something beyond any one spec went wrong."""
    if any(result.status == "failure" for result in results):
        code = ExitCode.FAILED
    elif faulty or any(
        result.status == "error" or result.reason == "stopped" for result in results
    ):
        code = ExitCode.NO_VERDICT
    else:
        code = ExitCode.OK
    ran = sorted((r for r in results if r.attempts), key=lambda result: -result.duration_ms)
    return Summary(
        failed_files=tuple(result.file for result in results if result.failed),
        top_slow=tuple(SlowSpec(file=r.file, duration_ms=r.duration_ms) for r in ran[:slowest]),
        duration_ms=duration_ms,
        exit_code=code,
    )
