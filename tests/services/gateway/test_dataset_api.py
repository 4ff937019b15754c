import contextlib
import json
from urllib.parse import quote

import pytest

from kibitz import (
    Actor,
    Client,
    DoudizhuTable,
    GameRecord,
    GoRecord,
    InvalidRequestError,
    Level,
    RemoteError,
    Source,
)
from kibitz.games.doudizhu.search import BID_DEALS_PER_EFFORT
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.wire.dataset import decode_stored_game, encode_record
from kibitz.wire.proto_json import to_json
from tests.support.factories import make_doudizhu_record, play_random_doudizhu_game, replace_play_fields
from tests.support.inference import make_deterministic_request
from tests.support.processes import Server
from tests.support.waiting import wait_until


@pytest.fixture
def client(server):
    with Client(server.grpc_target) as client:
        yield client


def test_acknowledged_game_survives_sigkill(tmp_path, advisor):
    with Server("--data-dir", tmp_path) as server, Client(server.wait_until_ready().grpc_target) as client:
        assert client.record_game(make_doudizhu_record()) == play_random_doudizhu_game(0).points()
    with contextlib.closing(Database(tmp_path / "kibitz.sqlite")) as database:
        stored_game = decode_stored_game(Dataset(database).get_game("default", "g"))
    assert stored_game.record == make_doudizhu_record()


def test_record_game_rejects_komi_in_hundredths(client):
    with pytest.raises(InvalidRequestError, match=r"go\.komi"):
        client.record_game(GameRecord("komi", GoRecord(komi=325, result="W+R")))


def test_record_game_accepts_duplicate_but_rejects_conflict(client):
    assert client.record_game(make_doudizhu_record("duplicate", 1)) == client.record_game(
        make_doudizhu_record("duplicate", 1)
    )
    with pytest.raises(RemoteError, match="ALREADY_EXISTS"):
        client.record_game(make_doudizhu_record("duplicate", 2))
    assert client.get_game("duplicate").record == make_doudizhu_record("duplicate", 1)


def test_record_game_rejects_illegal_game(client):
    with pytest.raises(InvalidRequestError, match=r"doudizhu.plays\[0\]"):
        client.record_game(replace_play_fields(make_doudizhu_record("illegal"), plays=["pass"]))
    with pytest.raises(RemoteError, match="NOT_FOUND"):
        client.get_game("illegal")


def test_get_game_includes_decision_logs(client, model):
    table, answers = DoudizhuTable(3), []
    while not table.finished:
        level = Level.EXPERT if table.turn else Level.NOVICE
        answers.append(
            client.decide(make_deterministic_request(table.view(), game_id="logged", level=level, effort=2))
        )
        table.play(answers[-1].move)
    client.record_game(GameRecord("logged", table.record(), actors=[Actor.STAND_IN] * table.move_count))
    wait_until(lambda: len(client.get_game("logged").decisions) == len(answers))
    logs = client.get_game("logged").decisions
    assert [(log.move, log.source, log.model_version) for log in logs] == [
        (answer.move, answer.source, answer.model_version) for answer in answers
    ]
    assert {log.visits[0] for log in logs if log.source == Source.SEARCH} == {2, 2 * BID_DEALS_PER_EFFORT}
    assert all(log.move in log.moves and len(log.probabilities) == len(log.moves) for log in logs)
    assert any(log.chance < 1 for log in logs if log.level == Level.NOVICE)


def test_http_api_records_lists_and_deletes_game(server):
    game_id = "room 7/桌?#%2F<b>"
    body, path = to_json(encode_record(make_doudizhu_record(game_id))), f"/v1/games/{quote(game_id, safe='')}"
    assert server.http.post("/v1/games", content=body).json() == {
        "points": play_random_doudizhu_game(0).points()
    }
    assert server.http.get(path).json()["game"]["record"] == json.loads(body)
    page = server.http.get("/v1/games", params={"pageSize": 1, "game": "doudizhu"}).json()
    assert [game["record"]["gameId"] for game in page["games"]] == [game_id]
    assert [server.http.delete(path).status_code for _ in range(2)] == [200, 200]
    assert server.http.get(path).status_code == 404
    assert server.http.post("/v1/games", content=body).status_code == 409


@pytest.mark.parametrize("query", ["pageSize=1001", "pageSize=x", "game=chess", "pageToken=x", "page=2"])
def test_list_games_rejects_invalid_query(server, query):
    assert server.http.get(f"/v1/games?{query}").status_code == 400


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Host": "localhost:1"}, 200),
    ],
)
def test_http_api_rejects_cross_site_requests(server, headers, status):
    assert server.http.get("/v1/games", headers=headers).status_code == status


def test_dataset_commands_import_export_and_count_games(tmp_path, monkeypatch, invoke_cli):
    monkeypatch.chdir(tmp_path)
    lines = [
        to_json(encode_record(make_doudizhu_record(game_id, seed))) for seed, game_id in enumerate("abca")
    ]
    (tmp_path / "games.jsonl").write_text("\n".join(lines))
    result = invoke_cli("dataset", "import", "games.jsonl", "--data-dir", "first")
    assert (result.exit_code, result.stdout) == (1, "3 games are stored, and 1 were refused.\n")
    assert "games.jsonl, line 4: another game" in result.stderr
    export_arguments = ["dataset", "export", "games.parquet", "--data-dir", "first"]
    assert [invoke_cli(*export_arguments).exit_code for _ in range(2)] == [0, 2]  # it never overwrites a file
    assert invoke_cli("dataset", "import", "games.parquet", "--data-dir", "second").exit_code == 0
    counts = json.loads(invoke_cli("dataset", "stats", "--json", "--data-dir", "second").stdout)
    assert [(row["game"], row["games"]) for row in counts["games"]] == [("doudizhu", 3)]
