"""What an erasure leaves in the tables, and in SQLite's files."""

import contextlib
import random
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic import command, config

from kibitz.errors import NotFoundError
from kibitz.storage import sqlite_erasure
from kibitz.storage.database import Database, get_time_microseconds
from kibitz.storage.dataset import Dataset
from kibitz.storage.dead_letters import DeadLetter, DeadLetterStore
from kibitz.v1.events_pb2 import GameEvent
from kibitz_services.runtime.expiry import MICROSECONDS_PER_DAY, expire_games
from tests.support.factories import make_decision_log_event, make_doudizhu_event


def read_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def make_marked_log(game_id, move_number=0, tenant="default", repeat_count=1):
    log = make_decision_log_event(game_id, move_number, tenant)
    log.decision.model_version = f"<log {game_id}>" * repeat_count
    return log


def make_letter(tenant, game_id, recorded_at=1):
    return DeadLetter(tenant, game_id, recorded_at, "games", None, f"{tenant}/{game_id}".encode(), "invalid")


def list_letter_values(database):
    return sorted(letter.value.decode() for letter in DeadLetterStore(database).iterate_letters())


def test_sqlite_files_hold_exactly_the_kept_rows(tmp_path):
    """With plain DELETE statements, page rebalancing leaves copies of some erased games' logs."""
    rng, table_count, template = random.Random(1), 40, make_doudizhu_event().SerializeToString()
    kept_logs, erased_ids = {}, set()
    with contextlib.closing(Database(tmp_path / "kibitz.sqlite")) as database:
        sa.event.listen(
            database._engine, "checkout", lambda driver, *_: driver.execute("PRAGMA synchronous = OFF")
        )
        dataset = Dataset(database)
        for start in range(0, 600, table_count):
            game_ids = [f"{index:04}" for index in range(start, start + table_count)]
            logs = [
                make_marked_log(game_id, move_number, repeat_count=rng.randrange(2, 30))
                for move_number in range(12)
                for game_id in game_ids
            ]
            dataset.add_decisions(logs)
            events = [GameEvent.FromString(template) for _ in game_ids]
            for game_id, game_event in zip(game_ids, events, strict=True):
                game_event.game.record.game_id = game_id
                game_event.game.record.doudizhu.bottom = f"<game {game_id}>" * rng.randrange(1, 200)
                kept_logs[game_id] = [log.decision for log in logs if log.game_id == game_id]
            orphan_id = rng.choice(game_ids)
            dataset.add_games([event for event in events if event.game.record.game_id != orphan_id])
            assert dataset.expire_decisions(0) == len(kept_logs.pop(orphan_id))
            erased_ids.add(orphan_id)
            for game_id in rng.sample(sorted(kept_logs), table_count // 2):
                dataset.delete_game("default", game_id)
                erased_ids.add(game_id)
                del kept_logs[game_id]
        assert database.truncate_wal()
        for marker_type in (b"log", b"game"):
            assert set(
                map(bytes.decode, re.findall(rb"<%b (\d{4})>" % marker_type, read_files(tmp_path)))
            ) == set(kept_logs)
        assert {
            game_id: list(dataset.get_game("default", game_id).decisions) for game_id in kept_logs
        } == kept_logs
        assert dataset.count_decisions() == 12 * len(kept_logs)


def test_wal_is_truncated_once_a_blocking_reader_ends(tmp_path):
    path = tmp_path / "kibitz.sqlite"
    with contextlib.closing(Database(path)) as database, contextlib.closing(sqlite3.connect(path)) as reader:
        dataset, truncator = Dataset(database), sqlite_erasure.WalTruncator(database)
        dataset.add_decisions([make_marked_log("g")])
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM decisions").fetchall()
        dataset.delete_game("default", "g")
        truncator.truncate_if_stale()
        assert (tmp_path / "kibitz.sqlite-wal").stat().st_size > 0
        reader.rollback()
        truncator.truncate_if_stale()
        assert b"<log g>" not in read_files(tmp_path)


def test_long_reader_stops_blocking_checkpoints(tmp_path):
    path, statements = tmp_path / "kibitz.sqlite", []
    with contextlib.closing(Database(path)) as database, contextlib.closing(sqlite3.connect(path)) as reader:
        database.migrate()
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM decisions").fetchall()
        with database.begin_write() as connection:
            sa.event.listen(
                connection.engine, "before_cursor_execute", lambda *call: statements.append(call[2])
            )
        for game_id in "abcd":
            Dataset(database).delete_game("default", game_id)
            assert not database.truncate_wal()
        assert statements.count("PRAGMA wal_checkpoint(TRUNCATE)") == 1
        reader.rollback()
        assert database.truncate_wal()


def test_threads_share_one_sqlite_migration(tmp_path, monkeypatch):
    """A second one would wait for SQLite's write lock, which times out during a long VACUUM."""
    upgrade_schema, upgrades, barrier = Database._upgrade_schema, [], threading.Barrier(4)
    monkeypatch.setattr(Database, "_upgrade_schema", lambda self: upgrades.append(upgrade_schema(self)))
    with (
        contextlib.closing(Database(tmp_path / "kibitz.sqlite")) as database,
        ThreadPoolExecutor(4) as executor,
    ):
        list(executor.map(lambda _: (barrier.wait(), database.migrate()), range(4)))
    assert len(upgrades) == 1


def test_migration_removes_what_schema_0004_left_in_free_pages(tmp_path):
    path = tmp_path / "kibitz.sqlite"
    engine = sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = FAST")
        alembic_config = config.Config(attributes={"connection": connection})
        alembic_config.set_main_option("script_location", "kibitz.storage:migrations")
        command.upgrade(alembic_config, "0004")
        rows = [
            ("erased", b"<erased>" * 50_000),
            ("kept", make_doudizhu_event("kept").game.SerializeToString()),
        ]
        connection.exec_driver_sql(
            "INSERT INTO games (tenant, game_id, content) VALUES ('default', ?, ?)", rows
        )
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = FAST")
        connection.exec_driver_sql("UPDATE games SET content = NULL WHERE game_id = 'erased'")
    assert b"<erased>" in read_files(tmp_path)
    with contextlib.closing(Database(path)) as database:
        assert Dataset(database).get_game("default", "kept").record == make_doudizhu_event("kept").game.record
        assert b"<erased>" not in read_files(tmp_path)
        with pytest.raises(NotFoundError, match="it was deleted"):
            Dataset(database).get_game("default", "erased")


def test_logs_in_flight_during_tenant_erasure_are_not_stored(database):
    dataset = Dataset(database)
    dataset.erase_tenant("default")
    later_second = get_time_microseconds() // 10**6 + 1
    dataset.add_decisions(
        [
            make_decision_log_event(),
            make_decision_log_event(tenant="other"),
            make_decision_log_event(second=later_second),
        ]
    )
    dataset.add_games([make_doudizhu_event()])
    assert [log.decided_at.seconds for log in dataset.get_game("default", "g").decisions] == [later_second]
    assert dataset.count_decisions() == 2


def test_logs_that_race_with_deletion_are_not_stored(database):
    dataset = Dataset(database)
    dataset.count_decisions()
    with ThreadPoolExecutor(2) as executor:
        for game_id in map(str, range(15)):
            insertion = executor.submit(
                dataset.add_decisions, [make_decision_log_event(game_id, index) for index in range(50)]
            )
            executor.submit(dataset.delete_game, "default", game_id).result()
            insertion.result()
    assert dataset.count_decisions() == 0


def test_erasure_deletes_dead_letters_and_rejects_late_ones(database):
    dataset, dead_letters = Dataset(database), DeadLetterStore(database)
    letters = [make_letter(tenant, game_id) for tenant in "ab" for game_id in "12"]
    dead_letters.add_letters(letters * 2)
    assert list_letter_values(database) == ["a/1", "a/2", "b/1", "b/2"]
    dataset.delete_game("a", "1")
    dataset.erase_tenant("b")
    assert list_letter_values(database) == ["a/2"]
    dead_letters.add_letters([*letters, make_letter("b", "3", get_time_microseconds())])
    assert list_letter_values(database) == ["a/2", "b/3"]


def test_retention_deletes_old_dead_letters(database):
    old_time = get_time_microseconds() - 5 * MICROSECONDS_PER_DAY
    letters = [
        make_letter("a", "old", old_time),
        make_letter("", "", old_time),
        make_letter("a", "new", get_time_microseconds()),
    ]
    DeadLetterStore(database).add_letters(letters)
    expire_games(database, 1)
    assert list_letter_values(database) == ["a/new"]


def test_dead_letters_stay_when_replay_fails(database):
    dead_letters = DeadLetterStore(database)
    dead_letters.add_letters([make_letter("a", "1")])
    with pytest.raises(ZeroDivisionError):
        dead_letters.drain_letters(lambda _: 1 / 0)
    replayed = []
    assert dead_letters.drain_letters(replayed.extend) == 1
    assert (replayed, dead_letters.count_letters()) == ([make_letter("a", "1")], 0)
