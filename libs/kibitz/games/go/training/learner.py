"""Trains Go's board network on recorded games and on self-play with search.

The loss is AlphaGo Zero's: the policy's cross-entropy plus the value's squared error, with weight decay.
Auxiliary losses for ownership, the score and two future moves give a much denser signal for each position.
"""

from collections import defaultdict
from concurrent.futures import Executor

import torch

from kibitz.errors import UnavailableError
from kibitz.games.go.agent import mix_policies
from kibitz.games.go.training import self_play
from kibitz.games.go.training.batches import Example, build_batch, combine_losses, compute_losses
from kibitz.games.go.training.networks import GoNetworks
from kibitz.games.go.training.settings import GoSettings
from kibitz.games.go.training.trajectories import Trajectory, TrajectoryBuffer, build_recorded_trajectory
from kibitz.training import distributed
from kibitz.training.base_learner import BaseLearner, GameSampler, Metrics
from kibitz.training.devices import autocast_bfloat16
from kibitz.training.folds import GATE_FOLD, TEST_FOLD, get_fold

# The first iteration samples this many times more games, so that it does not overfit.
FIRST_ITERATION_GAME_MULTIPLIER = 8


def _build_examples(positions: list[tuple[Trajectory, int]]) -> list[Example]:
    return [Example(trajectory, ply, trajectory.get_policy_target(ply)) for trajectory, ply in positions]


class GoLearner(BaseLearner[GoNetworks, GoSettings]):
    """Keeps one buffer of recorded games and one of self-play games. Checkpoints omit both."""

    def __init__(
        self,
        networks: GoNetworks,
        settings: GoSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        super().__init__(networks, settings, device, seed, trainable_modules=[networks.board])
        self._sampler = sampler
        self._recorded_buffer = TrajectoryBuffer[int](settings.recorded_buffer_size)
        self._self_play_buffer = TrajectoryBuffer[object](settings.self_play_buffer_size)

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        with distributed.synchronize_errors():
            self.collect_games()
        self._begin_iteration(progress)
        loss_sums, example_count = defaultdict[str, float](float), 0
        for _ in range(self.settings.steps_per_iteration):
            examples = self._sample_examples()
            self._update_board_network(examples, loss_sums)
            example_count += len(examples)
        mean_losses = {f"{name}_loss": loss_sum / example_count for name, loss_sum in loss_sums.items()}
        return {"decisions": example_count} | mean_losses

    def drop_untrainable_games(self) -> None:
        if self._sampler and self._recorded_buffer:
            self._recorded_buffer.remove_trajectories(
                self._sampler.find_untrainable_games(self._recorded_buffer)
            )

    def finalize_weights(self) -> bool:
        """With `updates_expert`, also copy the board network to the imitation expert."""
        has_changed = super().finalize_weights()
        if self.settings.updates_expert:
            self.networks.expert.load_state_dict(self.networks.board.state_dict())
        return has_changed or self.settings.updates_expert

    def collect_games(self) -> None:
        """Add one iteration's games to the buffers. Raises UnavailableError if both remain empty."""
        settings = self.settings
        if self._sampler and settings.recorded_game_count:
            game_count = settings.recorded_game_count * (
                1 if self._recorded_buffer else FIRST_ITERATION_GAME_MULTIPLIER
            )
            self._recorded_buffer.add_trajectories(
                (game_number, build_recorded_trajectory(game))
                for game_number, game in self._sampler(game_count, self.rng).items()
                if get_fold(game) not in (TEST_FOLD, GATE_FOLD) and game_number not in self._recorded_buffer
            )
        if settings.self_play_games_by_size:
            trajectories = self_play.play_games(
                self_play.create_torch_model(self.networks), settings, self.rng
            )
            self._self_play_buffer.add_trajectories((object(), trajectory) for trajectory in trajectories)
        self.drop_untrainable_games()
        if not self._recorded_buffer and not self._self_play_buffer:
            raise UnavailableError(
                "the dataset has no Go games to train on; add some with `kibitz dataset import`"
            )

    def _sample_examples(self) -> list[Example]:
        settings, recorded_buffer, self_play_buffer = (
            self.settings,
            self._recorded_buffer,
            self._self_play_buffer,
        )
        has_both = recorded_buffer and self_play_buffer
        self_play_fraction = settings.self_play_fraction if has_both else bool(self_play_buffer)
        self_play_count = round(self_play_fraction * settings.batch_size)
        examples = _build_examples(
            recorded_buffer.sample_positions(settings.batch_size - self_play_count, self.rng)
        )
        if settings.mixture_target:
            examples = self._apply_mixture_targets(examples)
        return examples + _build_examples(self_play_buffer.sample_positions(self_play_count, self.rng))

    def _apply_mixture_targets(self, examples: list[Example]) -> list[Example]:
        """Mix each recorded move with a search's visit distribution, by the frozen gate's weight.

        Examples without a komi or a policy target are dropped, unless that would leave none.
        """
        searchable_examples = [
            example
            for example in examples
            if example.trajectory.setup.komi is not None and example.policy.any()
        ]
        expert_policies = self_play.compute_expert_policies(
            self_play.create_torch_model(self.networks),
            [(example.trajectory, example.ply) for example in searchable_examples],
            self.settings.simulations,
        )
        return [
            example._replace(
                policy=mix_policies(policies.imitation_weight, example.policy, policies.search_policy)
            )
            for example, policies in zip(searchable_examples, expert_policies, strict=True)
        ] or examples

    def _update_board_network(self, examples: list[Example], loss_sums: defaultdict[str, float]) -> None:
        """Take one step on `examples`, and add their losses to `loss_sums`."""
        examples_by_size = defaultdict(list)
        for example in examples:
            examples_by_size[example.trajectory.setup.size].append(example)
        total_loss = torch.zeros((), device=self.device)
        for same_size_examples in examples_by_size.values():
            batch = build_batch(same_size_examples, self.rng, self.device)
            with autocast_bfloat16(self.device):
                outputs = self.networks.board(batch.planes)
            losses = compute_losses(outputs, batch)
            total_loss = total_loss + combine_losses(losses, self.settings)
            for name, loss in losses.items():
                loss_sums[name] += loss.item()
        self._step_optimizers(total_loss / len(examples), self.networks.board)
