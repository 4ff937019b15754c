"""Go games in compact form with their training targets, and the buffer from which positions are sampled."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kibitz.arrays import Bools, Floats, Ints
from kibitz.games.contract import Replay
from kibitz.games.go import validation
from kibitz.games.go.agent import scatter_to_cells
from kibitz.games.go.game import GO
from kibitz.games.go.kernels import rules
from kibitz.games.go.kernels.board import (
    CELL_COUNT,
    DRAW,
    PASS,
    RESIGN,
    VOID,
    Board,
    Boards,
    get_effective_komi,
    view_as_boards,
)
from kibitz.games.go.kernels.playouts import run_playouts
from kibitz.games.go.kernels.scoring import COLOR_SIGNS, score_board
from kibitz.games.go.notation import MOVES_BY_NAME, Result, parse_result
from kibitz.games.go.view import History, get_history_fields
from kibitz.records.messages import Actor
from kibitz.records.samples import index_decisions_by_ply
from kibitz.v1.dataset_pb2 import StoredGame
from kibitz.wire.dataset import decode_record

OWNERSHIP_PLAYOUT_COUNT = 12
MIN_LOGGED_VISITS = 16  # a smaller logged search is not used as a policy target

VisitsByPly = Mapping[int, tuple[Ints, Ints]]
"""For each ply that was searched, some moves and their visit counts."""


class Trajectory(NamedTuple):
    """One game. `ownership`, `lead` and `outcome` are for Black."""

    setup: History
    """The board size, komi, handicap and rules, without the moves."""
    moves: np.ndarray
    imitation_mask: Bools
    """Whether each move is itself a policy target."""
    visits_by_ply: VisitsByPly
    ownership: np.ndarray
    lead: float
    """In points, before komi."""
    outcome: float
    """1 for a win, -1 for a loss, 0 for a draw, or NaN if it is unknown."""

    def build_board(self, ply: int) -> Boards:
        """Return the board after the first `ply` moves."""
        initial_board = validation.create_initial_board(self.setup, None)
        return rules.play_sequences(initial_board, np.array([0, ply]), self.moves[:ply].astype(np.int64))

    def get_policy_target(self, ply: int) -> Floats:
        """Return the target probability of each cell at `ply`, or zeros if there is no target."""
        if ply in self.visits_by_ply:
            moves, visit_counts = self.visits_by_ply[ply]
            return scatter_to_cells(moves, visit_counts / visit_counts.sum())
        return scatter_to_cells(self.moves[ply : ply + 1], self.imitation_mask[ply : ply + 1])


def _estimate_ownership(final_board: Board, result: Result, *, has_komi: bool) -> Floats:
    """Most games end early, so playouts finish them. Playouts that contradict a resignation are dropped."""
    if final_board["pass_count"] >= 2:
        return COLOR_SIGNS[score_board(final_board, OWNERSHIP_PLAYOUT_COUNT).owners]
    playout_ownership = COLOR_SIGNS[run_playouts(final_board, OWNERSHIP_PLAYOUT_COUNT)]
    if has_komi and result.detail == "R":
        black_margins = playout_ownership.sum(axis=1) - get_effective_komi(final_board)
        winner_margins = black_margins * COLOR_SIGNS[result.winner]
        min_margin = min(0.5, np.sort(winner_margins)[-2])  # keeps at least two playouts
        playout_ownership = playout_ownership[winner_margins >= min_margin]
    ownership: Floats = playout_ownership.mean(axis=0)
    return ownership


def build_trajectory(replay: Replay, imitation_mask: Bools, visits_by_ply: VisitsByPly) -> Trajectory:
    """Derive the ownership, lead and outcome targets of the game `replay`."""
    record, moves = replay.record, replay.moves[replay.moves != RESIGN]
    result = parse_result(record.result) if record.result else Result(VOID)
    final_board = view_as_boards(replay.states[-1:])[0]
    ownership = _estimate_ownership(final_board, result, has_komi=record.komi is not None)
    lead, outcome = float(ownership.sum()), np.nan
    # The Fox server records an aborted game as a win by 0, or as a draw that the komi makes impossible.
    is_decided_by_play = result.detail not in ("T", "F", "0") and result.winner != VOID
    if record.komi is not None and is_decided_by_play and not (result.winner == DRAW and record.komi % 1):
        outcome = float(COLOR_SIGNS[result.winner])
        # Some servers give the margin in stones, or corrupt it. Such a margin is inconsistent with the komi.
        is_area_scored = not record.rules.territory_scoring
        if result.lead is not None and is_area_scored and (result.lead + record.komi) % 1 == 0:
            lead = result.lead + record.komi
    is_unanswered_pass = (moves == PASS) & (np.append(moves[1:], PASS) != PASS)
    return Trajectory(
        setup=History(**get_history_fields(record, moves=())),
        moves=moves.astype(np.int16),
        imitation_mask=imitation_mask[: len(moves)] & ~is_unanswered_pass,
        visits_by_ply=visits_by_ply,
        ownership=ownership.astype(np.float16),
        lead=lead,
        outcome=outcome,
    )


def build_recorded_trajectory(game: StoredGame) -> Trajectory:
    """Return the trajectory of `game`. A bot's move is not imitated; only its logged visits are a target."""
    record = decode_record(game.record)
    replay = GO.parse_record(record.play)
    imitation_mask, visits_by_ply = np.ones(len(replay.moves), bool), {}
    imitation_mask[: len(record.actors)] = np.isin(record.actors, (Actor.UNKNOWN, Actor.PERSON))
    for ply, decision_log in index_decisions_by_ply(replay, game.decisions).items():
        if decision_log.move == GO.format_move(replay.moves.item(ply)):
            imitation_mask[ply], counts = False, np.array(decision_log.visits, np.int64)
            moves = np.array(
                [MOVES_BY_NAME.get(move, CELL_COUNT - 1) for move in decision_log.moves], np.int64
            )
            if counts.sum() >= MIN_LOGGED_VISITS and counts.min() >= 0 and len(counts) == len(moves):
                visits_by_ply[ply] = moves, counts
    return build_trajectory(replay, imitation_mask, visits_by_ply)


class _BoardSizeGroup(NamedTuple):
    """The trajectories of one board size."""

    trajectories: Sequence[Trajectory]
    ply_offsets: Ints


class TrajectoryBuffer[K]:
    """Holds the last `capacity` trajectories that were added, by key."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._trajectories = capacity, dict[K, Trajectory]()
        self._groups_by_size: dict[int, _BoardSizeGroup] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._trajectories

    def __getitem__(self, key: K) -> Trajectory:
        return self._trajectories[key]

    def __len__(self) -> int:
        return len(self._trajectories)

    def __iter__(self) -> Iterator[K]:
        return iter(self._trajectories)

    def add_trajectories(self, items: Iterable[tuple[K, Trajectory]]) -> None:
        """Add (key, trajectory) pairs, except for empty games, and evict the oldest beyond the capacity."""
        self._trajectories |= {key: trajectory for key, trajectory in items if len(trajectory.moves)}
        for key in list(self._trajectories)[: -self._capacity]:
            del self._trajectories[key]
        self._rebuild_groups()

    def remove_trajectories(self, keys: Collection[K]) -> None:
        """Remove the trajectories of `keys`, which must all be present."""
        for key in keys:
            del self._trajectories[key]
        if keys:
            self._rebuild_groups()

    def _rebuild_groups(self) -> None:
        trajectories_by_size: dict[int, list[Trajectory]] = {}
        for trajectory in self._trajectories.values():
            trajectories_by_size.setdefault(trajectory.setup.size, []).append(trajectory)
        self._groups_by_size = {
            size: _BoardSizeGroup(
                trajectories, np.cumsum([0, *(len(trajectory.moves) for trajectory in trajectories)])
            )
            for size, trajectories in trajectories_by_size.items()
        }

    def sample_positions(
        self, count: int, rng: np.random.Generator, chunk_size: int = 8
    ) -> list[tuple[Trajectory, int]]:
        """Return about `count` (trajectory, ply) pairs, in chunks of `chunk_size` with one board size.

        A board size has the weight sqrt(games) / size, which oversamples rare and small sizes.
        """
        if not self._groups_by_size or count < 1:
            return []
        groups = self._groups_by_size
        weights = np.array([len(group.trajectories) ** 0.5 / size for size, group in groups.items()])
        # Systematic sampling of each size's number of chunks.
        chunk_bounds = np.floor(np.cumsum([0, *weights]) / weights.sum() * count / chunk_size + rng.random())
        positions = []
        for (trajectories, ply_offsets), chunk_count in zip(
            groups.values(), np.diff(chunk_bounds), strict=True
        ):
            flat_indices = rng.integers(ply_offsets[-1], size=chunk_size * int(chunk_count))
            game_indices = ply_offsets.searchsorted(flat_indices, "right") - 1
            plies = (flat_indices - ply_offsets[game_indices]).tolist()
            positions += [(trajectories[index], ply) for index, ply in zip(game_indices, plies, strict=True)]
        return positions
