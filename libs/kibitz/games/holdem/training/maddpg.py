"""MADDPG (Lowe et al., 2017) for Hold'em: one actor for all seats, and a critic that sees every hand.

It is off-policy: recorded and self-play hands become transitions in a replay buffer. The critic's target
mixes a bootstrap from the target networks, at the seat's next decision, with the seat's Monte Carlo return.
The actor samples with Gumbel-softmax, so that the critic's gradient reaches it.
"""

import copy
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kibitz.arrays import Ints, compute_row_indices, sample_index_per_row
from kibitz.errors import KibitzError
from kibitz.games.contract import States
from kibitz.games.holdem.game import HOLDEM, REWARD_SCALING_POT_EXPONENT
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.features import MOVE_PRIOR_WEIGHTS
from kibitz.games.holdem.kernels.rules import MAX_LEGAL_MOVES
from kibitz.games.holdem.rewards import (
    NO_SUCCESSOR,
    HandBatch,
    compute_net_chip_rewards,
    compute_shaped_rewards,
)
from kibitz.games.holdem.training.settings import MaddpgSettings
from kibitz.training.base_learner import GameSampler, Metrics
from kibitz.training.ppo.card_learner import CardLearner
from kibitz.training.ppo.minibatches import ValueBatch
from kibitz.training.ppo.networks import PolicyValueNetworks, QNetwork
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.replay_buffer import ReplayBuffer, update_target_network
from kibitz.v1.dataset_pb2 import StoredGame
from kibitz.wire.dataset import decode_record

_ENCODER = HOLDEM.encoder
_SELF_PLAY_GAME_NUMBER = 0
# A transition leads from one of a seat's decisions to its next. Amounts are in big blinds.
_TRANSITION_DTYPE = np.dtype(
    [
        ("view_features", np.uint8, _ENCODER.view_width),
        ("state_features", np.uint8, _ENCODER.state_width),
        ("move_features", np.uint8, (MAX_LEGAL_MOVES, _ENCODER.move_width)),  # padded with zeros
        ("choice_index", np.int64),
        ("next_index", np.int64),  # in the replay buffer, or NO_SUCCESSOR
        ("game_number", np.int64),  # in the dataset
        ("reward", np.float32),
        ("future_return", np.float32),  # the sum of the seat's later rewards
        ("pot", np.float32),
        ("stack", np.float32),
        ("total_stacks", np.float32),
    ]
)


def build_recorded_hands(games: Mapping[int, StoredGame]) -> tuple[HandBatch, Ints] | None:
    """Return the finished hands that reveal every seat's cards and their keys in `games`, or None."""
    replays_by_number = {}
    for number, game in games.items():
        if game.points:
            replay = HOLDEM.parse_record(decode_record(game.record).play)
            if replay.first_training_ply < len(replay.moves):
                replays_by_number[number] = replay
    if not (replays := replays_by_number.values()):
        return None
    hands = HandBatch(
        np.concatenate([replay.states[:-1] for replay in replays]),
        np.concatenate([replay.moves for replay in replays]),
        np.repeat(np.arange(len(replays)), [len(replay.moves) for replay in replays]),
        np.stack([replay.states[-1] for replay in replays]),
    )
    return hands, np.array(list(replays_by_number))


def _masked_log_softmax(logits: Tensor, move_features: Tensor) -> Tensor:
    """Return log probabilities with shape (decisions, MAX_LEGAL_MOVES), excluding the padding moves."""
    return logits.masked_fill(move_features.amax(dim=2) == 0, -1e4).log_softmax(dim=1)


def _compute_log_probabilities(actor: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    move_features = batch["move_features"]
    row_indices = torch.arange(len(move_features), device=move_features.device)
    logits, _ = actor(
        batch["view_features"], move_features.flatten(0, 1), row_indices.repeat_interleave(MAX_LEGAL_MOVES)
    )
    return _masked_log_softmax(logits.view(-1, MAX_LEGAL_MOVES), move_features)


class MaddpgLearner(CardLearner[MaddpgSettings]):
    """The policy network is the actor. Checkpoints omit the replay buffer and the target networks."""

    def __init__(
        self,
        networks: PolicyValueNetworks,
        settings: MaddpgSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        self._critic = QNetwork(_ENCODER, networks.architecture)
        self._target_networks = nn.ModuleList(copy.deepcopy([networks.policy, self._critic])).to(device)
        super().__init__(
            TensorGame(HOLDEM), networks, settings, device, seed, auxiliary_modules=[self._critic]
        )
        self._sampler = sampler
        self._buffer = ReplayBuffer(settings.buffer_size, _TRANSITION_DTYPE)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._update_target_networks(rate=1)

    def drop_untrainable_games(self) -> None:
        if not self._sampler:
            return
        transitions = self._buffer.samples
        game_numbers = np.setdiff1d(transitions["game_number"], [_SELF_PLAY_GAME_NUMBER]).tolist()
        if untrainable_numbers := self._sampler.find_untrainable_games(game_numbers):
            removal_mask = np.isin(transitions["game_number"], list(untrainable_numbers))
            new_indices, next_indices = self._buffer.remove_samples(removal_mask), transitions["next_index"]
            next_indices[:] = np.where(next_indices == NO_SUCCESSOR, NO_SUCCESSOR, new_indices[next_indices])

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        self.drop_untrainable_games()
        self._begin_iteration(progress)
        settings, previous_count = self.settings, self._buffer.added_count
        games = self._sampler(settings.recorded_hand_count, self.rng) if self._sampler else {}
        hand_batches = [build_recorded_hands(games)]
        if hand_count := settings.self_play_hand_count:
            hand_batches.append((self._play_hands(hand_count), np.full(hand_count, _SELF_PLAY_GAME_NUMBER)))
        for hands, game_numbers in filter(None, hand_batches):
            self._store_transitions(hands, game_numbers)
            self._train_value_and_belief_heads(hands)
        if not self._buffer.added_count:
            raise KibitzError("the dataset has too few finished Hold'em hands that reveal every seat's cards")
        entropy_coefficient = self._get_entropy_coefficient(progress)
        step_metrics = [self._train_step(entropy_coefficient) for _ in range(settings.steps_per_iteration)]
        entropy, critic_loss = np.mean(step_metrics, axis=0).tolist()
        decision_count = self._buffer.added_count - previous_count
        return {"decisions": decision_count, "entropy": entropy, "critic_loss": critic_loss}

    def _play_hands(self, count: int) -> HandBatch:
        states = HOLDEM.create_initial_states(count, self.rng)
        final_states, hand_indices, decisions = states.copy(), np.arange(count), []
        while len(hand_indices):
            positions = self._game.encode_positions(torch.from_numpy(states))
            probabilities = self._runner.evaluate_policy(positions).log_probabilities.exp().numpy()
            uniforms = self.rng.random(len(states))
            moves = positions.moves.numpy()[
                sample_index_per_row(positions.offsets.numpy(), probabilities, uniforms)
            ]
            decisions.append((states, moves, hand_indices))
            final_states[hand_indices] = next_states = HOLDEM.apply_moves(states, moves, skip_forced=True)
            is_active = ~HOLDEM.is_terminal(next_states)
            states, hand_indices = States(next_states[is_active]), hand_indices[is_active]
        return HandBatch._make((*map(np.concatenate, zip(*decisions, strict=True)), final_states))

    def _store_transitions(self, hands: HandBatch, game_numbers: Ints) -> None:
        settings, states = self.settings, States(hands.states)
        offsets, moves = HOLDEM.get_legal_moves(states)
        transitions, row_indices = np.zeros(len(states), _TRANSITION_DTYPE), compute_row_indices(offsets)
        view_features, move_features = _ENCODER.encode_views(HOLDEM.get_views(states), offsets, moves)
        transitions["view_features"] = view_features
        transitions["move_features"][row_indices, np.arange(len(moves)) - offsets[row_indices]] = (
            move_features
        )
        transitions["state_features"] = _ENCODER.encode_states(states)
        transitions["game_number"] = game_numbers[hands.hand_indices]
        transitions["choice_index"] = HOLDEM.find_nearest_moves(offsets, moves, hands.moves) - offsets[:-1]
        if settings.reward == "net":
            transitions["reward"] = compute_net_chip_rewards(hands)
        else:
            transitions["reward"] = compute_shaped_rewards(hands, settings.win_weight, settings.bet_weight)

        big_blinds, stacks = (
            states[:, rules.BIG_BLIND],
            states[:, rules.STACK : rules.STACK + rules.MAX_SEATS],
        )
        transitions["pot"] = states[:, rules.POT] / big_blinds
        transitions["total_stacks"] = stacks.sum(axis=1) / big_blinds
        transitions["stack"] = stacks[np.arange(len(states)), HOLDEM.get_current_players(states)] / big_blinds

        successors = hands.find_successors()
        has_successor = successors != NO_SUCCESSOR
        for _ in range(np.bincount(hands.hand_indices).max()):  # each pass propagates one decision further
            returns = transitions["reward"] + transitions["future_return"]
            transitions["future_return"] = returns[successors] * has_successor
        # A successor is added after its predecessor, so the ring buffer never overwrites it first.
        buffer_indices = self._buffer.get_next_indices(len(states))
        transitions["next_index"] = np.where(has_successor, buffer_indices[successors], NO_SUCCESSOR)
        self._buffer.add_samples(transitions)

    def _train_value_and_belief_heads(self, hands: HandBatch) -> None:
        """Train the value network and the hidden-card prediction, which only serving uses to value moves.

        Any search networks are distilled from the main ones on the same states.
        """
        to_device, policy = self._runner.to_device, self.networks.policy
        indices = self.rng.integers(len(hands.states), size=self.settings.batch_size // 2)
        states = States(hands.states[indices])
        outcomes = HOLDEM.get_outcomes(States(hands.final_states))[hands.hand_indices[indices]]
        targets, weights = _ENCODER.compute_value_targets(states, outcomes)
        state_features, sample_weights = (
            to_device(_ENCODER.encode_states(states)),
            to_device(weights / weights.sum()),
        )
        self._fit_value(self._runner, ValueBatch(state_features, to_device(targets), sample_weights))

        positions = self._game.encode_positions(torch.from_numpy(states))
        belief_logits = policy.belief(policy.embed_views(to_device(positions.view_features)).detach())
        _, gradient = self._runner.compute_belief_loss(positions.states, belief_logits)
        # This gradient accumulates until the actor's next optimizer step.
        torch.autograd.backward((belief_logits * gradient).sum() / len(indices))

        if self._search_runner:
            _, policy_targets, value_batch = self._build_distillation_targets(self._runner, positions)
            self._distill_policy(self._search_runner, policy_targets)
            self._fit_value(self._search_runner, value_batch)

    def _to_tensors(self, transitions: np.ndarray) -> dict[str, Tensor]:
        field_names = _TRANSITION_DTYPE.names or ()
        return {name: self._runner.to_device(transitions[name].copy()) for name in field_names}

    @torch.no_grad()
    def _compute_critic_targets(self, batch: dict[str, Tensor], next_indices: Ints) -> Tensor:
        """Return the targets in big blinds. A bootstrap is clamped to what the seat can still win or lose."""
        target_actor, target_critic = self._target_networks
        next_batch = self._to_tensors(self._buffer.samples[next_indices[next_indices != NO_SUCCESSOR]])
        probabilities = _compute_log_probabilities(target_actor, next_batch).exp()
        q_values = target_critic(next_batch["state_features"], next_batch["move_features"])
        next_values = (probabilities * q_values).sum(dim=1) * next_batch["pot"]
        bootstraps = torch.zeros_like(batch["reward"])
        bootstraps[batch["next_index"] != NO_SUCCESSOR] = next_values.clamp(
            -next_batch["stack"], next_batch["total_stacks"] + next_batch["pot"]
        )
        return batch["reward"] + bootstraps.lerp(batch["future_return"], self.settings.monte_carlo_weight)

    def _train_step(self, entropy_coefficient: float) -> tuple[float, float]:
        """Update the critic, the actor and the target networks. Returns the entropy and the critic's loss."""
        settings, actor = self.settings, self.networks.policy
        transitions = self._buffer.sample_batch(settings.batch_size, self.rng)
        # A recorded fold where a check was free is not among the legal moves.
        transitions = transitions[transitions["choice_index"] >= 0]
        batch = self._to_tensors(transitions)
        move_features, pots = batch["move_features"], batch["pot"]
        q_values = self._critic(batch["state_features"], move_features)  # in pots
        sample_weights = pots**REWARD_SCALING_POT_EXPONENT
        targets = self._compute_critic_targets(batch, transitions["next_index"]) / pots
        errors = q_values.gather(1, batch["choice_index"][:, None])[:, 0] - targets
        critic_loss = errors.square() @ sample_weights / sample_weights.sum()
        self._step_optimizers(critic_loss, self._critic)

        log_probabilities = _compute_log_probabilities(actor, batch)
        one_hot_moves = nn.functional.gumbel_softmax(
            log_probabilities, settings.gumbel_temperature, hard=True
        )
        objective = (one_hot_moves * q_values.detach()).sum(dim=1) * pots / sample_weights
        prior_logits = (
            move_features.float() @ self._runner.to_device(MOVE_PRIOR_WEIGHTS) / _ENCODER.feature_scale
        )
        log_prior = _masked_log_softmax(prior_logits, move_features)
        negative_kl = log_probabilities.exp() * (log_prior - log_probabilities)
        regularizer = negative_kl + settings.log_barrier_weight * log_prior.exp() * log_probabilities
        self._step_optimizers(-(objective + entropy_coefficient * regularizer.sum(dim=1)).mean(), actor)

        self._update_target_networks(settings.target_update_rate)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()
        return entropy.item(), critic_loss.item()

    def _update_target_networks(self, rate: float) -> None:
        online_parameters = [*self.networks.policy.parameters(), *self._critic.parameters()]
        update_target_network(self._target_networks.parameters(), online_parameters, rate)
