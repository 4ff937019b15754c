"""DouDizhu's plugin."""

from kibitz.agents.types import Agent
from kibitz.games.added import GamePlugin
from kibitz.games.doudizhu.baselines import BaselineFamily
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.table import DoudizhuTable
from kibitz.games.doudizhu.validation.view import parse_views
from kibitz.games.doudizhu.view import DoudizhuRecord, DoudizhuView
from kibitz.models.card_model import CARD_FAMILY
from kibitz.models.manifest import BUNDLED_WEIGHTS_DIRECTORY
from kibitz.search.evaluator import Evaluator
from kibitz.settings import PlaySettings


def _create_agent(network: Evaluator, settings: PlaySettings) -> Agent:
    # Importing the agent compiles a large recursive kernel, which a server leaves to its compiler process.
    from kibitz.games.doudizhu.agent import DoudizhuAgent

    return DoudizhuAgent(network, settings)


PLUGIN = GamePlugin(
    DOUDIZHU,
    DoudizhuView,
    DoudizhuRecord,
    BUNDLED_WEIGHTS_DIRECTORY / DOUDIZHU.name,
    create_agent=_create_agent,
    parse_views=parse_views,
    model_families=(CARD_FAMILY, BaselineFamily()),
    create_table=DoudizhuTable,
    training="kibitz.games.doudizhu.training.methods:TRAINING",
    frontend="kibitz_services.games.doudizhu.frontend:FRONTEND",
)
