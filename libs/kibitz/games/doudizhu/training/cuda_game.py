"""DouDizhu on a GPU. The states, moves, features and scores stay there; the CPU only shuffles new deals."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from kibitz.arrays import EPSILON
from kibitz.games.contract import States
from kibitz.games.doudizhu.environment import HIGH_TEMPERATURE, deal_training_states, is_high_temperature_turn
from kibitz.games.doudizhu.game import DOUDIZHU, NO_SHUFFLE_SAMPLE_WEIGHT, WIN_WEIGHT
from kibitz.games.doudizhu.kernels.beliefs import LOSS_BUFFER_SHAPE
from kibitz.games.doudizhu.kernels.features import MOVE_CONTEXT_WIDTH, MOVE_WIDTH, STATE_WIDTH, VIEW_WIDTH
from kibitz.games.doudizhu.kernels.layout import FINISHED, NO_SHUFFLE, PHASE, RULE_FLAGS, TURN
from kibitz.games.doudizhu.kernels.moves import MAX_LEGAL_MOVES
from kibitz.games.doudizhu.kernels.scoring import OUTCOME_WIDTH
from kibitz.games.doudizhu.training import cuda_threads
from kibitz.games.doudizhu.training.scripted_bidders import create_scripted_bidders
from kibitz.training.cuda.launcher import launch_threads
from kibitz.training.ppo.ragged import build_ragged_index, compute_column_indices, log_softmax
from kibitz.training.ppo.tensor_game import Positions, StepResult, TensorEnvironment, TensorGame


def _create_outcomes(states: Tensor) -> Tensor:
    return states.new_zeros((len(states), OUTCOME_WIDTH), dtype=torch.float32)


def _get_sample_weights(states: Tensor) -> Tensor:
    return torch.where(states[:, RULE_FLAGS] & NO_SHUFFLE != 0, NO_SHUFFLE_SAMPLE_WEIGHT, 1.0)


def _choose_scripted_bids(min_strength: int, states: Tensor) -> Tensor:
    moves = states.new_empty(len(states))
    launch_threads(cuda_threads.choose_bid, states, min_strength, moves)
    return moves


class CudaEnvironment:
    """The `TensorEnvironment` of `count` games on `device`. A thread deals the next `count` in advance."""

    def __init__(self, count: int, rng: np.random.Generator, device: torch.device) -> None:
        self.states = torch.from_numpy(deal_training_states(count, rng)).to(device)
        self._unused_deals = self.states[:0]
        self._deal_executor, self._deal_rng = (
            ThreadPoolExecutor(1),
            np.random.default_rng(rng.integers(2**63)),
        )
        self._next_deals = self._submit_deals()

    def _submit_deals(self) -> Future[States]:
        return self._deal_executor.submit(deal_training_states, len(self.states), self._deal_rng)

    def _take_deals(self, count: int) -> Tensor:
        if len(self._unused_deals) < count:
            new_deals, self._next_deals = torch.from_numpy(self._next_deals.result()), self._submit_deals()
            self._unused_deals = torch.cat((self._unused_deals, new_deals.to(self.states.device)))
        deals, self._unused_deals = self._unused_deals[:count], self._unused_deals[count:]
        return deals

    def apply_behavior_policy(self, positions: Positions, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        is_high_temperature, row_indices = is_high_temperature_turn(self.states), positions.row_indices
        logits = (probabilities + float(EPSILON)).log() / HIGH_TEMPERATURE
        tempered_probabilities = log_softmax(logits, row_indices, len(self.states)).exp()
        return tempered_probabilities.where(
            is_high_temperature[row_indices], probabilities
        ), ~is_high_temperature

    def apply_moves(self, moves: Tensor, rng: np.random.Generator) -> StepResult:
        states, outcomes = self.states.clone(), _create_outcomes(self.states)
        legal_moves = states.new_empty((len(states), MAX_LEGAL_MOVES))
        launch_threads(cuda_threads.advance_state, states, moves, legal_moves, outcomes)
        is_terminal = states[:, PHASE] == FINISHED
        terminal_indices = is_terminal.nonzero()[:, 0]
        self.states = states.index_copy_(0, terminal_indices, self._take_deals(len(terminal_indices)))
        return StepResult(is_terminal, outcomes, torch.zeros_like(outcomes))


class CudaDoudizhu(TensorGame):
    """Launches the CPU's kernels on `device`, with one thread for each state or move."""

    max_belief_batch_size = 32768

    def __init__(self, device: torch.device) -> None:
        super().__init__(DOUDIZHU, create_scripted_bidders(_choose_scripted_bids))
        self.device = device

    def create_environment(self, count: int, rng: np.random.Generator) -> TensorEnvironment:
        return CudaEnvironment(count, rng, self.device)

    def get_current_players(self, states: Tensor) -> Tensor:
        return states[:, TURN]

    def encode_positions(self, states: Tensor) -> Positions:
        views, count = states.clone(), len(states)
        legal_moves, move_counts = states.new_empty((count, MAX_LEGAL_MOVES)), states.new_empty(count)
        contexts = states.new_empty((count, MOVE_CONTEXT_WIDTH))
        view_features = states.new_zeros((count, VIEW_WIDTH), dtype=torch.uint8)
        launch_threads(cuda_threads.encode_view, views, legal_moves, move_counts, contexts, view_features)
        offsets, row_indices = build_ragged_index(move_counts)
        moves = legal_moves[row_indices, compute_column_indices(offsets, row_indices)]
        move_features = view_features.new_zeros((len(moves), MOVE_WIDTH))
        launch_threads(cuda_threads.encode_move, moves, row_indices, views, contexts, move_features)
        return Positions(states, view_features, offsets, moves, row_indices, move_features)

    def encode_states(self, states: Tensor) -> Tensor:
        state_features = states.new_zeros((len(states), STATE_WIDTH), dtype=torch.uint8)
        launch_threads(cuda_threads.encode_state, states, state_features)
        return state_features

    def decode_values(self, states: Tensor, outputs: Tensor) -> Tensor:
        outcomes = _create_outcomes(states)
        launch_threads(cuda_threads.decode_value, states, outputs, outcomes)
        return outcomes

    def compute_value_targets(self, states: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
        targets = _create_outcomes(states)
        launch_threads(cuda_threads.compute_value_target, states, outcomes, targets)
        return targets, _get_sample_weights(states) ** 2

    def compute_reward_weights(self, states: Tensor, moves: Tensor) -> Tensor:
        weights = _create_outcomes(states)
        launch_threads(cuda_threads.compute_reward_weights, states, WIN_WEIGHT, weights)
        return weights * _get_sample_weights(states)[:, None]

    def compute_belief_loss(self, states: Tensor, logits: Tensor) -> tuple[float, Tensor]:
        buffers = states.new_zeros((len(states), *LOSS_BUFFER_SHAPE), dtype=torch.float64)
        losses, gradient = logits.new_zeros(len(states)), torch.zeros_like(logits)
        launch_threads(cuda_threads.compute_belief_loss, states, logits, buffers, losses, gradient)
        return losses.mean().item(), gradient
