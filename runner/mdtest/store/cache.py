"""Facts derived from files, each valid while its file's stamp holds. Never a reason to fail."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from mdtest.results.folder import ResultsFolder
from mdtest.store.database import connected, is_damage, transaction

_TABLE = """CREATE TABLE IF NOT EXISTS facts (
    kind TEXT, path BLOB, stamp TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, path)
) WITHOUT ROWID"""

Fact = tuple[str, str]
"""A file's stamp, and what was derived from the file."""


def stamp_of(facts: os.stat_result) -> str:
    """An edit can keep a file's size and mtime, but nothing can set its ctime."""
    return f"{facts.st_ino}:{facts.st_size}:{facts.st_mtime_ns}:{facts.st_ctime_ns}"


def is_settled(facts: os.stat_result) -> bool:
    """Whether the clock has moved on, so that one more edit would change the stamp."""
    tick = 50_000_000 if facts.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return time.time_ns() - facts.st_ctime_ns > tick


class Cache:
    def __init__(self, results: ResultsFolder, kind: str) -> None:
        self._results, self._kind = results, kind
        self._path = results.path / "cache.db"

    def read(self, paths: Collection[str] | None = None) -> dict[str, Fact]:
        """The facts about these paths, else about all."""
        query = "SELECT path, stamp, value FROM facts WHERE kind = ?"
        rows = []
        if self._path.exists():
            with self._forgiving(), self._opened() as database, database:
                database.execute("BEGIN")  # one lock for all the look-ups
                if paths is None:
                    rows = database.execute(query, (self._kind,)).fetchall()
                for path in map(os.fsencode, paths or ()):
                    rows += database.execute(f"{query} AND path = ?", (self._kind, path))
        return {os.fsdecode(path): (stamp, value) for path, stamp, value in rows}

    def write(self, facts: Mapping[str, Fact], forget: Collection[str] = ()) -> None:
        if not facts and not forget:
            return
        with self._forgiving():
            self._results.prepare()
            with self._opened() as database, transaction(database):
                database.executemany(
                    "DELETE FROM facts WHERE kind = ? AND path = ?",
                    ((self._kind, os.fsencode(path)) for path in forget),
                )
                database.executemany(
                    "INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)",
                    ((self._kind, os.fsencode(path), *fact) for path, fact in facts.items()),
                )

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with connected(self._path, wait_seconds=1) as database:
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with suppress(OSError):
            try:
                yield
            except sqlite3.Error as error:
                if is_damage(error):
                    self._path.unlink()
