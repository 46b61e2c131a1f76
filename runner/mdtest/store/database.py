"""What the two SQLite files share."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mdtest.files import adopt


@contextmanager
def connected(path: Path, wait_seconds: float) -> Iterator[sqlite3.Connection]:
    if path.is_symlink():
        # A checkout can bring a results folder with it, and must not steer where mdtest writes.
        raise sqlite3.OperationalError("it is a link")
    is_new = not path.exists()
    database = sqlite3.connect(path, timeout=wait_seconds, isolation_level=None)
    try:
        if is_new:
            adopt(path)
        # The journal alone outlives a killed process; what a power cut damages is rebuilt.
        database.execute("PRAGMA synchronous = OFF")
        yield database
    finally:
        database.close()


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a lock, a full disk or missing rights, none of which is the file's fault."""
    code = getattr(error, "sqlite_errorcode", None)
    # SQLITE_ERROR is a missing table or column, and no code at all is text that is not UTF-8.
    damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return code is None or code & 0xFF in damage
