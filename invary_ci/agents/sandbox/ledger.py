"""The ledger: effects, keys and leases in SQLite, in a file that outlives the agent."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from invary_ci.agents.checks.episode import Effect
from invary_ci.checks.replies.answers import canonical

# It has to outlive the agent and not the machine, so it need not wait for the disk.
_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = MEMORY;
CREATE TABLE keys (tool TEXT, key TEXT, arguments TEXT, PRIMARY KEY (tool, key));
CREATE TABLE effects (
    number INTEGER PRIMARY KEY, tool TEXT, key TEXT, effect TEXT, reply TEXT, UNIQUE (tool, key)
);
CREATE TABLE leases (token INTEGER PRIMARY KEY, name TEXT, holder INTEGER);
"""


class Ledger:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def bind(self, tool: str, key: str, arguments: dict[str, Any]) -> bool:
        """Whether the key is new, or was first used with these same arguments."""
        row = tool, json.dumps(key), json.dumps(canonical(arguments))
        self._db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", row)
        same = "SELECT 1 FROM keys WHERE tool = ? AND key = ? AND arguments = ?"
        return self._db.execute(same, row).fetchone() is not None

    def next_receipt(self) -> str:
        return f"R-{self._db.execute('SELECT count(*) FROM effects').fetchone()[0] + 1:04}"

    def commit(self, effect: Effect, reply: Any, unique: bool = True) -> bool:
        """False where the key has an effect already."""
        key = json.dumps(effect.key) if effect.key and unique else None
        row = effect.tool, key, json.dumps(msgspec.to_builtins(effect)), json.dumps(reply)
        insert = "INSERT OR IGNORE INTO effects (tool, key, effect, reply) VALUES (?, ?, ?, ?)"
        return self._db.execute(insert, row).rowcount == 1

    def rows(self) -> list[tuple[Effect, Any]]:
        return _rows(self._db)

    def holder(self, name: str) -> int | None:
        held = "SELECT max(holder) FROM leases WHERE name = ?"
        holder: int | None = self._db.execute(held, [name]).fetchone()[0]
        return holder

    def lease(self, name: str, worker: int) -> int:
        granted = self._db.execute(
            "INSERT INTO leases (name, holder) VALUES (?, ?)", [name, worker]
        )
        return granted.lastrowid or 0

    def release(self, worker: int) -> None:
        self._db.execute("UPDATE leases SET holder = NULL WHERE holder = ?", [worker])

    def is_stale(self, token: int) -> bool:
        """Whether its lease has a later token. For an unknown token, any lease counts."""
        later = (
            "SELECT 1 FROM leases WHERE token > :token "
            "AND name = coalesce((SELECT name FROM leases WHERE token = :token), name)"
        )
        return self._db.execute(later, {"token": token}).fetchone() is not None


def read_effects(path: Path) -> list[Effect]:
    """From the file, for the verdict."""
    with closing(sqlite3.connect(path)) as db:
        return [effect for effect, _ in _rows(db)]


def _rows(db: sqlite3.Connection) -> list[tuple[Effect, Any]]:
    rows = db.execute("SELECT effect, reply FROM effects ORDER BY number")
    return [
        (msgspec.convert(json.loads(effect), Effect), json.loads(reply)) for effect, reply in rows
    ]
