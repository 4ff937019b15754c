"""The recorded games and their decision logs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from sqlalchemy import Connection

from kibitz.errors import ConflictError, NotFoundError, truncate_repr
from kibitz.storage import erasure
from kibitz.storage.database import Database, get_time_microseconds
from kibitz.storage.decision_logs import get_decision_microseconds, insert_logs
from kibitz.storage.game_keys import GAME_BATCH_SIZE, GameKey, build_key_conditions
from kibitz.storage.metadata import get_tenant_erasure_times
from kibitz.storage.paging import read_page
from kibitz.storage.schema import conflicts_table, decisions_table, games_table, tenants_table
from kibitz.v1.dataset_pb2 import ListConflictsResponse, ListGamesResponse, StoredGame
from kibitz.v1.events_pb2 import DecisionEvent, GameEvent
from kibitz.wire.codecs import get_game_name

MAX_CLOCK_SKEW_SECONDS = 60  # between two gateways
MAX_OVERSAMPLING_FACTOR = 64  # `sample_games` examines at most this many games per requested game

_LOG_MATCHES_GAME = (games_table.c.tenant == decisions_table.c.tenant) & (
    games_table.c.game_id == decisions_table.c.game_id
)
_IS_NOT_DELETED = games_table.c.content.is_not(None)
_IS_TRAINABLE = games_table.c.tenant.not_in(sa.select(tenants_table.c.name).where(~tenants_table.c.training))


class GameDeletedError(ConflictError):
    """The game id belongs to a deleted game, and cannot be reused."""


class GameStatistics(NamedTuple):
    game: str
    game_count: int
    abandoned_count: int
    first_recorded_at: int
    last_recorded_at: int


class GameCountSeries(NamedTuple):
    times: list[int]
    """In microseconds since the epoch."""
    totals: dict[str, list[int]]
    """By game name, the number of games recorded before each of `times`."""


class _GameRow(NamedTuple):
    content: bytes | None
    """None if the game was deleted."""
    deleted_at: int | None = None


def _get_key(event: GameEvent) -> GameKey:
    return event.tenant, event.game.record.game_id


def _read_game_rows(connection: Connection, keys: Iterable[GameKey]) -> dict[GameKey, _GameRow]:
    query = sa.select(
        games_table.c.tenant, games_table.c.game_id, games_table.c.content, games_table.c.deleted_at
    )
    return {
        (tenant, game_id): _GameRow(content, deleted_at)
        for condition in build_key_conditions(games_table, keys)
        for tenant, game_id, content, deleted_at in connection.execute(query.where(condition))
    }


def _get_last_game_number(connection: Connection, game: str) -> int:
    query = sa.select(sa.func.max(games_table.c.number)).where(games_table.c.game == game)
    return connection.scalar(query) or 0


def _read_games_with_logs(
    connection: Connection, *conditions: sa.ColumnElement[bool]
) -> dict[int, GameEvent]:
    """Return the undeleted games that match `conditions`, keyed and ordered by `number`."""
    query = sa.select(games_table.c.number, games_table.c.tenant, games_table.c.content).where(
        _IS_NOT_DELETED, *conditions
    )
    events = {
        number: GameEvent(tenant=tenant, game=StoredGame.FromString(content))
        for number, tenant, content in connection.execute(query.order_by(games_table.c.number))
    }
    log_query = (
        sa.select(games_table.c.number, decisions_table.c.content)
        .join_from(games_table, decisions_table, _LOG_MATCHES_GAME)
        .where(*conditions)
        .order_by(decisions_table.c.decided_at)
    )
    for number, content in connection.execute(log_query):
        if event := events.get(number):
            event.game.decisions.add().MergeFromString(content)
    return events


def _find_conflict(event: GameEvent, row: _GameRow | None) -> ConflictError | None:
    record = event.game.record
    if row is None:
        return None
    if row.content is None:
        return GameDeletedError(
            f"the game {truncate_repr(record.game_id)} was deleted, and its id cannot be used again"
        )
    if StoredGame.FromString(row.content).record != record:
        return ConflictError(f"another game is already recorded as {truncate_repr(record.game_id)}")
    return None


def _get_log_cutoff_seconds(content: bytes | None) -> float:
    """Return the latest time of a decision of this game. A later one comes from a reused game id."""
    if not content:
        return -math.inf
    return StoredGame.FromString(content).recorded_at.seconds + MAX_CLOCK_SKEW_SECONDS


class Dataset:
    """Stores events without validating them: they must come from `kibitz.wire.events`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find_conflicts(self, events: Sequence[GameEvent]) -> list[ConflictError | None]:
        """Return the error of each event whose id belongs to a different or deleted game."""
        with self._database.begin_read() as connection:
            game_rows = _read_game_rows(connection, map(_get_key, events))
        return [_find_conflict(event, game_rows.get(_get_key(event))) for event in events]

    def add_games(
        self, events: Sequence[GameEvent], *, from_kafka: bool = False
    ) -> list[ConflictError | None]:
        """Store the new games in one transaction, and return each event's conflict or None.

        The first record of a game id wins, and an identical duplicate is not an error. Events `from_kafka`
        were already acknowledged, so their conflicts are stored for `list_conflicts`, and their logs count
        against MAX_LOGS_PER_GAME. Other events keep every log, so that an export imports completely.
        """
        errors: list[ConflictError | None] = []
        new_rows: list[dict[str, Any]] = []
        conflict_rows: list[dict[str, Any]] = []
        last_numbers: dict[str, int] = {}
        locks = ("decisions", "games") if any(event.game.decisions for event in events) else ("games",)
        with self._database.begin_write(*locks) as connection:
            game_rows = _read_game_rows(connection, map(_get_key, events))
            erasure_times = get_tenant_erasure_times(connection, (event.tenant for event in events))
            for event in events:
                key, stored_game = _get_key(event), event.game
                recorded_at = stored_game.recorded_at.ToMicroseconds()
                erased_at = erasure_times.get(event.tenant, 0)
                columns = {"tenant": key[0], "game_id": key[1], "recorded_at": recorded_at}
                if recorded_at < erased_at:  # it was in flight during the erasure
                    game_rows.setdefault(key, _GameRow(None, erased_at))
                row = game_rows.get(key)
                errors.append(_find_conflict(event, row))
                if row is None:
                    game = get_game_name(stored_game.record, "play")
                    last_numbers[game] = 1 + (
                        last_numbers.get(game) or _get_last_game_number(connection, game)
                    )
                    game_without_logs = StoredGame(
                        record=stored_game.record,
                        recorded_at=stored_game.recorded_at,
                        points=stored_game.points,
                    )
                    game_rows[key] = _GameRow(content := game_without_logs.SerializeToString())
                    columns |= {
                        "game": game,
                        "number": last_numbers[game],
                        "abandoned": stored_game.record.abandoned,
                    }
                    new_rows.append(columns | {"content": content})
                elif errors[-1] and recorded_at >= max(erased_at, row.deleted_at or 0):
                    # A game that was acknowledged before its deletion is not a conflict.
                    conflict_rows.append(columns | {"deleted": row.content is None})
            if new_rows:
                connection.execute(sa.insert(games_table), new_rows)
            if conflict_rows and from_kafka:
                connection.execute(
                    self._database.build_insert(conflicts_table).on_conflict_do_nothing(), conflict_rows
                )
            keyed_logs = (
                (_get_key(event), decision)
                for event, error in zip(events, errors, strict=True)
                if error is None
                for decision in event.game.decisions
            )
            insert_logs(self._database, connection, keyed_logs, enforce_log_limit=from_kafka)
        return errors

    def add_decisions(self, events: Sequence[DecisionEvent]) -> int:
        """Store decision logs, which may arrive before or after their game, and more than once.

        Returns the number discarded because their game id already has MAX_LOGS_PER_GAME logs.
        """
        keys = [(event.tenant, event.game_id) for event in events]
        with self._database.begin_write("decisions") as connection:
            erasure_times = get_tenant_erasure_times(connection, (tenant for tenant, _ in keys))
            cutoff_seconds = {
                key: _get_log_cutoff_seconds(row.content)
                for key, row in _read_game_rows(connection, keys).items()
            }
            keyed_logs = (
                (key, log)
                for key, log in zip(keys, (event.decision for event in events), strict=True)
                if (key not in cutoff_seconds or log.decided_at.seconds <= cutoff_seconds[key])
                and (key[0] not in erasure_times or get_decision_microseconds(log) >= erasure_times[key[0]])
            )
            return insert_logs(self._database, connection, keyed_logs, enforce_log_limit=True)

    def expire_decisions(self, older_than_seconds: float) -> int:
        """Delete the logs older than `older_than_seconds` that have no game, and return their count."""
        return erasure.expire_logs(self._database, get_time_microseconds() - int(older_than_seconds * 1e6))

    def get_game(self, tenant: str, game_id: str) -> StoredGame:
        """Return a game with its decision logs, or raise NotFoundError."""
        with self._database.begin_read() as connection:
            for event in _read_games_with_logs(
                connection, games_table.c.tenant == tenant, games_table.c.game_id == game_id
            ).values():
                return event.game
            row = _read_game_rows(connection, [(tenant, game_id)]).get((tenant, game_id))
        suffix = ": it was deleted" if row and row.content is None else ""
        raise NotFoundError(f"no game is recorded as {truncate_repr(game_id)}{suffix}")

    def list_games(self, tenant: str, game: str, page_size: int, page_token: str) -> ListGamesResponse:
        """Return one page of games without their logs, newest first. An empty `game` matches all."""
        query = sa.select(games_table.c.recorded_at, games_table.c.game_id, games_table.c.content).where(
            games_table.c.tenant == tenant, _IS_NOT_DELETED
        )
        if game:
            # The concatenation makes the planner choose games_by_time over games_by_number.
            query = query.where(games_table.c.game + "" == game)
        rows, next_page_token = read_page(self._database, query, page_size, page_token)
        return ListGamesResponse(
            games=[StoredGame.FromString(row.content) for row in rows], next_page_token=next_page_token
        )

    def list_conflicts(self, tenant: str, page_size: int, page_token: str) -> ListConflictsResponse:
        """Return one page of the conflicts that the collector has found, newest first."""
        query = sa.select(conflicts_table).where(conflicts_table.c.tenant == tenant)
        rows, next_page_token = read_page(self._database, query, page_size, page_token)
        page = ListConflictsResponse(next_page_token=next_page_token)
        for row in rows:
            conflict = page.conflicts.add(game_id=row.game_id, deleted=row.deleted)
            conflict.recorded_at.FromMicroseconds(row.recorded_at)
        return page

    def delete_game(self, tenant: str, game_id: str) -> None:
        """Erase a game. If it has not arrived yet, a tombstone rejects it when it does."""
        erasure.erase_game(self._database, tenant, game_id)

    def delete_games(self, tenant: str, recorded_before: int) -> int:
        """Erase the games from before `recorded_before` (microseconds), and return their count.

        Each batch has its own transaction, so that new games are not blocked.
        """
        return erasure.erase_old_games(self._database, tenant, recorded_before)

    def erase_tenant(self, tenant: str) -> int:
        """Erase all games and logs of `tenant`, including those in flight. Returns the game count."""
        return erasure.erase_tenant(self._database, tenant)

    def list_tenants(self) -> list[str]:
        """Return the tenants that have stored games, with one index lookup for each."""
        names = [""]
        with self._database.begin_read() as connection:
            while name := connection.scalar(
                sa.select(sa.func.min(games_table.c.tenant)).where(games_table.c.tenant > names[-1])
            ):
                names.append(name)
        return names[1:]

    def get_total_game_count(self, game: str) -> int:
        """Return the number of games ever stored, including deleted ones, with one index lookup."""
        with self._database.begin_read() as connection:
            return _get_last_game_number(connection, game)

    def sample_games(
        self, game: str, count: int, window: int, rng: np.random.Generator
    ) -> dict[int, StoredGame]:
        """Sample `count` of the newest `window` games without replacement, and return them by `number`.

        Returns fewer if nearly all of the window is deleted or belongs to tenants that opted out of training.
        """
        sampled_games: dict[int, StoredGame] = {}
        last_number = self.get_total_game_count(game)
        window_size = min(window, last_number)
        max_examined_count = min(MAX_OVERSAMPLING_FACTOR * count, window_size)
        numbers, start = last_number - rng.choice(window_size, max_examined_count, replace=False), 0
        while len(sampled_games) < count and start < len(numbers):
            batch_size = min(
                (count - len(sampled_games)) * (start + 1) // (len(sampled_games) + 1), GAME_BATCH_SIZE
            )
            is_in_batch = games_table.c.number.in_(numbers[start : start + batch_size].tolist())
            with self._database.begin_read() as connection:  # one per batch: a long one delays WAL truncation
                numbered_events = list(
                    _read_games_with_logs(
                        connection, games_table.c.game == game, is_in_batch, _IS_TRAINABLE
                    ).items()
                )
            for index in np.sort(rng.permutation(len(numbered_events))[: count - len(sampled_games)]):
                number, event = numbered_events[index]
                sampled_games[number] = event.game
            start += batch_size
        return sampled_games

    def find_untrainable_games(self, game: str, numbers: Collection[int]) -> set[int]:
        """Return those of `numbers` whose game has been erased, or whose tenant has opted out of training."""
        untrainable_numbers = set(numbers)
        query = sa.select(games_table.c.number).where(
            games_table.c.game == game, _IS_NOT_DELETED, _IS_TRAINABLE
        )
        for batch in itertools.batched(numbers, GAME_BATCH_SIZE, strict=False):
            with self._database.begin_read() as connection:
                untrainable_numbers.difference_update(
                    connection.scalars(query.where(games_table.c.number.in_(batch)))
                )
        return untrainable_numbers

    def iterate_game_batches(self, game: str, tenant: str | None = None) -> Iterator[list[GameEvent]]:
        """Yield the games of `tenant`, or of all tenants, in batches. Omits games added after the start."""
        for start in range(1, self.get_total_game_count(game) + 1, GAME_BATCH_SIZE):
            with self._database.begin_read() as connection:
                batch = _read_games_with_logs(
                    connection,
                    games_table.c.game == game,
                    games_table.c.number.between(start, start + GAME_BATCH_SIZE - 1),
                )
            yield [event for event in batch.values() if tenant in (None, event.tenant)]

    def compute_statistics(self) -> list[GameStatistics]:
        """Return the statistics of the undeleted games of all tenants, sorted by game name."""
        aggregates = (
            sa.func.count(),
            sa.func.count().filter(games_table.c.abandoned),
            sa.func.min(games_table.c.recorded_at),
            sa.func.max(games_table.c.recorded_at),
        )
        with self._database.begin_read() as connection:
            rows = connection.execute(
                sa.select(games_table.c.game, *aggregates).where(_IS_NOT_DELETED).group_by(games_table.c.game)
            )
            return sorted(GameStatistics(*row) for row in rows)

    def compute_game_count_series(self, tenant: str, interval_count: int) -> GameCountSeries:
        """Return the cumulative game counts of `tenant`, at equal intervals from its first game until now."""
        matches_tenant, times = games_table.c.tenant == tenant, games_table.c.recorded_at
        with self._database.begin_read() as connection:
            if (start := connection.scalar(sa.select(sa.func.min(times)).where(matches_tenant))) is None:
                return GameCountSeries([], {})
            interval_microseconds = max(get_time_microseconds() - start, 0) // interval_count + 1
            interval_column = ((times - start) // sa.literal(interval_microseconds, sa.BigInteger)).label(
                "step"
            )
            query = sa.select(games_table.c.game, interval_column, sa.func.count()).where(
                matches_tenant, times >= start
            )
            interval_counts: dict[str, list[int]] = defaultdict(lambda: [0] * (interval_count + 1))
            for game, index, count in connection.execute(query.group_by(games_table.c.game, interval_column)):
                # The index can overflow if another gateway's clock is ahead.
                interval_counts[game][min(index + 1, interval_count)] += count
        totals = {game: list(itertools.accumulate(counts)) for game, counts in interval_counts.items()}
        return GameCountSeries(
            [start + index * interval_microseconds for index in range(interval_count + 1)], totals
        )

    def count_decisions(self) -> int:
        with self._database.begin_read() as connection:
            return connection.execute(sa.select(sa.func.count()).select_from(decisions_table)).scalar_one()
