"""Where expenses are kept: a SQLite file, or a Redis server that several machines share."""

import json
import socket
import sqlite3
from typing import Any, Protocol
from urllib.parse import urlsplit

from tallybook import Refused

Record = dict[str, Any]


class Store(Protocol):
    def add(self, record: Record) -> int: ...
    def remove(self, number: int) -> bool: ...
    def all(self) -> dict[int, Record]: ...


def open_store(address: str) -> Store:
    try:
        return RedisStore(address) if address.startswith("redis://") else FileStore(address)
    except (OSError, sqlite3.Error) as error:
        raise Refused(f"cannot open the store {address}") from error


class FileStore:
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS expenses (id INTEGER PRIMARY KEY AUTOINCREMENT, record)"
        )

    def add(self, record: Record) -> int:
        cursor = self.db.execute("INSERT INTO expenses VALUES (NULL, ?)", [json.dumps(record)])
        return cursor.lastrowid or 0

    def remove(self, number: int) -> bool:
        return self.db.execute("DELETE FROM expenses WHERE id = ?", [str(number)]).rowcount > 0

    def all(self) -> dict[int, Record]:
        rows = self.db.execute("SELECT id, record FROM expenses")
        return {number: json.loads(record) for number, record in rows}


class RedisStore:
    """The address's path names the ledger: redis://HOST[:PORT]/LEDGER."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address)
        self.key = f"tally:{url.path.strip('/')}"
        connection = socket.create_connection((url.hostname, url.port or 6379), timeout=5)
        self.wire = connection.makefile("rwb")

    def add(self, record: Record) -> int:
        number: int = self.call("INCR", f"{self.key}:last")
        self.call("HSET", self.key, number, json.dumps(record))
        return number

    def remove(self, number: int) -> bool:
        return bool(self.call("HDEL", self.key, number))

    def all(self) -> dict[int, Record]:
        flat = self.call("HGETALL", self.key)
        return {int(n): json.loads(record) for n, record in zip(flat[::2], flat[1::2], strict=True)}

    def call(self, *words: object) -> Any:
        self.wire.write(b"*%d\r\n" % len(words))
        for word in words:
            data = str(word).encode()
            self.wire.write(b"$%d\r\n%s\r\n" % (len(data), data))
        self.wire.flush()
        return self.reply()

    def reply(self) -> Any:
        line = self.wire.readline()
        kind, rest = line[:1], line[1:].strip()
        if kind == b":":
            return int(rest)
        if kind == b"$":
            return self.wire.read(int(rest) + 2)[:-2]
        if kind == b"*":
            return [self.reply() for _ in range(int(rest))]
        raise Refused(f"Redis answered {rest.decode()!r}")
