"""What one CUDA thread does with the row at `index`. The rules, features and scoring are the CPU's kernels.

Output arrays are zeroed by the caller, except for those of moves and contexts.
"""

from kibitz.arrays import Bytes, Floats, Ints
from kibitz.games.doudizhu.kernels.beliefs import Float64s, write_belief_gradient
from kibitz.games.doudizhu.kernels.features import (
    MOVE_CONTEXT_WIDTH,
    write_move_features,
    write_state_features,
    write_view_features,
)
from kibitz.games.doudizhu.kernels.rules import (
    apply_forced_moves,
    apply_move,
    clear_hidden_columns,
    write_legal_moves,
)
from kibitz.games.doudizhu.kernels.scoring import (
    write_decoded_value,
    write_outcome,
    write_reward_weights,
    write_value_target,
)
from kibitz.games.doudizhu.kernels.scripted_bids import choose_scripted_bid


def encode_view(
    index: int, rows: Ints, legal_moves: Ints, move_counts: Ints, contexts: Ints, view_features: Bytes
) -> None:
    """Convert a state in `rows` to a view in place, list its legal moves, and encode it."""
    row = rows[index]
    clear_hidden_columns(row)
    move_counts[index] = write_legal_moves(row, legal_moves[index], 0)
    context = write_view_features(row, view_features[index])
    for column in range(MOVE_CONTEXT_WIDTH):
        contexts[index, column] = context[column]


def encode_move(
    index: int, moves: Ints, row_indices: Ints, views: Ints, contexts: Ints, move_features: Bytes
) -> None:
    row_index = row_indices[index]
    write_move_features(views[row_index], moves[index], contexts[row_index], move_features[index])


def encode_state(index: int, states: Ints, state_features: Bytes) -> None:
    write_state_features(states[index], state_features[index])


def advance_state(index: int, states: Ints, moves: Ints, legal_moves: Ints, outcomes: Floats) -> None:
    """Apply a move and the forced moves after it in place, and score a terminal state."""
    row = states[index]
    apply_move(row, moves[index])
    apply_forced_moves(row, legal_moves[index])
    write_outcome(row, outcomes[index])


def decode_value(index: int, states: Ints, outputs: Floats, outcomes: Floats) -> None:
    write_decoded_value(states[index], outputs[index], outcomes[index])


def compute_value_target(index: int, states: Ints, outcomes: Floats, targets: Floats) -> None:
    write_value_target(states[index], outcomes[index], targets[index])


def compute_reward_weights(index: int, states: Ints, win_weight: float, weights: Floats) -> None:
    write_reward_weights(states[index], win_weight, weights[index])


def compute_belief_loss(
    index: int, states: Ints, logits: Floats, buffers: Float64s, losses: Floats, gradient: Floats
) -> None:
    losses[index] = write_belief_gradient(states[index], logits[index], gradient[index], buffers[index])


def choose_bid(index: int, states: Ints, min_strength: int, moves: Ints) -> None:
    moves[index] = choose_scripted_bid(states[index], min_strength)
