"""Compiles the training kernels of the game named on the command line, by running one small cycle."""

import sys
from collections.abc import Collection

import numpy as np
import torch

from kibitz.adapters.onnx_runtime import open_model
from kibitz.games.contract import Game, States
from kibitz.games.registry import GAMES
from kibitz.models.manifest import ModelFiles
from kibitz.records.messages import DEFAULT_TENANT, GameRecord
from kibitz.training.evaluation import arena, players
from kibitz.training.export.onnx_files import export_networks, load_networks
from kibitz.training.registry import get_training
from kibitz.training.trainer_settings import TrainerSettings
from kibitz.v1.dataset_pb2 import StoredGame
from kibitz.wire.dataset import encode_record
from kibitz.wire.events import create_game_event
from kibitz_services.runtime.garbage_collection import relax_garbage_collection
from kibitz_services.trainer.worker import TrainingWorker


class _ExampleSampler:
    """A `GameSampler` that returns copies of the game's example record."""

    def __init__(self, game: Game) -> None:
        self._play_record = game.example_record
        final_state = States(game.parse_record(self._play_record).states[-1:])
        self._is_abandoned = not game.is_terminal(final_state)[0]

    def __call__(self, count: int, rng: np.random.Generator) -> dict[int, StoredGame]:
        return {number: self._create_stored_game(str(number)) for number in range(count)}

    def _create_stored_game(self, game_id: str) -> StoredGame:
        record = GameRecord(game_id, self._play_record, abandoned=self._is_abandoned)
        return create_game_event(DEFAULT_TENANT, encode_record(record)).game

    def find_untrainable_games(self, numbers: Collection[int]) -> set[int]:
        return set()


def warm_up_training(game: Game) -> None:
    """Train for one iteration, export the networks and play a match, as the trainer does."""
    method = get_training(game.name).trainer
    settings = TrainerSettings.model_validate(
        {"game": game.name, "games_per_round": 4, game.name: dict(method.warmup_overrides)}
    )
    files = ModelFiles.read(game)
    torch.set_num_threads(1)
    worker = TrainingWorker(game, _ExampleSampler(game), settings, torch.device("cpu"))
    worker.reset_learner(load_networks(files, game))
    worker.run_iteration(0)
    export_networks(worker.learner.networks, game, files)
    player = players.create_network_player(open_model(game, files))
    create_deal = method.get_deal_factory(worker.learner_settings)
    list(arena.play_match(game, player, player, deal_count=2, seed=0, create_deal=create_deal))


if __name__ == "__main__":
    relax_garbage_collection()
    warm_up_training(GAMES[sys.argv[1]])
