"""Importing and exporting games: Parquet, JSON, archives and the limits on untrusted files."""

import io
import json
import tarfile
import tracemalloc
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kibitz.errors import KibitzError
from kibitz.storage import exports, imports, json_scanner
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.wire.proto_json import to_json
from tests.support.factories import make_decision_log_event, make_doudizhu_event

JSON_LINES = [to_json(make_doudizhu_event(f"桌 {seed}", seed).game.record) for seed in range(3)]


def read_game_ids_or_error_fields(path):
    return [
        (location, entry.game.record.game_id if hasattr(entry, "game") else entry.field)
        for location, entry in imports.read_games(path)
    ]


def test_parquet_export_round_trips_through_import(database, tmp_path, monkeypatch):
    monkeypatch.setattr("kibitz.storage.dataset.GAME_BATCH_SIZE", 4)
    source, target = Dataset(database), Dataset(Database(tmp_path / "other.sqlite"))
    source.add_games([make_doudizhu_event(f"g{seed}", seed, tenant="ab"[seed % 2]) for seed in range(10)])
    source.add_decisions(
        [make_decision_log_event("g2", number, "a", second=1 + number) for number in range(3)]
    )
    exports.export_parquet(source.iterate_game_batches("doudizhu"), tmp_path / "games.parquet")
    assert pq.ParquetFile(tmp_path / "games.parquet").num_row_groups == 3
    for _ in range(2):
        assert not any(
            target.add_games([entry for _, entry in imports.read_games(tmp_path / "games.parquet")])
        )
    assert list(target.iterate_game_batches("doudizhu")) == list(source.iterate_game_batches("doudizhu"))


def test_sample_export_has_one_row_per_move_with_its_log(tmp_path):
    game = make_doudizhu_event()
    game.game.decisions.append(make_decision_log_event(move_number=1).decision)
    exports.export_parquet([[game]], tmp_path / "samples.parquet", as_samples=True)
    rows, play = pq.read_table(tmp_path / "samples.parquet").to_pylist(), game.game.record.doudizhu
    assert [row["move"] for row in rows] == [*play.bids, *play.plays]
    assert [row["ply"] for row in rows if row["decision"]] == [len(play.bids) + 1]
    assert (rows[-4]["next_view"], rows[-1]["next_view"]) == (rows[-1]["view"], None)
    assert json.loads(rows[-1]["view"])["hand"] == rows[-1]["move"]
    with pytest.raises(KibitzError, match="not an export of games"):
        read_game_ids_or_error_fields(tmp_path / "samples.parquet")


def test_failed_export_leaves_no_file(tmp_path):
    def generate_batches():
        yield [make_doudizhu_event()]
        raise KibitzError("injected")

    with pytest.raises(KibitzError, match="injected"):
        exports.export_parquet(generate_batches(), tmp_path / "games.parquet")
    assert not list(tmp_path.iterdir())


def test_json_lines_reader_continues_after_invalid_line(tmp_path):
    lines = [JSON_LINES[0], "{", "", JSON_LINES[1].replace('"bottom": "', '"bottom": "3'), JSON_LINES[2]]
    (tmp_path / "games.JSONL").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert read_game_ids_or_error_fields(tmp_path / "games.JSONL") == [
        ("line 1", "桌 0"),
        ("line 2", "request"),
        ("line 4", "doudizhu.bottom"),
        ("line 5", "桌 2"),
    ]


def test_json_lines_reader_rejects_only_non_utf8_line(tmp_path):
    (tmp_path / "games.jsonl").write_bytes(b'{"gameId": "caf\xe9"}\n' + JSON_LINES[1].encode())
    assert read_game_ids_or_error_fields(tmp_path / "games.jsonl") == [("line 1", "text"), ("line 2", "桌 1")]


@pytest.mark.parametrize(("text", "count"), [(JSON_LINES[0], 1), (f"[{','.join(JSON_LINES)}]", 3)])
def test_json_reader_accepts_one_game_or_list(tmp_path, text, count):
    (tmp_path / "games.json").write_text(text)
    assert read_game_ids_or_error_fields(tmp_path / "games.json") == [
        (f"game {index + 1}", f"桌 {index}") for index in range(count)
    ]


def test_parquet_reader_rejects_only_rows_with_nulls(tmp_path):
    exports.export_parquet([[make_doudizhu_event("a"), make_doudizhu_event("b")]], tmp_path / "games.parquet")
    rows = pq.read_table(tmp_path / "games.parquet").to_pylist()
    rows_with_nulls = [rows[0] | {column: None} for column in ("tenant", "record")]
    pq.write_table(
        pa.Table.from_pylist([*rows_with_nulls, rows[1]], exports.GAME_SCHEMA), tmp_path / "edited.parquet"
    )
    assert read_game_ids_or_error_fields(tmp_path / "edited.parquet") == [
        ("row 1", "tenant"),
        ("row 2", "request"),
        ("row 3", "b"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("games.csv", b"", "must end in"),
        ("games.parquet", b"PAR1 truncated", "cannot read"),
        ("games.json", "\n".join(JSON_LINES).encode(), ".jsonl"),
        ("absent.jsonl", None, "No such file"),
    ],
)
def test_unreadable_file_error_names_file(tmp_path, name, content, expected_message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(KibitzError, match=expected_message) as error:
        read_game_ids_or_error_fields(tmp_path / name)
    assert name in str(error.value)


@pytest.mark.parametrize("charset", ["utf-8-sig", "utf-16"])
def test_json_reader_decodes_list_across_windows(tmp_path, monkeypatch, charset):
    text = json.dumps([json.loads(line) for line in JSON_LINES * 7], indent=2, ensure_ascii=False)
    monkeypatch.setattr(json_scanner, "MAX_MESSAGE_BYTES", len(text) // 7)
    (tmp_path / "games.json").write_text(text, charset)
    assert read_game_ids_or_error_fields(tmp_path / "games.json") == [
        (f"game {index + 1}", f"桌 {index % 3}") for index in range(21)
    ]


@pytest.mark.parametrize("text", ["[", "[{},]", "[{} {}]", "[{}] x", '{"a": 1, "a": 2}', ""])
def test_json_reader_rejects_invalid_syntax(tmp_path, text):
    (tmp_path / "games.json").write_text(text)
    with pytest.raises(KibitzError, match="is not valid JSON"):
        read_game_ids_or_error_fields(tmp_path / "games.json")


def test_line_over_limit_is_rejected_without_losing_next_line(tmp_path):
    (tmp_path / "games.jsonl").write_text(f"{' ' * (3 << 20)}{JSON_LINES[0]}\n{JSON_LINES[1]}")
    assert read_game_ids_or_error_fields(tmp_path / "games.jsonl") == [
        ("line 1", "request"),
        ("line 2", "桌 1"),
    ]


@pytest.mark.parametrize(
    ("name", "prefix", "unit", "repeat_count", "message"),
    [
        ("a.sgf", b"(;C[", b"] a", 300_000, "malformed"),
        ("a.sgf", b"(", b";", 9_000_000, "limit of 8 MiB"),
        ("a.gib", b"", b"\\[A=", 3_000_000, "limit of 8 MiB"),
        ("a.ngf", b"", b"\n", 1_000_000, "board size"),
        ("a.json", b"[[", b'"a very long list of short strings",', 200_000, "limit of 1048576 bytes"),
        ("a.jsonl", b"", b"[],", 3_000_000, "limit of 1048576 bytes"),
        ("a.phh", b"", b"a", 9_000_000, "limit of 65536 bytes"),
    ],
)
def test_hostile_archive_member_is_rejected_in_bounded_memory(
    tmp_path, name, prefix, unit, repeat_count, message
):
    content = prefix + unit * repeat_count
    with zipfile.ZipFile(tmp_path / "games.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    tracemalloc.start()
    try:
        ((_, error),) = imports.read_games(tmp_path / "games.zip")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert message in str(error)
    assert peak_bytes < 4 * len(content) + 20_000_000


def test_tar_header_over_limit_is_rejected(tmp_path):
    with tarfile.open(tmp_path / "games.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a" * (2 << 20)), io.BytesIO())
    with pytest.raises(KibitzError, match="header over the limit of 1 MiB"):
        read_game_ids_or_error_fields(tmp_path / "games.tar.gz")


def test_unrelated_text_file_is_an_error_only_when_named(tmp_path):
    path, skipped_paths = tmp_path / "README.txt", []
    path.write_text("No hands.")
    assert list(imports.read_games(path, on_skip=skipped_paths.append, skip_unrelated=True)) == []
    assert skipped_paths == [path]
    with pytest.raises(KibitzError, match="holds no PokerStars or GGPoker hand history"):
        read_game_ids_or_error_fields(path)
