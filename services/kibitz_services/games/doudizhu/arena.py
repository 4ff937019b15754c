"""`kibitz arena doudizhu`."""

import functools
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kibitz.advisor.messages import MAX_EFFORT
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.deals import deal_states
from kibitz.games.doudizhu.kernels.scripted_bids import MIN_STRENGTH_BY_BIDDER
from kibitz.games.doudizhu.validation.bidding import encode_rule_flags, parse_max_multiplier
from kibitz.games.doudizhu.wire import decode_view
from kibitz.v1.doudizhu_pb2 import DoudizhuView
from kibitz.wire.proto_json import parse_json, to_message
from kibitz_services.cli import arena
from kibitz_services.cli.common import JsonOption, ModelOption

if TYPE_CHECKING:
    from kibitz.training.evaluation.arena import Player

BIDDER_NAMES = ("threshold", *MIN_STRENGTH_BY_BIDDER)
PlayerType = StrEnum("PlayerType", " ".join((arena.PLAYER_TYPE_NAMES, *BIDDER_NAMES)))  # type: ignore[misc]


def _create_player(
    player_type: str, model: Path | None, settings_json: str | None, effort: int, *, int8: bool = True
) -> Player:
    if player_type not in BIDDER_NAMES:
        return arena.create_player(DOUDIZHU, player_type, model, settings_json, effort, int8=int8)
    from kibitz.games.doudizhu.training.opponents import create_bidder

    arena.validate_search_settings(player_type, settings_json)
    return create_bidder(player_type, arena.create_player(DOUDIZHU, "strong", model, None, effort))


def run_doudizhu_arena(
    player: PlayerType = PlayerType["strong"],
    opponent: Annotated[PlayerType | None, arena.OPPONENT_OPTION] = None,
    deals: Annotated[int, typer.Option(min=2, help="Each deal is played from both sides.")] = 1000,
    seed: arena.SeedOption = 0,
    bidding: Annotated[bool, typer.Option("--bidding", help="Include the bidding, from every seat.")] = False,
    effort: Annotated[
        int, typer.Option(min=1, max=MAX_EFFORT, help="The maximum number of deals that an expert searches.")
    ] = 32,
    opponent_effort: arena.OpponentEffortOption = None,
    rules: Annotated[str, typer.Option(metavar="JSON", help='Such as {"callAndRob": true}.')] = "{}",
    model: ModelOption = None,
    opponent_model: ModelOption = None,
    opponent_float: arena.OpponentUnquantizedOption = False,
    settings: arena.SearchSettingsOption = None,
    opponent_settings: arena.SearchSettingsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report points per game. `threshold`, `timid`, `reckless` and `absent` are scripted bidders."""
    from kibitz.training.evaluation.arena import play_match

    opponent_type = opponent or arena.get_default_opponent(model, opponent_model, opponent_float)
    players = (
        _create_player(player, model, settings, effort),
        _create_player(
            opponent_type,
            opponent_model,
            opponent_settings,
            opponent_effort or effort,
            int8=not opponent_float,
        ),
    )
    view_message = to_message({"rules": parse_json(rules.encode(errors="replace"))}, DoudizhuView)
    table_rules = decode_view(view_message).rules
    create_deal = functools.partial(
        deal_states,
        1,
        with_bidding=bidding,
        rule_flags=encode_rule_flags(table_rules),
        max_multiplier=parse_max_multiplier(table_rules),
    )
    stats = arena.run_match_with_progress(play_match(DOUDIZHU, *players, deals, seed, create_deal), deals)
    arena.print_points_report(stats, player, opponent_type, seed, as_json=as_json)
