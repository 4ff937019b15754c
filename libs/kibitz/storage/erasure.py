"""Erases games from every table that holds their content, and expires the logs that have no game."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from kibitz.storage import sqlite_erasure
from kibitz.storage.database import Database, get_time_microseconds
from kibitz.storage.game_keys import GAME_BATCH_SIZE
from kibitz.storage.metadata import (
    get_metadata_value,
    increment_erasure_count,
    record_tenant_erasure,
    set_metadata_value,
)
from kibitz.storage.schema import conflicts_table, dead_letters_table, decisions_table, games_table

EXPIRY_BATCH_MICROSECONDS = 60_000_000  # the range of `stored_at` that one transaction expires

# These locks ensure that a concurrent insert either is erased or sees the tombstone. In this order, waiting
# for a batch of logs blocks no insert of a game.
_ERASURE_LOCK_NAMES = ("decisions", "games")
_MAX_TIME_MICROSECONDS = 2**63 - 1


def _build_game_id_condition(table: sa.Table, tenant: str, game_ids: Sequence[str]) -> sa.ColumnElement[bool]:
    return (table.c.tenant == tenant) & table.c.game_id.in_(game_ids)


def _erase_content(database: Database, connection: Connection, tenant: str, game_ids: Sequence[str]) -> None:
    """Turn the games into tombstones. On SQLite their logs are emptied, for `_delete_logs` to delete."""
    connection.execute(
        sa.update(games_table)
        .where(_build_game_id_condition(games_table, tenant, game_ids), games_table.c.content.is_not(None))
        .values(recorded_at=None, abandoned=None, content=None, deleted_at=get_time_microseconds())
    )
    erase_logs = (
        sa.update(decisions_table).values(content=b"") if database.is_sqlite else sa.delete(decisions_table)
    )
    connection.execute(erase_logs.where(_build_game_id_condition(decisions_table, tenant, game_ids)))
    for table in (conflicts_table, dead_letters_table):
        connection.execute(sa.delete(table).where(_build_game_id_condition(table, tenant, game_ids)))
    increment_erasure_count(database, connection)


def _delete_logs(database: Database, condition: sa.ColumnElement[bool]) -> None:
    if database.is_sqlite:
        sqlite_erasure.delete_logs_in_batches(database, condition)
    with database.begin_write() as connection:
        if not database.is_sqlite:
            connection.execute(sa.delete(decisions_table).where(condition))
        increment_erasure_count(database, connection)


def erase_game(database: Database, tenant: str, game_id: str) -> None:
    """Replace a game with a tombstone, whether or not it is stored yet, and delete its logs."""
    tombstone = database.build_insert(games_table).values(
        tenant=tenant, game_id=game_id, deleted_at=get_time_microseconds()
    )
    with database.begin_write(*_ERASURE_LOCK_NAMES) as connection:
        connection.execute(tombstone.on_conflict_do_nothing())
        _erase_content(database, connection, tenant, [game_id])
    if database.is_sqlite:
        _delete_logs(database, _build_game_id_condition(decisions_table, tenant, [game_id]))


def erase_old_games(database: Database, tenant: str, recorded_before: int) -> int:
    """Erase the games, conflicts and dead letters from before `recorded_before`. Returns the game count."""

    def match_old_rows(table: sa.Table) -> sa.ColumnElement[bool]:
        return (table.c.tenant == tenant) & (table.c.recorded_at < recorded_before)

    query = (
        sa.select(games_table.c.game_id)
        .where(match_old_rows(games_table))
        .order_by(games_table.c.recorded_at)
        .limit(GAME_BATCH_SIZE)
    )
    game_count = 0
    while True:
        with database.begin_write(*_ERASURE_LOCK_NAMES) as connection:
            if not (game_ids := connection.scalars(query).all()):
                for table in (conflicts_table, dead_letters_table):
                    connection.execute(sa.delete(table).where(match_old_rows(table)))
                return game_count
            _erase_content(database, connection, tenant, game_ids)
        if database.is_sqlite:
            _delete_logs(database, _build_game_id_condition(decisions_table, tenant, game_ids))
        game_count += len(game_ids)


def erase_tenant(database: Database, tenant: str) -> int:
    """Erase everything that `tenant` has recorded until now. Returns the game count."""
    with database.begin_write(*_ERASURE_LOCK_NAMES) as connection:
        record_tenant_erasure(database, connection, tenant)
    game_count = erase_old_games(database, tenant, _MAX_TIME_MICROSECONDS)
    _delete_logs(database, decisions_table.c.tenant == tenant)
    return game_count


def expire_logs(database: Database, stored_before: int) -> int:
    """Delete the logs from before `stored_before` that have no game, and count them. Each is checked once."""
    has_game = sa.exists().where(
        games_table.c.tenant == decisions_table.c.tenant,
        games_table.c.game_id == decisions_table.c.game_id,
        games_table.c.content.is_not(None),
    )
    stored_at, log_count = decisions_table.c.stored_at, 0
    while True:
        with database.begin_write("expiry") as connection:
            checked_until = get_metadata_value(connection, "expiry")
            start = connection.scalar(sa.select(sa.func.min(stored_at)).where(stored_at >= checked_until))
            if start is None or start >= stored_before:
                return log_count
            stop = min(start + EXPIRY_BATCH_MICROSECONDS, stored_before)
            is_orphan = stored_at.between(start, stop - 1) & ~has_game
            if database.is_sqlite:
                rowids = sqlite_erasure.find_log_rowids(connection, is_orphan)
                sqlite_erasure.delete_logs(connection, rowids)
                log_count += len(rowids)
            else:
                log_count += connection.execute(sa.delete(decisions_table).where(is_orphan)).rowcount
            set_metadata_value(database, connection, "expiry", stop)
