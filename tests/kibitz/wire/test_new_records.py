"""A submitted record is validated as a view is; a stored or exported one is not."""

from functools import partial

import pytest

from kibitz import GameRecord, GoRecord, InvalidRequestError
from kibitz.games.go.formats.registry import FORMATS
from kibitz.storage import exports
from kibitz.storage.imports import read_games
from kibitz.wire.dataset import encode_record
from kibitz.wire.events import create_game_event, revalidate_game_event
from kibitz.wire.new_records import create_submitted_game_event
from kibitz.wire.proto_json import to_json


def make_go_record(komi):
    return encode_record(GameRecord("game", GoRecord(komi=komi, moves=["Q16"], result="W+R")))


@pytest.mark.parametrize("komi", [225, 275, 325, 350, -325])
def test_create_new_game_event_rejects_komi_in_hundredths(komi):
    with pytest.raises(InvalidRequestError, match=r"go\.komi: must be in points"):
        create_submitted_game_event("default", make_go_record(komi))


@pytest.mark.parametrize("komi", [None, 7.5, 120])
def test_create_new_game_event_accepts_komi_in_points(komi):
    record = make_go_record(komi)
    assert (
        create_submitted_game_event("default", record).game.record
        == create_game_event("default", record).game.record
    )


@pytest.mark.parametrize("name", ["game.json", "games.jsonl"])
def test_json_import_rejects_komi_in_hundredths(tmp_path, name):
    (tmp_path / name).write_text(to_json(make_go_record(325)))
    ((_, error),) = read_games(tmp_path / name)
    assert error.field == "go.komi"


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("games.parquet", exports.export_parquet),
        ("games.sgf", partial(exports.export_records, record_format=FORMATS[".sgf"])),
    ],
)
def test_import_keeps_komi_of_exported_game(tmp_path, name, export):
    event = revalidate_game_event(create_game_event("default", make_go_record(325)))
    export([[event]], tmp_path / name)
    ((_, imported),) = read_games(tmp_path / name)
    assert imported.game.record == event.game.record
