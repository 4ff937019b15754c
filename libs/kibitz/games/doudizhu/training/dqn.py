"""The split DQN and the single DQN. Each role trains independently, against two random players.

A transition leads from one of the role's decisions to its next. Both replay buffers get the terminal reward
besides the shaped one, as the shaped rewards alone would favor longer games.
"""

import copy
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kibitz.arrays import Floats, Ints, select_top_k, softmax
from kibitz.games.contract import States
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.baseline_actions import split_mains_and_kickers
from kibitz.games.doudizhu.kernels.kicker_rewards import compute_kicker_rewards
from kibitz.games.doudizhu.kernels.layout import ROW_WIDTH, SEAT_COUNT
from kibitz.games.doudizhu.training.baseline_networks import BaselineNetworks
from kibitz.games.doudizhu.training.dqn_networks import (
    DqnNetwork,
    MainActionNetwork,
    RoleNetwork,
    create_main_action_classifier,
)
from kibitz.games.doudizhu.training.examples import build_policy_tensors, sample_examples
from kibitz.games.doudizhu.training.random_environment import (
    advance_to_role,
    compute_terminal_rewards,
    sample_move_indices,
)
from kibitz.games.doudizhu.training.settings import DqnSettings
from kibitz.training.base_learner import BaseLearner, GameSampler, Metrics, interpolate
from kibitz.training.devices import autocast_bfloat16
from kibitz.training.ppo.ragged import log_softmax
from kibitz.training.replay_buffer import ReplayBuffer, update_target_network

_CLASSIFIER_KIND = "split-dqn"  # the classifier takes this kind's inputs, even when a single DQN is trained
_TRANSITION_DTYPE = np.dtype(
    [
        ("state", np.int64, ROW_WIDTH),
        ("move", np.int64),
        ("reward", np.float32),
        ("next_state", np.int64, ROW_WIDTH),
    ]
)


class _RoleState(NamedTuple):
    """The training state of one role."""

    role: int
    """The seat's offset from the landlord."""
    network: RoleNetwork
    target_network: MainActionNetwork
    states: States
    main_buffer: ReplayBuffer
    kicker_buffer: ReplayBuffer


def _argmax_rows(offsets: Ints, values: Tensor) -> Ints:
    return select_top_k(offsets, values.cpu().numpy(), np.ones(len(offsets) - 1, np.int64), 0.0)[1]


class DqnLearner(BaseLearner[BaselineNetworks, DqnSettings]):
    """With a `sampler`, main actions get a shaped reward. Checkpoints omit the replay buffers."""

    def __init__(
        self,
        networks: BaselineNetworks,
        settings: DqnSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        assert isinstance(networks.policy, DqnNetwork)
        self._sampler, self._kind = sampler, networks.architecture.kind
        self._classifier = create_main_action_classifier(networks.architecture)
        self._role_networks = [module for module in networks.policy.seats if isinstance(module, RoleNetwork)]
        trainable_modules = [
            module for network in self._role_networks for module in (network.main, network.kicker) if module
        ]
        super().__init__(
            networks,
            settings,
            device,
            seed,
            trainable_modules=trainable_modules,
            auxiliary_modules=[self._classifier],
        )
        self._role_states: list[_RoleState] = []

    def _create_optimizers(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        return [torch.optim.AdamW(module.parameters(), weight_decay=self.settings.weight_decay, fused=True)]

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        settings = self.settings
        if not self._iteration_count and self._sampler:
            self._train_classifier(self._sampler)
        self._role_states = self._role_states or [self._create_role_state(role) for role in range(SEAT_COUNT)]
        self._begin_iteration(progress)
        epsilon = interpolate(settings.initial_epsilon, settings.final_epsilon, progress)
        losses = []
        for role_state in self._role_states:
            self._step_environment(role_state, epsilon)
            losses += [self._update_main_network(role_state) for _ in range(settings.steps_per_iteration)]
            if role_state.kicker_buffer.added_count:
                self._update_kicker_network(role_state)
            update_target_network(
                role_state.target_network.parameters(),
                role_state.network.main.parameters(),
                settings.target_update_rate,
            )
        return {"decisions": SEAT_COUNT * settings.environment_count, "loss": float(np.mean(losses))}

    def _train_classifier(self, sampler: GameSampler) -> None:
        """Fit the classifier to recorded moves. Each legal move takes the logit of its main action."""
        settings = self.settings
        examples = sample_examples(sampler, settings.recorded_game_count, self.rng)
        for _ in range(settings.classifier_steps):
            batch = examples.select_rows(self.rng.integers(len(examples.moves), size=settings.batch_size))
            (views, row_indices, main_actions, _), labels = batch.build_batch(_CLASSIFIER_KIND, self.device)
            logits = self._classifier(views, row_indices, main_actions)
            loss = -log_softmax(logits, row_indices, len(labels))[labels].mean()
            self._step_optimizers(loss, self._classifier)

    def _create_role_state(self, role: int) -> _RoleState:
        network, settings = self._role_networks[role], self.settings
        return _RoleState(
            role=role,
            network=network,
            target_network=copy.deepcopy(network.main),
            states=self._deal_games(settings.environment_count, role),
            main_buffer=ReplayBuffer(settings.buffer_size, _TRANSITION_DTYPE),
            kicker_buffer=ReplayBuffer(settings.buffer_size, _TRANSITION_DTYPE),
        )

    def _deal_games(self, count: int, role: int) -> States:
        """Return new games at the first decision of `role`."""
        states = advance_to_role(DOUDIZHU.create_initial_states(count, self.rng), role, self.rng)
        if (is_terminal := DOUDIZHU.is_terminal(states)).any():
            states[is_terminal] = self._deal_games(int(is_terminal.sum()), role)
        return states

    def _encode_moves(self, states: States, offsets: Ints, moves: Ints, kind: str = "") -> list[Tensor]:
        return build_policy_tensors(
            kind or self._kind, DOUDIZHU.get_views(states), offsets, moves, self.device
        )

    def _encode_taken_moves(self, transitions: np.ndarray) -> list[Tensor]:
        states, moves = States(transitions["state"].copy()), transitions["move"].copy()
        return self._encode_moves(states, np.arange(len(transitions) + 1), moves)

    def _compute_main_rewards(self, states: States, offsets: Ints, moves: Ints, move_indices: Ints) -> Floats:
        """Return the weighted probability that the classifier gives to each chosen move's main action."""
        *inputs, _ = self._encode_moves(states, offsets, moves, _CLASSIFIER_KIND)
        probabilities = softmax(offsets, self._classifier(*inputs).cpu().numpy())
        main_actions = split_mains_and_kickers(moves)[0]
        is_chosen = main_actions == main_actions[move_indices].repeat(np.diff(offsets))
        rewards: Floats = np.add.reduceat(np.where(is_chosen, probabilities, np.float32(0)), offsets[:-1])
        return np.float32(self.settings.main_reward_weight) * rewards

    def _compute_kicker_rewards(self, states: States) -> Floats:
        settings = self.settings
        rewards = compute_kicker_rewards(states, settings.kicker_usage_scale, settings.kicker_rank_scale)
        return np.float32(settings.kicker_reward_weight) * rewards

    @torch.no_grad()
    def _step_environment(self, role_state: _RoleState, epsilon: float) -> None:
        """Make one epsilon-greedy move in each of the role's games, and store the transitions."""
        role, states = role_state.role, role_state.states
        offsets, moves = DOUDIZHU.get_legal_moves(states)
        greedy_indices = _argmax_rows(
            offsets, role_state.network(*self._encode_moves(states, offsets, moves))
        )
        is_exploring = self.rng.random(len(states)) < epsilon
        move_indices = np.where(is_exploring, sample_move_indices(offsets, self.rng), greedy_indices)
        chosen_moves = moves[move_indices]
        next_states = DOUDIZHU.apply_moves(states, chosen_moves, skip_forced=True)
        advance_to_role(next_states, role, self.rng)

        transitions, kickers = (
            np.empty(len(states), _TRANSITION_DTYPE),
            split_mains_and_kickers(chosen_moves)[1],
        )
        transitions["state"], transitions["move"], transitions["next_state"] = (
            states,
            chosen_moves,
            next_states,
        )
        transitions["reward"] = compute_terminal_rewards(next_states, role)
        if self._sampler:
            transitions["reward"] += self._compute_main_rewards(states, offsets, moves, move_indices)
        if role_state.network.kicker:
            role_state.kicker_buffer.add_samples(transitions[kickers.any(axis=1)])
        else:
            kicker_rewards = (self._compute_kicker_rewards(states) * kickers).sum(axis=1)
            transitions["reward"] += kicker_rewards / kickers.sum(axis=1).clip(1)
        role_state.main_buffer.add_samples(transitions)

        is_terminal = DOUDIZHU.is_terminal(next_states)
        next_states[is_terminal] = self._deal_games(int(is_terminal.sum()), role)
        states[:] = next_states

    @torch.no_grad()
    def _compute_td_targets(self, role_state: _RoleState, transitions: np.ndarray) -> Tensor:
        """Double DQN: the online network selects the next main action, and the target network values it."""
        next_states, targets = States(transitions["next_state"].copy()), transitions["reward"].copy()
        is_nonterminal = ~DOUDIZHU.is_terminal(next_states)
        next_states = States(next_states[is_nonterminal])
        offsets, moves = DOUDIZHU.get_legal_moves(next_states)
        *inputs, _ = self._encode_moves(next_states, offsets, moves)
        greedy_indices = _argmax_rows(offsets, role_state.network.main(*inputs))
        next_values = role_state.target_network(*inputs).cpu().numpy()[greedy_indices]
        targets[is_nonterminal] += self.settings.discount * next_values
        return torch.from_numpy(targets).to(self.device)

    def _update_main_network(self, role_state: _RoleState) -> float:
        transitions = role_state.main_buffer.sample_batch(self.settings.batch_size, self.rng)
        with autocast_bfloat16(self.device):
            q_values = role_state.network.main(*self._encode_taken_moves(transitions)[:-1])
        loss = (q_values - self._compute_td_targets(role_state, transitions)).square().mean()
        self._step_optimizers(loss, role_state.network.main)
        return float(loss.item())

    def _update_kicker_network(self, role_state: _RoleState) -> None:
        """Each kicker of a move is a separate action, with its own shaped reward."""
        network = role_state.network
        assert network.kicker
        transitions = role_state.kicker_buffer.sample_batch(self.settings.batch_size, self.rng)
        *inputs, kickers = self._encode_taken_moves(transitions)
        advantages = self._compute_td_targets(role_state, transitions) - network.main(*inputs).detach()
        shaped_rewards = self._compute_kicker_rewards(States(transitions["state"].copy()))
        errors = (
            network.kicker(*inputs) - advantages[:, None] - torch.from_numpy(shaped_rewards).to(self.device)
        )
        self._step_optimizers((errors.square() * kickers).sum() / kickers.sum(), network.kicker)
