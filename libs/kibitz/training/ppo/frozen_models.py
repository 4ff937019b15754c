"""Models that play or teach in a training run without being trained."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from kibitz.adapters.onnx_runtime import open_model
from kibitz.arrays import EPSILON
from kibitz.models.card_model import CardFamily
from kibitz.models.manifest import ModelFiles
from kibitz.search.evaluator import Evaluator
from kibitz.training.export.onnx_weights import load_weights
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.ragged import log_softmax
from kibitz.training.ppo.runner import NetworkRunner, PolicyPrediction
from kibitz.training.ppo.tensor_game import Positions, TensorGame, get_host_states


class FrozenModel(Protocol):
    """The inference methods of `NetworkRunner`."""

    def evaluate_policy(self, positions: Positions) -> PolicyPrediction: ...

    def estimate_outcomes(self, states: Tensor) -> tuple[Tensor, Tensor]: ...


class HostModel:
    """A `FrozenModel` around any `evaluator`, which runs on the CPU whatever the device of `game`."""

    def __init__(self, game: TensorGame, evaluator: Evaluator) -> None:
        self._game, self._evaluator = game, evaluator

    def evaluate_policy(self, positions: Positions) -> PolicyPrediction:
        views = self._game.game.get_views(get_host_states(positions.states))
        logits = torch.from_numpy(np.log(self._evaluator.score_moves(views).scores + EPSILON))
        return PolicyPrediction(
            log_softmax(logits.to(self._game.device), positions.row_indices, len(views)), None
        )

    def estimate_outcomes(self, states: Tensor) -> tuple[Tensor, Tensor]:
        outcomes = torch.from_numpy(self._evaluator.estimate_outcomes(get_host_states(states)))
        return outcomes.to(self._game.device), self._game.encode_states(states)


def open_frozen_model(game: TensorGame, files: ModelFiles, device: torch.device) -> FrozenModel:
    """Return the main networks of `files` on `device`, or a `HostModel` for a model of another family."""
    architecture = files.manifest.architecture
    if architecture.kind not in CardFamily.kinds:
        return HostModel(game, open_model(game.game, files))
    networks = PolicyValueNetworks(game.game.encoder, architecture)
    load_weights(networks.policy, files.networks["policy"])
    load_weights(networks.value, files.networks["value"])
    return NetworkRunner(game, networks.policy.to(device), networks.value.to(device), device)
