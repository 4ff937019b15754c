"""Converts a betting tree to the kernels' `TreeLayout`."""

import itertools

import numpy as np

from kibitz.games.holdem.solver.kernels.layout import CHANCE_DTYPE, DECISION_DTYPE, RIVER, TURN, TreeLayout
from kibitz.games.holdem.solver.kernels.vectors import LANE_COUNT, round_up_to_lanes
from kibitz.games.holdem.solver.spot import IP, OOP
from kibitz.games.holdem.solver.tree import Node, NodeKind
from kibitz.games.holdem.solver.validation import ParsedSpot


def _compute_payoffs(spot: ParsedSpot, node: Node, player: int) -> tuple[float, float, float]:
    """Return the chips of `player` at a terminal `node` with the stronger, an equal and the weaker hand."""
    matched_bets = node.earlier_bets + node.own_bet
    final_pot = spot.pot + 2 * matched_bets
    prize = final_pot - min(spot.rake_fraction * final_pot, spot.rake_cap)
    win, tie, loss = prize - matched_bets, prize / 2 - matched_bets, -matched_bets
    if node.kind is NodeKind.SHOWDOWN:
        return win, tie, loss
    return (loss, loss, loss) if node.player == player else (win, win, win)


class TreeLayoutBuilder:
    """Assigns each node its rows and its regrets. Node `index` has row `index`; extra rows follow."""

    def __init__(self, spot: ParsedSpot, nodes: list[Node], hand_counts: list[int], row_length: int) -> None:
        self._spot, self._nodes, self._row_length = spot, nodes, row_length
        self._chances = self._select_nodes(NodeKind.CHANCE, TURN)
        self._decisions = [self._select_nodes(NodeKind.DECISION, street) for street in (TURN, RIVER)]
        self.row_count = len(nodes) + len(self._chances) + 1  # the last row serves unused lanes
        self.offsets: dict[int, int] = {}
        """The offset of each decision's regrets on board 0. Those of one street and player are adjacent."""
        self.street_sizes = [0, 0]
        for street, player in itertools.product((TURN, RIVER), (OOP, IP)):
            column_count = round_up_to_lanes(hand_counts[player])
            for index in self._decisions[street]:
                if nodes[index].player == player:
                    self.offsets[index] = sum(self.street_sizes)
                    self.street_sizes[street] += len(nodes[index].actions) * column_count

    def _select_nodes(self, kind: NodeKind, street: int) -> list[int]:
        return [
            index for index, node in enumerate(self._nodes) if node.kind is kind and node.street == street
        ]

    def _assign_reach_rows(self, player: int) -> list[int]:
        """Return each node's reach row. An action of `player` leaves the opponent's reach unchanged."""
        rows = [index * self._row_length for index in range(len(self._nodes))]
        for index, node in enumerate(self._nodes):
            if node.kind is NodeKind.DECISION and node.player == player:
                for child in range(node.first_child, node.first_child + len(node.actions)):
                    rows[child] = rows[index]
        return rows

    def _batch_terminals(self, street: int) -> list[tuple[int, ...]]:
        """Showdowns come first, as a batch that has only folds is cheaper."""
        terminals = self._select_nodes(NodeKind.SHOWDOWN, street) + self._select_nodes(NodeKind.FOLD, street)
        return list(itertools.batched(terminals, LANE_COUNT, strict=False))

    def build_layout(self) -> TreeLayout:
        nodes, length = self._nodes, self._row_length
        turn_batches = self._batch_terminals(TURN)
        batches = turn_batches + self._batch_terminals(RIVER)
        terminal_rows = np.full((2, len(batches), 2, LANE_COUNT), (self.row_count - 1) * length)
        payoffs = np.zeros((2, len(batches), 3, LANE_COUNT), np.float32)
        sum_rows = {index: row * length for row, index in enumerate(self._chances, len(nodes))}
        decisions, chances = [], []
        for player in (OOP, IP):
            reach_rows = self._assign_reach_rows(player)
            for index in itertools.chain(*self._decisions):
                node = nodes[index]
                rows = (index * length, reach_rows[index], node.first_child * length)
                decisions.append((node.player, len(node.actions), *rows, self.offsets[index]))
            for index, sum_row in sum_rows.items():
                chances.append((reach_rows[index], nodes[index].first_child * length, sum_row))
            for batch_index, batch in enumerate(batches):
                batch_rows = [(reach_rows[index], index * length) for index in batch]
                terminal_rows[player, batch_index].T[: len(batch)] = batch_rows
                batch_payoffs = [_compute_payoffs(self._spot, nodes[index], player) for index in batch]
                payoffs[player, batch_index].T[: len(batch)] = batch_payoffs
        turn_leaves = itertools.chain(self._chances, *turn_batches)
        return TreeLayout(
            np.array(decisions, DECISION_DTYPE).reshape(2, -1),
            len(self._decisions[TURN]),
            np.array(chances, CHANCE_DTYPE).reshape(2, -1),
            np.array([(sum_rows.get(index, index * length), index * length) for index in turn_leaves]),
            terminal_rows,
            payoffs / np.float32(self._spot.pot),
            np.array([nodes[batch[0]].kind is NodeKind.SHOWDOWN for batch in batches]),
            np.array([0, len(turn_batches), len(batches)]),
            self.street_sizes[RIVER],
        )
