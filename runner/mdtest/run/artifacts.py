"""Copying a spec's `artifacts` out of its workspace."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mdtest.run.state import Run
from mdtest.sandbox.protocol import Sandbox
from mdtest.specs.globs import Globs

FILE_LIMIT = 32 * 1024**2
TOTAL_LIMIT = 256 * 1024**2
COUNT_LIMIT = 1000


def copy_artifacts(
    run: Run, sandbox: Sandbox, globs: tuple[str, ...], into: Path, warn: Callable[[str], None]
) -> Iterator[str]:
    """Yields the path of each copy under `into`. Only regular files are copied, never links."""
    paths, room = sandbox.find(Globs.of(globs)), TOTAL_LIMIT
    if len(paths) > COUNT_LIMIT:
        warn(f"{len(paths):,} files match `artifacts`; only the first {COUNT_LIMIT:,} are kept")
    for path in paths[:COUNT_LIMIT]:
        name = run.secrets.mask(path)
        parts = name.split("/")
        target = into.joinpath(*parts)
        # An earlier sandbox of this attempt may have left a file where this one has a folder.
        in_the_way = any(into.joinpath(*parts[:n]).is_file() for n in range(1, len(parts)))
        too_long = len(bytes(target)) > 1000 or any(len(part.encode()) > 255 for part in parts)
        if not {"", ".", ".."}.isdisjoint(parts) or too_long or in_the_way or target.is_dir():
            warn(f"the artifact {name} was not kept: its path cannot be used")
            continue
        file = sandbox.read(path, min(FILE_LIMIT, room))
        if file.kind == "file":
            room -= len(file.data)
            run.save(target, file.data)
            yield name
        elif file.kind == "too-large":
            warn(f"the artifact {name} was not kept: the limits are 32 MiB a file, 256 MiB in all")
