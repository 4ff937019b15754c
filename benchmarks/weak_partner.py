"""The policy network's gain over the heuristic as a peasant, when the other peasant is weaker.

The landlord is always the network. Each deal is played once with the network, and once with the heuristic.
"""

from collections.abc import Iterator, Sequence

from kibitz import Level, PlaySettings
from kibitz.adapters.onnx_runtime import load_model
from kibitz.agents.types import AgentContext
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.layout import LANDLORD, SEAT_COUNT, TURN
from kibitz.search.inference import InferenceCoroutine
from kibitz.training.evaluation.arena import Player, create_heuristic_player, create_random_player, play_match
from timing import print_table

DEAL_COUNT = 2000


def _combine_players(*players: Player) -> Player:
    """Return one player that delegates to `players`, in seat order from the landlord."""

    def delegate_to_seat(context: AgentContext) -> InferenceCoroutine[None]:
        player = players[(context.view[0, TURN] - context.view[0, LANDLORD]) % SEAT_COUNT]
        context.level = player.level
        return player.agent(context)

    return Player(delegate_to_seat)


def _generate_rows(seed: int) -> Iterator[Sequence[str]]:
    agent, heuristic = DoudizhuAgent(load_model(DOUDIZHU), PlaySettings()), create_heuristic_player(DOUDIZHU)
    strong = Player(agent)
    partners = {"strong": strong, "novice": Player(agent, Level.NOVICE), "rules": heuristic}
    for name, partner in (partners | {"random": create_random_player(DOUDIZHU)}).items():
        gains = []
        for seat_direction in (1, -1):
            combined_players = (
                _combine_players(strong, *(player, partner)[::seat_direction])
                for player in (strong, heuristic)
            )
            *_, stats = play_match(DOUDIZHU, *combined_players, DEAL_COUNT, seed)
            # A deal's score is half the difference of its two games.
            gains.append(f"{2 * stats.win_rate.mean - 1:+.3f} ± {2 * stats.win_rate.margin:.3f}")
        yield f"`{name}`", *gains


def print_report(seed: int) -> None:
    header = ("Partner", "After the landlord", "Before the landlord")
    print_table(
        f"The peasants' win rate with the network, over that with the heuristic, on {DEAL_COUNT} deals",
        header,
        _generate_rows(seed),
    )
