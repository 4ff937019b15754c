"""DouDizhu's scripted bidders, as population members. The learner's policy plays the cards of their seats."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kibitz.games.doudizhu.kernels.scripted_bids import MIN_STRENGTH_BY_BIDDER, choose_scripted_bids
from kibitz.training.ppo.tensor_game import ScriptedPlayer

DEFAULT_SEAT_FRACTION = 0.1  # for each bidder


def _choose_bids_on_host(min_strength: int, states: Tensor) -> Tensor:
    return torch.from_numpy(choose_scripted_bids(states.numpy(), min_strength))


def create_scripted_bidders(
    choose_bids: Callable[[int, Tensor], Tensor] = _choose_bids_on_host,
) -> dict[str, ScriptedPlayer]:
    """Return the bidders by name. `choose_bids` runs `choose_scripted_bid` on the device of its states."""
    return {
        name: ScriptedPlayer(DEFAULT_SEAT_FRACTION, partial(choose_bids, min_strength))
        for name, min_strength in MIN_STRENGTH_BY_BIDDER.items()
    }
