"""Writing on the host: whole files or none, owned by whoever owns the folder around them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def adopt(path: Path) -> None:
    """As root, hand a new file to its folder's owner, so none is left root-owned in a checkout."""
    if os.geteuid() == 0:
        with suppress(OSError):  # some file systems have no owners
            folder = path.parent.stat()
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        adopt(path)
    elif _awaits_adoption(path):
        adopt(path)
    return path


def _awaits_adoption(folder: Path) -> bool:
    """Another thread or run may just have made it, and what went into it would stay root's."""
    try:
        return (
            os.geteuid() == folder.lstat().st_uid == 0
            and folder.parent.stat().st_uid != 0
            and not os.path.ismount(folder)
            and not os.listdir(folder)
        )
    except OSError:
        return False


def create(path: Path) -> BinaryIO:
    """Open a new, unbuffered file to append to as things happen."""
    make_folder(path.parent)
    file = path.open("xb", buffering=0)
    adopt(path)
    return file


def append(file: BinaryIO, data: bytes) -> None:
    """Write all of `data` or none: a full disk must not leave half a line before later ones."""
    start = file.tell()
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        with suppress(OSError):
            file.truncate(start)
            file.seek(start)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    make_folder(path.parent)
    draft = path.with_name(f".mdtest-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        adopt(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
