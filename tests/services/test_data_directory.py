"""Erasure on a running server, as seen in the files of its data directory."""

import contextlib
from dataclasses import replace

import pytest

from kibitz import Client, Level
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from tests.support.doudizhu_positions import make_example_view
from tests.support.holdem_positions import play_random_hand
from tests.support.inference import make_deterministic_request
from tests.support.processes import KIBITZ_EXECUTABLE, Server, run_kibitz
from tests.support.waiting import wait_until


@pytest.mark.parametrize("worker_count", [1, 2])
def test_erased_players_and_logs_leave_data_directory(advisor, tmp_path, worker_count):
    def read_files():
        return b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    def record_hand(game_id):
        """Return the bytes of a player id and of a log, once both are in a file."""
        hand = play_random_hand(1, game_id)
        players = [f"{game_id}-player-{seat}" for seat in range(len(hand.play.players))]
        client.decide(make_deterministic_request(make_example_view(), game_id=game_id, level=Level.STRONG))
        client.record_game(replace(hand, play=replace(hand.play, players=players)))
        wait_until(lambda: client.get_game(game_id).decisions)
        with contextlib.closing(Database(tmp_path / "kibitz.sqlite")) as database:
            log = Dataset(database).get_game("default", game_id).decisions[0]
        markers = players[0].encode(), log.SerializeToString()
        assert all(marker in read_files() for marker in markers)
        return markers

    with (
        Server("--data-dir", tmp_path, "--workers", worker_count, program=KIBITZ_EXECUTABLE) as server,
        Client(server.wait_until_ready().grpc_target) as client,
    ):
        first_markers, second_markers = record_hand("first"), record_hand("second")
        client.delete_game("first")
        wait_until(lambda: not any(map(read_files().__contains__, first_markers)), 0.2)
        assert all(map(read_files().__contains__, second_markers))
        assert run_kibitz("tenants", "erase", "default", "--yes", "--data-dir", tmp_path).returncode == 0
        assert not any(map(read_files().__contains__, second_markers))
        server.process.terminate()
        assert server.wait_for_exit() == 0
