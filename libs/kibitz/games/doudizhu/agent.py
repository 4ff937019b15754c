"""The DouDizhu agent: the policy network at every level, and search at the expert level."""

from kibitz.agents.policy import LevelConfig, SamplingConfig, apply_policy_output, estimate_move_values
from kibitz.agents.types import AgentContext
from kibitz.games.contract import Views
from kibitz.games.doudizhu.game import DOUDIZHU, is_play_phase
from kibitz.games.doudizhu.kernels.forced_wins import promote_forced_wins
from kibitz.games.doudizhu.kernels.move_filters import get_blunder_mask
from kibitz.games.doudizhu.search import DoudizhuSearch, blend_with_heuristic
from kibitz.levels import Level, Source
from kibitz.models.card_model import Model
from kibitz.search.evaluator import Evaluator, PolicyOutput
from kibitz.search.inference import InferenceCoroutine, request_inference
from kibitz.settings import PlaySettings

_LEVEL_CONFIG = LevelConfig(
    {Level.CASUAL: SamplingConfig(3, 1e-3), Level.NOVICE: SamplingConfig(10, 1e-5)}, get_blunder_mask
)


class DoudizhuAgent:
    def __init__(self, network: Evaluator, settings: PlaySettings) -> None:
        self._network, self._blended_network = network, blend_with_heuristic(network, settings.tree)
        self._search_network = network.search_evaluator if isinstance(network, Model) else network
        self._search = DoudizhuSearch(self._search_network, settings)

    def score_views(
        self, views: Views, level: Level, evaluator: Evaluator | None = None
    ) -> InferenceCoroutine[PolicyOutput]:
        """Implement `BulkAgent`. `evaluator` defaults to the policy network."""
        evaluator = evaluator or self._network
        output = yield from request_inference(evaluator.score_moves, views, evaluator.row_cost)
        if level >= Level.STRONG:
            promote_forced_wins(views, output.offsets, output.moves, output.scores)
        return output

    def __call__(self, context: AgentContext) -> InferenceCoroutine[None]:
        is_expert = context.level == Level.EXPERT
        evaluator = self._blended_network if is_expert and is_play_phase(context.view) else self._network
        policy_output = yield from self.score_views(context.view, context.level, evaluator)
        output, beliefs = apply_policy_output(
            DOUDIZHU, _LEVEL_CONFIG, context, evaluator.source, policy_output
        )
        if context.value_count:
            critic = self._search_network if evaluator.source == Source.NETWORK else evaluator
            output = yield from estimate_move_values(DOUDIZHU, critic, context, output, beliefs)
        if is_expert:
            yield from self._search(context, output, beliefs)
