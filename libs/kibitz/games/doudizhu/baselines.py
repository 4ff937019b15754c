"""The model family of DouDizhu's baselines: the imitation networks and the DQNs."""

from dataclasses import dataclass

import numpy as np

from kibitz.arrays import Floats, Ints, compute_row_indices, gather_ragged_rows, softmax
from kibitz.games.contract import Game, States, Views
from kibitz.games.doudizhu.kernels import baseline_actions, baseline_features
from kibitz.games.doudizhu.kernels.layout import PHASE, PLAYING
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import Model, Runtime
from kibitz.models.family import ModelFamily, Shape, Signature
from kibitz.search.evaluator import PolicyOutput

IMITATION_KINDS, DQN_KINDS = ("cnn", "resnet", "cbam"), ("split-dqn", "dqn")
# The cost of one row at a width of 64, relative to the default model.
_ROW_COSTS = {"cnn": 80, "resnet": 1000, "cbam": 1000}


def encode_policy_inputs(kind: str, views: Views, offsets: Ints, moves: Ints) -> dict[str, np.ndarray]:
    """Return the input tensors of a network of `kind`, by name. For `dqn`, a main action is a whole move."""
    # Per move: `owners` is its view's row index, `mains` its main action (the move without its kickers).
    main_indices, kicker_counts = baseline_actions.split_mains_and_kickers(moves)
    if kind in IMITATION_KINDS:
        view_features = baseline_features.encode_imitation_planes(views)
    else:
        view_features = baseline_features.encode_dqn_planes(views)
    return {
        "views": view_features,
        "owners": compute_row_indices(offsets),
        "mains": baseline_actions.get_action_indices(moves) if kind == "dqn" else main_indices,
        "kickers": kicker_counts,
    }


@dataclass(frozen=True, eq=False)
class BaselineModel(Model):
    """Scores plays with its network. The heuristic scores bids and estimates outcomes."""

    architecture: Architecture

    def __post_init__(self) -> None:
        """Compile the model's kernels now, so that no request waits for them."""
        views = self.game.get_views(self.game.create_initial_states(1, np.random.default_rng(0)))
        offsets, moves = self.game.get_legal_moves(views)
        gather_ragged_rows(offsets, np.arange(1))
        encode_policy_inputs(self.architecture.kind, views, offsets, moves)

    @property
    def row_cost(self) -> float:
        return max(_ROW_COSTS.get(self.architecture.kind, 0) * (self.architecture.width / 64) ** 2, 1)

    def score_moves(self, views: Views) -> PolicyOutput:
        offsets, moves = self.game.get_legal_moves(views)
        play_phase_rows = np.flatnonzero(views[:, PHASE] == PLAYING)
        logits = np.zeros(len(moves), np.float32)
        if len(play_phase_rows) < len(views):
            logits = self.game.heuristic.score_moves(views, offsets, moves)
        if len(play_phase_rows):
            play_offsets, move_indices = gather_ragged_rows(offsets, play_phase_rows)
            inputs = encode_policy_inputs(
                self.architecture.kind, Views(views[play_phase_rows]), play_offsets, moves[move_indices]
            )
            (logits[move_indices],) = self._run_network("policy", inputs, move_indices.shape)
        return PolicyOutput(offsets, moves, softmax(offsets, logits))

    def estimate_outcomes(self, states: States) -> Floats:
        return self.game.heuristic.estimate_outcomes(states)


class BaselineFamily(ModelFamily):
    kinds = (*IMITATION_KINDS, *DQN_KINDS)

    def get_signatures(self, game: Game, architecture: Architecture) -> dict[str, Signature]:
        is_imitation = architecture.kind in IMITATION_KINDS
        view_shape = (
            baseline_features.IMITATION_INPUT_SHAPE if is_imitation else (baseline_features.DQN_INPUT_WIDTH,)
        )
        inputs: dict[str, tuple[type[np.generic], Shape]] = {
            "views": (np.int8, view_shape),
            "owners": (np.int64, ()),
            "mains": (np.int64, ()),
            "kickers": (np.uint8, (baseline_actions.KICKER_ACTION_COUNT,)),
        }
        return {"policy": Signature(inputs, {"logits": ()}, supports_batching=False)}

    def create_model(self, game: Game, name: str, architecture: Architecture, runtime: Runtime) -> Model:
        return BaselineModel(game, name, runtime, architecture)
