"""What every private workspace of a run starts from, packed once."""

import gzip
import io
import os
import shutil
import tempfile
from typing import IO, cast

from mdtest.errors import SandboxError
from mdtest.sandbox import archive
from mdtest.sandbox.kubernetes.manifest import user_of
from mdtest.sandbox.once import Once
from mdtest.sandbox.protocol import Context


class Files:
    def __init__(self, context: Context, once: Once) -> None:
        self._context, self._once = context, once
        self._project: IO[bytes] | None = None
        self._base: IO[bytes] | None = None

    def archive(self) -> tuple[IO[bytes], str]:
        """A reader of the caller's own, and the folder of a view in which to unpack it."""
        file, part = (self._base, ".") if self._base else (self._once.get(self, self._pack), "work")
        return cast(IO[bytes], _Reader(file)), part

    def rebase(self, base: IO[bytes]) -> None:
        """From now on, start from this archive of the folders work and home."""
        base.flush()
        self._base = base

    def close(self) -> None:
        for file in (self._project, self._base):
            if file:
                file.close()

    def _pack(self) -> IO[bytes]:
        tree = self._context.tree()
        self._project = packed = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        try:
            # Every byte passes through the API server and the kubelet, once for each pod.
            with (
                archive.pack(tree.workdir, tree.walk(), user_of(self._context)) as plain,
                gzip.GzipFile("", "wb", compresslevel=1, fileobj=packed) as zipped,
            ):
                shutil.copyfileobj(plain, zipped, 1024**2)
            packed.flush()
        except OSError as error:
            raise SandboxError(
                f"could not pack the workdir ({error}); make room in TMPDIR"
            ) from None
        return packed


class _Reader(io.RawIOBase):
    """Reads a shared file from its start, whatever other threads do with it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offset = file, 0

    def read(self, size: int = -1) -> bytes:
        data = os.pread(self._file.fileno(), size, self._offset)
        self._offset += len(data)
        return data
