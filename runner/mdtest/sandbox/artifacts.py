"""Copying a spec's `artifacts` out of its workspace."""

from mdtest.events import Phase
from mdtest.results.attempt import AttemptLog
from mdtest.sandbox.protocol import Sandbox
from mdtest.specs.globs import Globs

FILE_LIMIT = 32 * 1024**2
TOTAL_LIMIT = 256 * 1024**2
COUNT_LIMIT = 1000


async def copy_artifacts(
    sandbox: Sandbox, globs: tuple[str, ...], log: AttemptLog, phase: Phase
) -> None:
    """Only regular files are copied, never links."""
    paths, room, into = await sandbox.find(Globs.of(globs)), TOTAL_LIMIT, log.folder / "artifacts"
    if len(paths) > COUNT_LIMIT:
        log.warn(f"{len(paths):,} files match `artifacts`; only the first {COUNT_LIMIT:,} are kept")
    for path in paths[:COUNT_LIMIT]:
        name = log.journal.mask(path)
        parts = name.split("/")
        target = into.joinpath(*parts)
        # An earlier sandbox of this attempt may have left a file where this one has a folder.
        in_the_way = any(into.joinpath(*parts[:n]).is_file() for n in range(1, len(parts)))
        too_long = len(bytes(target)) > 1000 or any(len(part.encode()) > 255 for part in parts)
        if not {"", ".", ".."}.isdisjoint(parts) or too_long or in_the_way or target.is_dir():
            log.warn(f"the artifact {name} was not kept: its path cannot be used")
            continue
        file = await sandbox.read(path, min(FILE_LIMIT, room))
        if file.kind == "file":
            room -= len(file.data)
            await log.keep(f"artifacts/{name}", file.data, phase)
            log.artifacts[name] = None
        elif file.kind == "too-large":
            limits = "the limits are 32 MiB a file, 256 MiB in all"
            log.warn(f"the artifact {name} was not kept: {limits}")
