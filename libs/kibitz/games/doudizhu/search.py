"""The expert level's search: which plays or bids it compares, and on which deals."""

import numpy as np

from kibitz.agents.determinization import DeterminizationSampler
from kibitz.agents.tree_search import RootMoves, TreeSearch, get_first_round_deals
from kibitz.agents.types import AgentContext, AgentOutput
from kibitz.arrays import Floats, Ints
from kibitz.games.contract import Views
from kibitz.games.doudizhu.game import DOUDIZHU, is_play_phase
from kibitz.games.doudizhu.kernels import forced_wins, heuristic
from kibitz.games.doudizhu.kernels.layout import MOVE_COUNT
from kibitz.games.doudizhu.kernels.leaf_score import get_min_hand_sizes
from kibitz.games.doudizhu.kernels.move_filters import get_partner_bomb_mask
from kibitz.games.doudizhu.kernels.moves import PASS
from kibitz.games.doudizhu.leaf_evaluator import BidLeafEvaluator, DoudizhuLeafEvaluator
from kibitz.games.doudizhu.opponent_likelihood import OpponentLikelihood
from kibitz.search.evaluator import BlendedEvaluator, Evaluator, HeuristicEvaluator
from kibitz.search.inference import InferenceCoroutine, merge_requests
from kibitz.search.pruned_tree import PrunedTree
from kibitz.search.settings import TreeSettings
from kibitz.settings import PlaySettings

# In an endgame, a move's score falls by up to MAX_HEURISTIC_PENALTY stakes for being below the heuristic's
# best. That is about the value network's error in a decided game, so it only orders moves of equal value.
MAX_HEURISTIC_PENALTY, HEURISTIC_SCORE_RANGE = 0.03, 3 * heuristic.SCORE_PER_PLAY
BID_DEALS_PER_EFFORT = 12  # a bid is valued one ply deep, which costs about this much less than a play
BID_PRIOR_WEIGHT = 0.02  # of a bid's log-probability, which has seen far more deals than a search samples
# In the units of `Evaluator.row_cost`: the set-up of a search, and the largest uninterrupted round.
SETUP_COST, MAX_MERGED_COST = 8, 128
_BID_TREE_SETTINGS = TreeSettings(depth=1)


def blend_with_heuristic(network: Evaluator, settings: TreeSettings) -> Evaluator:
    """Return the evaluator that orders a tree's moves under `settings`."""
    if not settings.network_weight:
        return HeuristicEvaluator(DOUDIZHU)
    if not settings.rule_weight:
        return network
    return BlendedEvaluator(
        network, HeuristicEvaluator(DOUDIZHU), settings.network_weight, settings.rule_weight
    )


def _select_root_plays(view: Views, moves: Ints, settings: TreeSettings) -> RootMoves:
    """Select among `moves`, which are in the policy's order. A forced win excludes the other moves."""
    offsets = np.array([0, len(moves)])
    is_eligible = forced_wins.get_forced_win_mask(
        view, offsets, moves, forced_wins.THOROUGH_MAX_UNSEEN_CARDS, forced_wins.THOROUGH_MAX_NODES
    )
    if not is_eligible.any():
        # Search would bomb a partner for a small expected gain, which a human partner sees as a blunder.
        is_eligible = ~get_partner_bomb_mask(view[0], moves)
        is_eligible[0] = True
    indices = np.flatnonzero(is_eligible)
    if get_min_hand_sizes(view)[0] > settings.endgame_cards:
        indices = indices[: settings.width]
        return RootMoves(indices, np.zeros(len(indices), np.float32))
    scores = heuristic.score_moves(view, offsets, moves)
    best_index = indices[scores[indices].argmax()]
    indices = indices[: settings.endgame_width]
    if len(indices) > 1:
        indices[-1] = max(indices[-1], best_index)
    penalties = np.minimum((scores[best_index] - scores[indices]) / HEURISTIC_SCORE_RANGE, 1)
    return RootMoves(indices, -MAX_HEURISTIC_PENALTY * penalties)


class DoudizhuSearch:
    """`network` evaluates the tree's nodes, and the other seats' past moves."""

    def __init__(self, network: Evaluator, settings: PlaySettings) -> None:
        self._network, self._settings = network, settings
        self._play_evaluator = blend_with_heuristic(network, settings.tree)

    def __call__(
        self, context: AgentContext, prior: AgentOutput, beliefs: Floats | None
    ) -> InferenceCoroutine[None]:
        """Improve on the policy's output `prior`, and set `context.output` after each round of deals."""
        if not is_play_phase(context.view) and (beliefs is None or len(prior.moves) == 1):
            return
        first_round = self._start_search(context, prior, beliefs)
        # An interrupted round is wasted, so under load the scheduler admits the first one as a whole.
        if context.is_under_load and (cost := self._estimate_first_round_cost(context, prior)):
            first_round = merge_requests(first_round, cost)
        search = yield from first_round
        yield from search.run_later_rounds()

    def _estimate_first_round_cost(self, context: AgentContext, prior: AgentOutput) -> float | None:
        """Return the cost of `_start_search`, or None if it may be too high for one scheduler step."""
        settings, move_count = self._settings.tree, len(prior.moves)
        is_playing = is_play_phase(context.view)
        rows_per_deal = (
            min(move_count, settings.width) * settings.depth
            if is_playing
            else move_count * BID_DEALS_PER_EFFORT
        )
        cost = SETUP_COST + get_first_round_deals(context) * rows_per_deal * self._network.row_cost
        return cost if settings.floor == 1 and cost <= MAX_MERGED_COST else None

    def _start_search(
        self, context: AgentContext, prior: AgentOutput, beliefs: Floats | None
    ) -> InferenceCoroutine[TreeSearch]:
        """Create the search of a play or a bid, and run its first round."""
        view, settings, weight_function = context.view, self._settings, None
        if is_play_phase(view):
            leaf_evaluator = DoudizhuLeafEvaluator(view, settings.leaf)
            tree = PrunedTree(DOUDIZHU, leaf_evaluator, self._play_evaluator, settings.tree)
            root = _select_root_plays(view, prior.moves, settings.tree)
            # Only a network with a belief head was trained by self-play, and can predict other seats' moves.
            if settings.tree.hindsight and beliefs is not None and view[0, MOVE_COUNT]:
                weight_function = OpponentLikelihood(self._network, view, beliefs, settings.tree.hindsight)
        else:
            tree = PrunedTree(
                DOUDIZHU, BidLeafEvaluator(view, settings.leaf), self._network, _BID_TREE_SETTINGS
            )
            bonuses = np.log(prior.probabilities) * np.float32(BID_PRIOR_WEIGHT)
            root = RootMoves(np.arange(len(prior.moves)), bonuses, PASS, BID_DEALS_PER_EFFORT)
        sampler = DeterminizationSampler(DOUDIZHU, view, beliefs, context.seed, weight_function)
        search = TreeSearch(tree, context, prior, root, sampler)
        yield from search.run_first_round()
        return search
