"""Trains the gate network by maximum likelihood on held-out games.

The gate outputs the mixture weights of two frozen experts: the imitation network and the search.
"""

import math
from collections import defaultdict
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch

from kibitz.errors import UnavailableError
from kibitz.games.go.training import self_play
from kibitz.games.go.training.batches import Example, build_batch
from kibitz.games.go.training.networks import GoNetworks
from kibitz.games.go.training.settings import GatingNetworkSettings
from kibitz.games.go.training.trajectories import Trajectory, TrajectoryBuffer, build_recorded_trajectory
from kibitz.training.base_learner import BaseLearner, GameSampler, Metrics
from kibitz.training.folds import FOLD_COUNT, GATE_FOLD, get_fold

MIN_PROBABILITY = 1e-6


class _GateSample(NamedTuple):
    example: Example
    """Its policy is that of the imitation expert, which is an input of the gate."""
    likelihoods: tuple[float, float]
    """The probability of the recorded move under the imitation expert, and under the search."""


def _sample_gate_fold(
    sampler: GameSampler, game_count: int, rng: np.random.Generator
) -> dict[int, Trajectory]:
    """Return about `game_count` games of GATE_FOLD, by number. Search needs a komi, so each has one."""
    return {
        game_number: build_recorded_trajectory(game)
        for game_number, game in sampler(FOLD_COUNT * game_count, rng).items()
        if get_fold(game) == GATE_FOLD and game.record.go.HasField("komi")
    }


class GateLearner(BaseLearner[GoNetworks, GatingNetworkSettings]):
    """Each iteration searches more held-out positions, and trains on all that have been searched so far."""

    def __init__(
        self,
        networks: GoNetworks,
        settings: GatingNetworkSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        assert sampler is not None
        super().__init__(networks, settings, device, seed, trainable_modules=[networks.gate])
        self._sampler, self._buffer = sampler, TrajectoryBuffer[int](settings.held_out_game_count)
        self._buffer.add_trajectories(
            _sample_gate_fold(sampler, settings.held_out_game_count, self.rng).items()
        )
        self._require_games()
        self._samples_by_size = defaultdict[int, list[_GateSample]](list)

    def _require_games(self) -> None:
        if not self._buffer:
            raise UnavailableError("the dataset has too few Go games to hold any out for the gate")

    def drop_untrainable_games(self) -> None:
        if not (game_numbers := self._sampler.find_untrainable_games(self._buffer)):
            return
        untrainable_ids = {id(self._buffer[game_number]) for game_number in game_numbers}
        for size, samples in list(self._samples_by_size.items()):
            samples[:] = [
                sample for sample in samples if id(sample.example.trajectory) not in untrainable_ids
            ]
            if not samples:
                del self._samples_by_size[size]
        self._buffer.remove_trajectories(game_numbers)

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        self.drop_untrainable_games()
        self._require_games()
        settings, model = self.settings, self_play.create_torch_model(self.networks)
        positions = self._buffer.sample_positions(settings.positions_per_iteration, self.rng)
        expert_policies = self_play.compute_expert_policies(model, positions, settings.simulations)
        for (trajectory, ply), policies in zip(positions, expert_policies, strict=True):
            if trajectory.imitation_mask[ply]:
                move, example = trajectory.moves[ply], Example(trajectory, ply, policies.imitation_policy)
                likelihoods = policies.imitation_policy[move], policies.search_policy[move]
                self._samples_by_size[trajectory.setup.size].append(_GateSample(example, likelihoods))
        self._begin_iteration(progress)
        losses = [
            self._update_gate() for _ in range(settings.steps_per_iteration if self._samples_by_size else 0)
        ]
        return {"decisions": len(positions), "gate_loss": float(np.mean(losses or 0))}

    def _update_gate(self) -> float:
        """Take one step on a batch that is stratified by board size, and return its loss."""
        total_count, loss = sum(map(len, self._samples_by_size.values())), torch.zeros((), device=self.device)
        for samples in self._samples_by_size.values():
            stratum_size = math.ceil(self.settings.batch_size * len(samples) / total_count)
            indices = self.rng.integers(len(samples), size=stratum_size)
            examples, likelihoods = zip(*(samples[index] for index in indices), strict=True)
            batch = build_batch(examples, self.rng, self.device)
            expert_weights = self.networks.gate(batch.planes, (batch.policy + 1e-30).log())
            mixture_likelihoods = (expert_weights * expert_weights.new_tensor(likelihoods)).sum(dim=1)
            loss = loss - (mixture_likelihoods + MIN_PROBABILITY).log().mean() * len(samples) / total_count
        self._step_optimizers(loss, self.networks.gate)
        return loss.item()
