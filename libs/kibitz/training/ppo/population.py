"""Population training: frozen players take some seats in self-play, and their moves train no policy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kibitz.errors import KibitzError
from kibitz.models.manifest import ModelFiles
from kibitz.search.evaluator import HeuristicEvaluator
from kibitz.training.devices import sample_uniforms
from kibitz.training.ppo.frozen_models import FrozenModel, HostModel, open_frozen_model
from kibitz.training.ppo.ragged import compute_row_maxima, sum_rows
from kibitz.training.ppo.tensor_game import Positions, ScriptedPlayer, TensorGame

PAST_VERSIONS_NAME, HEURISTIC_NAME, BUNDLED_MODEL_NAME = "past", "rules", "bundled"
MAX_POPULATION_FRACTION = 0.9  # the learner must keep some seats

type MemberPolicy = Callable[[Positions], Tensor]
"""Returns a probability for each legal move. Where all are 0, the learner's policy decides."""


def _get_scripted_probabilities(player: ScriptedPlayer, positions: Positions) -> Tensor:
    return (positions.moves == player.choose_moves(positions.states)[positions.row_indices]).float()


def _get_model_probabilities(model: FrozenModel, positions: Positions) -> Tensor:
    probabilities = model.evaluate_policy(positions).log_probabilities.exp()
    if not isinstance(model, HostModel):
        return probabilities
    # The scores of the heuristic or of a DQN rank the moves, but are not a strategy to sample from.
    row_indices, row_count = positions.row_indices, len(positions.states)
    row_maxima = compute_row_maxima(probabilities, row_indices, row_count)
    is_best = (probabilities == row_maxima[row_indices]).float()
    return is_best / sum_rows(is_best, row_indices, row_count)[row_indices]


def _create_member_policies(
    game: TensorGame, name: str, past_versions: Sequence[FrozenModel], device: torch.device
) -> list[MemberPolicy]:
    if name in game.scripted_players:
        return [partial(_get_scripted_probabilities, game.scripted_players[name])]
    if name == PAST_VERSIONS_NAME and past_versions:
        return [partial(_get_model_probabilities, model) for model in past_versions]
    if name == HEURISTIC_NAME:
        return [partial(_get_model_probabilities, HostModel(game, HeuristicEvaluator(game.game)))]
    if name != BUNDLED_MODEL_NAME and not Path(name).is_dir():
        names = [*game.scripted_players, HEURISTIC_NAME, BUNDLED_MODEL_NAME]
        names += [PAST_VERSIONS_NAME] * (name != PAST_VERSIONS_NAME)
        raise KibitzError(
            f"population member {name!r} is not a model directory, nor one of {', '.join(names)}"
        )
    files = ModelFiles.read(game.game, None if name == BUNDLED_MODEL_NAME else Path(name))
    return [partial(_get_model_probabilities, open_frozen_model(game, files, device))]


class Population:
    """The members that `fractions` names, and the game's scripted players unless it sets theirs to 0."""

    def __init__(
        self,
        game: TensorGame,
        fractions: Mapping[str, float],
        device: torch.device,
        past_versions: Sequence[FrozenModel] = (),
    ) -> None:
        """`past_versions` share the fraction of `past`. Raises KibitzError for invalid `fractions`."""
        defaults = {name: player.default_fraction for name, player in game.scripted_players.items()}
        fractions = {name: fraction for name, fraction in (defaults | dict(fractions)).items() if fraction}
        if round(total := sum(fractions.values()), 6) > MAX_POPULATION_FRACTION:
            raise KibitzError(
                f"the population {fractions} takes {total:g} of the seats; "
                f"the maximum is {MAX_POPULATION_FRACTION}"
            )
        self._game = game
        self._policies: list[MemberPolicy] = []
        member_fractions: list[float] = []
        for name, fraction in fractions.items():
            policies = _create_member_policies(game, name, past_versions, device)
            self._policies += policies
            member_fractions += [fraction / len(policies)] * len(policies)
        self._cumulative_fractions = torch.tensor(member_fractions, device=game.device).cumsum(0)

    def sample_members(self, table_count: int, seat_count: int, rng: np.random.Generator) -> Tensor:
        """Return a member's index for each seat of each table. The index after the last is the learner."""
        uniforms = sample_uniforms(table_count * seat_count, rng, self._game.device)
        return torch.bucketize(uniforms, self._cumulative_fractions, right=True).view(table_count, seat_count)

    def apply_member_policies(
        self, member_indices: Tensor, positions: Positions, probabilities: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the learner's `probabilities` with those of each member to move, and an on-policy mask."""
        seats = self._game.get_current_players(positions.states)
        current_members = member_indices.gather(1, seats[:, None])[:, 0]
        member_probabilities = torch.zeros_like(probabilities)
        for member_index, policy in enumerate(self._policies):
            if len(indices := (current_members == member_index).nonzero()[:, 0]):
                member_positions, move_indices = positions.select_rows(indices)
                member_probabilities[move_indices] = policy(member_positions)
        is_on_policy = sum_rows(member_probabilities, positions.row_indices, len(seats)) == 0
        return probabilities.where(is_on_policy[positions.row_indices], member_probabilities), is_on_policy
