"""Kafka messages that the collector could not store. They are kept in the database, where erasure applies."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from kibitz.storage.database import Database
from kibitz.storage.game_keys import build_key_conditions
from kibitz.storage.metadata import get_tenant_erasure_times
from kibitz.storage.schema import dead_letters_table, games_table

REPLAY_BATCH_SIZE = 50


class DeadLetter(NamedTuple):
    tenant: str
    """This and `game_id` are empty if the message does not name a valid one."""
    game_id: str
    recorded_at: int
    topic: str
    key: bytes | None
    value: bytes | None
    reason: str


_DEAD_LETTER_COLUMNS = [dead_letters_table.c[name] for name in DeadLetter._fields]


def _compute_digest(letter: DeadLetter) -> str:
    return hashlib.sha256(repr((letter.topic, letter.key, letter.value)).encode()).hexdigest()


class DeadLetterStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_letters(self, letters: Sequence[DeadLetter]) -> int:
        """Store each distinct message once, except those of erased games. Returns the number not skipped."""
        if not letters:
            return 0
        tombstones = sa.select(games_table.c.tenant, games_table.c.game_id).where(
            games_table.c.content.is_(None)
        )
        with self._database.begin_write("games") as connection:
            erasure_times = get_tenant_erasure_times(connection, (letter.tenant for letter in letters))
            deleted_keys = {
                tuple(row)
                for condition in build_key_conditions(
                    games_table, ((letter.tenant, letter.game_id) for letter in letters)
                )
                for row in connection.execute(tombstones.where(condition))
            }
            rows = [
                letter._asdict() | {"sha256": _compute_digest(letter)}
                for letter in letters
                if letter.recorded_at >= erasure_times.get(letter.tenant, 0)
                and (letter.tenant, letter.game_id) not in deleted_keys
            ]
            if rows:
                connection.execute(
                    self._database.build_insert(dead_letters_table).on_conflict_do_nothing(), rows
                )
        return len(rows)

    def count_letters(self) -> int:
        with self._database.begin_read() as connection:
            return connection.execute(sa.select(sa.func.count()).select_from(dead_letters_table)).scalar_one()

    def list_tenants(self) -> list[str]:
        with self._database.begin_read() as connection:
            return list(connection.scalars(sa.select(dead_letters_table.c.tenant).distinct()))

    def _build_batch_conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        """Yield a condition for each batch of the letters that are stored now, oldest first."""
        with self._database.begin_read() as connection:
            digests = connection.scalars(
                sa.select(dead_letters_table.c.sha256).order_by(dead_letters_table.c.recorded_at)
            )
            batches = list(itertools.batched(digests, REPLAY_BATCH_SIZE, strict=False))
        return map(dead_letters_table.c.sha256.in_, batches)

    def iterate_letters(self) -> Iterator[DeadLetter]:
        for condition in self._build_batch_conditions():
            with self._database.begin_read() as connection:
                query = (
                    sa.select(*_DEAD_LETTER_COLUMNS)
                    .where(condition)
                    .order_by(dead_letters_table.c.recorded_at)
                )
                rows = connection.execute(query).all()
            yield from map(DeadLetter._make, rows)

    def drain_letters(self, consume: Callable[[list[DeadLetter]], object]) -> int:
        """Pass each batch to `consume`, and delete it unless that raises. Returns the number deleted."""
        letter_count = 0
        for condition in self._build_batch_conditions():
            with self._database.begin_write() as connection:
                rows = connection.execute(
                    sa.delete(dead_letters_table).where(condition).returning(*_DEAD_LETTER_COLUMNS)
                ).all()
                consume(sorted(map(DeadLetter._make, rows), key=lambda letter: letter.recorded_at))
            letter_count += len(rows)
        return letter_count
