"""The project's files as a tar archive, for engines that cannot see them."""

import io
import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from mdtest.errors import SandboxError


def pack(
    root: Path,
    paths: Iterable[str],
    owner: tuple[int, int],
    changes: Mapping[str, bytes] | None = None,
) -> IO[bytes]:
    """A temporary file, rewound. Links stay links; sockets and devices are left out.

    `changes` gives other content to some of the files.
    """
    archive = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    path = "."
    try:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            _add(tar, root, ".", owner, None)
            for path in paths:
                _add(tar, root, path, owner, (changes or {}).get(path))
    except OSError as error:
        archive.close()
        raise SandboxError(
            f"{path}: cannot be copied into the sandbox ({error.strerror or error}); "
            "fix its permissions, or add it to workspace_exclude"
        ) from None
    archive.seek(0)
    return archive


def _add(
    tar: tarfile.TarFile, root: Path, path: str, owner: tuple[int, int], content: bytes | None
) -> None:
    source = os.path.join(root, path)
    member = tarfile.TarInfo(path)
    try:
        facts = os.lstat(source)
        member.mode, member.mtime = stat.S_IMODE(facts.st_mode), int(facts.st_mtime)
        member.uid, member.gid = owner
        if stat.S_ISDIR(facts.st_mode):
            member.type = tarfile.DIRTYPE
            tar.addfile(member)
        elif stat.S_ISLNK(facts.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(source)
            tar.addfile(member)
        elif content is not None:
            # As new, so that make and Python's caches see a change.
            member.size, member.mtime = len(content), int(time.time())
            tar.addfile(member, io.BytesIO(content))
        elif stat.S_ISREG(facts.st_mode):
            with open(source, "rb") as file:
                member.size = os.fstat(file.fileno()).st_size
                tar.addfile(member, file)
    except FileNotFoundError:
        return
