"""Inserts into the `decisions` table, with a limit on the logs of one game id."""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from kibitz.storage.database import Database, get_time_microseconds
from kibitz.storage.game_keys import GameKey, build_key_conditions
from kibitz.storage.schema import decisions_table
from kibitz.v1.dataset_pb2 import LoggedDecision

MAX_LOGS_PER_GAME = 4096
"""Three times the longest built-in game, and about 1 MB in a GetGame response."""

_INSERT_SQL_TEMPLATE = (
    "INSERT INTO decisions (tenant, game_id, decided_at, move_number, stored_at, content) {}"
    " ON CONFLICT DO NOTHING"
)
_SELECT_FROM_ARRAYS_SQL = (
    "SELECT * FROM unnest(%b::text[], %b::text[], %b::int8[], %b::int4[], %b::int8[], %b::bytea[])"
)

# The logs of one game, by the rest of the primary key: `decided_at` and `move_number`.
_LogsByKey = dict[tuple[int, int], LoggedDecision]


def get_decision_microseconds(log: LoggedDecision) -> int:
    """Return `log.decided_at` as Unix time. `ToMicroseconds` would validate it again, at thrice the cost."""
    decided_at = log.decided_at
    return decided_at.seconds * 10**6 + decided_at.nanos // 1000


def _count_logs(connection: Connection, keys: Iterable[GameKey]) -> dict[GameKey, int]:
    key_columns = decisions_table.c.tenant, decisions_table.c.game_id
    query = sa.select(*key_columns, sa.func.count()).group_by(*key_columns)
    return {
        (tenant, game_id): log_count
        for condition in build_key_conditions(decisions_table, keys)
        for tenant, game_id, log_count in connection.execute(query.where(condition))
    }


def _exclude_stored_logs(connection: Connection, key: GameKey, logs: _LogsByKey) -> _LogsByKey:
    query = sa.select(decisions_table.c.decided_at, decisions_table.c.move_number).where(
        *build_key_conditions(decisions_table, [key]),
        decisions_table.c.decided_at.between(min(logs)[0], max(logs)[0]),
    )
    stored_keys = set(map(tuple, connection.execute(query)))
    return {log_key: log for log_key, log in logs.items() if log_key not in stored_keys}


def _discard_excess_logs(connection: Connection, logs_by_game: dict[GameKey, _LogsByKey]) -> int:
    """Remove from `logs_by_game` the newest logs that would exceed MAX_LOGS_PER_GAME, and count them."""
    stored_counts, discarded_count = _count_logs(connection, logs_by_game), 0
    for key, logs in logs_by_game.items():
        capacity = max(MAX_LOGS_PER_GAME - stored_counts.get(key, 0), 0)
        if len(logs) > capacity:
            new_log_keys = sorted(_exclude_stored_logs(connection, key, logs))
            logs_by_game[key] = {log_key: logs[log_key] for log_key in new_log_keys[:capacity]}
            discarded_count += len(new_log_keys[capacity:])
    return discarded_count


def insert_logs(
    database: Database,
    connection: Connection,
    keyed_logs: Iterable[tuple[GameKey, LoggedDecision]],
    *,
    enforce_log_limit: bool,
) -> int:
    """Insert the logs that are not yet stored. The transaction must hold the lock "decisions".

    With `enforce_log_limit`, logs beyond MAX_LOGS_PER_GAME are discarded. Returns the discarded count.
    """
    logs_by_game: dict[GameKey, _LogsByKey] = defaultdict(dict)
    for key, log in keyed_logs:
        logs_by_game[key].setdefault((get_decision_microseconds(log), log.move_number), log)
    discarded_count, stored_at = (
        _discard_excess_logs(connection, logs_by_game) if enforce_log_limit else 0,
        get_time_microseconds(),
    )
    rows = [
        (tenant, game_id, decided_at, move_number, stored_at, log.SerializeToString())
        for (tenant, game_id), logs in logs_by_game.items()
        for (decided_at, move_number), log in logs.items()
    ]
    if rows and database.is_sqlite:
        connection.exec_driver_sql(_INSERT_SQL_TEMPLATE.format("VALUES (?, ?, ?, ?, ?, ?)"), rows)
    elif rows:  # a single statement, because the lock blocks every other collector
        connection.exec_driver_sql(
            _INSERT_SQL_TEMPLATE.format(_SELECT_FROM_ARRAYS_SQL), [tuple(map(list, zip(*rows, strict=True)))]
        )
    return discarded_count
