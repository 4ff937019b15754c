"""The betting tree. An action is `x` (check), `c` (call), `f` (fold) or `bN` (bet or raise to N)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.games.holdem.solver.kernels.layout import RIVER, TURN
from kibitz.games.holdem.solver.spot import IP, OOP
from kibitz.games.holdem.solver.validation import MAX_SIZE_COUNT, ParsedSpot

MAX_NODE_COUNT, MAX_DEPTH = 20_000, 64
ANY_CARD = "*"

_BET_PATTERN = re.compile("b[1-9][0-9]{0,17}")


class NodeKind(Enum):
    DECISION = auto()
    CHANCE = auto()
    FOLD = auto()
    SHOWDOWN = auto()


@dataclass(slots=True)
class Node:
    kind: NodeKind
    path: str
    street: int
    player: int = OOP
    """The player who is to act, or who has folded."""
    earlier_bets: int = 0
    """Each player's chips from the spot's earlier street. After a call or a check-down, from this one too."""
    own_bet: int = 0
    """The total of `player` on this street, which is at most `opposing_bet`."""
    opposing_bet: int = 0
    actions: tuple[str, ...] = ()
    first_child: int = 0
    """The index of the first child. The others follow it, in the order of `actions`."""


def _get_passive_actions(node: Node) -> tuple[str, ...]:
    return ("f", "c") if node.opposing_bet else ("x",)


def _generate_actions(spot: ParsedSpot, node: Node) -> tuple[str, ...]:
    """Return the actions from the spot's sizes, each clamped between the minimum raise and all-in."""
    all_in, pot = spot.stack - node.earlier_bets, spot.pot + 2 * (node.earlier_bets + node.opposing_bet)
    min_increment = max(node.opposing_bet - node.own_bet, 1)
    amounts = {
        int(min(node.opposing_bet + max(fraction * pot + 0.5, min_increment), all_in))
        for fraction in (spot.raise_fractions if node.opposing_bet else spot.bet_fractions)
    }
    bets = (f"b{amount}" for amount in sorted(amounts) if amount > node.opposing_bet)
    return (*_get_passive_actions(node), *bets)


def _validate_actions(spot: ParsedSpot, node: Node, actions: Sequence[str]) -> tuple[str, ...]:
    field, passive_actions = f"tree[{node.path!r}]", _get_passive_actions(node)
    if not isinstance(actions, list | tuple) or not actions:
        raise InvalidRequestError(field, "must be a list of at least one action")
    amounts = range(node.opposing_bet + 1, spot.stack - node.earlier_bets + 1)
    bets = [action for action in actions if action not in passive_actions]
    if len(bets) > MAX_SIZE_COUNT:
        raise InvalidRequestError(field, f"has {len(bets)} sizes, over the limit of {MAX_SIZE_COUNT}")
    for bet in bets:
        if not (isinstance(bet, str) and _BET_PATTERN.fullmatch(bet) and int(bet[1:]) in amounts):
            expected = ", ".join(passive_actions) + (f", b{amounts[0]} to b{amounts[-1]}" if amounts else "")
            raise InvalidRequestError(field, f"has {truncate_repr(bet)}; the legal actions are {expected}")
    if len(set(actions)) < len(actions):
        raise InvalidRequestError(field, "has an action twice")
    return tuple(actions)


def _create_child(spot: ParsedSpot, node: Node, action: str) -> Node:
    path, street, earlier_bets = f"{node.path}/{action}", node.street, node.earlier_bets
    if action == ANY_CARD:
        kind = NodeKind.DECISION if earlier_bets < spot.stack else NodeKind.SHOWDOWN
        return Node(kind, path if spot.is_turn else "", RIVER, OOP, earlier_bets)
    if action == "f":
        return Node(NodeKind.FOLD, path, street, node.player, earlier_bets, node.own_bet, node.opposing_bet)
    if action == "c" or action == "x" and node.player == IP:
        kind = NodeKind.CHANCE if street == TURN else NodeKind.SHOWDOWN
        return Node(kind, path, street, OOP, earlier_bets + node.opposing_bet)
    amount = 0 if action == "x" else int(action[1:])
    return Node(NodeKind.DECISION, path, street, 1 - node.player, earlier_bets, node.opposing_bet, amount)


def build_tree(spot: ParsedSpot) -> list[Node]:
    """Return the nodes in breadth-first order. The root of a river spot is a chance node with one outcome."""
    nodes = [Node(NodeKind.DECISION if spot.is_turn else NodeKind.CHANCE, "", TURN)]
    unused_actions = dict(spot.explicit_actions)
    for node in nodes:  # the loop appends to `nodes`
        if node.kind is NodeKind.CHANCE:
            node.actions = (ANY_CARD,)
        elif node.kind is not NodeKind.DECISION:
            continue
        elif node.path in unused_actions:
            node.actions = _validate_actions(spot, node, unused_actions.pop(node.path))
        else:
            node.actions = _generate_actions(spot, node)
        node.first_child = len(nodes)
        nodes.extend([_create_child(spot, node, action) for action in node.actions])
        if len(nodes) > MAX_NODE_COUNT or node.path.count("/") >= MAX_DEPTH:
            raise InvalidRequestError(
                "tree",
                f"is over the limit of {MAX_NODE_COUNT} nodes or {MAX_DEPTH} consecutive actions; "
                "use fewer or larger sizes in `bets` and `raises`",
            )
    if unused_actions:
        path = truncate_repr(next(iter(unused_actions)))
        raise InvalidRequestError("tree", f"has {path}, which is not the path of a decision node")
    return nodes
