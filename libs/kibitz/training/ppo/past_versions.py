"""Frozen copies of a learner's networks, which play in its population."""

import copy
from typing import Any

import torch

from kibitz.training.base_learner import PastVersion
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.tensor_game import TensorGame


class PastVersions:
    """Holds `count` versions. Version i is copied at the start of the i-th of `count` equal parts of a run.

    Until then, it equals the latest copy.
    """

    def __init__(
        self, game: TensorGame, networks: PolicyValueNetworks, count: int, device: torch.device
    ) -> None:
        self._copies = [copy.deepcopy(networks).to(device) for _ in range(count)]
        self.runners = [NetworkRunner(game, frozen.policy, frozen.value, device) for frozen in self._copies]
        self._decision_counts: list[int] = []  # of the learner, when each version was copied
        self._total_decision_count = 0

    def record_iteration(self, networks: PolicyValueNetworks, progress: float, decision_count: int) -> None:
        """Copy `networks` if a version is due. Call it before they train on `decision_count` decisions."""
        index = int(progress * len(self._copies))
        if index + 1 < len(self._decision_counts):  # the trainer service has begun another cycle
            self._decision_counts.clear()
        if len(self._decision_counts) <= index < len(self._copies):
            for frozen in self._copies[len(self._decision_counts) :]:
                frozen.load_state_dict(networks.state_dict())
            self._decision_counts += [self._total_decision_count] * (index + 1 - len(self._decision_counts))
        self._total_decision_count += decision_count

    def get_trained_versions(self) -> list[PastVersion]:
        """Return the distinct versions that were copied after some training, oldest first."""
        by_count = dict(zip(self._decision_counts, self._copies, strict=False))
        return [PastVersion(networks, count) for count, networks in by_count.items() if count]

    def state_dict(self) -> dict[str, Any]:
        """Return this object's part of a checkpoint. The keys are a stored format."""
        return {
            "weights": [frozen.state_dict() for frozen in self._copies],
            "decision_counts": self._decision_counts,
            "total_decision_count": self._total_decision_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        for frozen, weights in zip(self._copies, state["weights"], strict=False):
            frozen.load_state_dict(weights)
        self._decision_counts = state["decision_counts"][: len(self._copies)]
        self._total_decision_count = state["total_decision_count"]
