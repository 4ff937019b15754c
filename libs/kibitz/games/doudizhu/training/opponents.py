"""DouDizhu's own arena players. This module does not import torch."""

from functools import partial

from kibitz.agents.types import AgentContext, AgentOutput
from kibitz.games.doudizhu.game import DOUDIZHU, is_play_phase
from kibitz.games.doudizhu.kernels.scripted_bids import MIN_STRENGTH_BY_BIDDER, choose_scripted_bids
from kibitz.levels import Source
from kibitz.search.inference import InferenceCoroutine
from kibitz.training.evaluation.arena import Player, create_heuristic_player


def _run_scripted_bidder(min_strength: int, context: AgentContext) -> InferenceCoroutine[None]:
    context.output = AgentOutput.create_greedy(Source.RULES, choose_scripted_bids(context.view, min_strength))
    yield from ()


def create_bidder(name: str, player: Player) -> Player:
    """Return a player that bids and doubles as the bidder `name`, and then uses `player`.

    `name` is a key of MIN_STRENGTH_BY_BIDDER, or `threshold` for the heuristic.
    """
    if name == "threshold":
        bidding_agent = create_heuristic_player(DOUDIZHU).agent
    else:
        bidding_agent = partial(_run_scripted_bidder, MIN_STRENGTH_BY_BIDDER[name])
    return Player(lambda context: (player.agent if is_play_phase(context.view) else bidding_agent)(context))
