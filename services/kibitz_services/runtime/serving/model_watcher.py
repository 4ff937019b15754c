"""Keeps a `ModelRouter` in sync with the model registry, so that a deployment needs no restart."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.agents.registry import create_agent
from kibitz.errors import KibitzError
from kibitz.failure_logger import FailureLogger
from kibitz.games.contract import Game
from kibitz.games.registry import GAMES
from kibitz.models.card_model import Model
from kibitz.records.messages import Lineup
from kibitz.settings import PlaySettings
from kibitz.storage.registry import ModelRegistry
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.serving.instrumented import InstrumentedRuntime

log = logging.getLogger(__name__)

ModelLoader = Callable[[Game, str], Model | None]
"""Loads a model by its version, or returns None if the model is not ready to serve yet."""


def _update_model_metrics(game_name: str, routes: ModelRoutes, previous_versions: Iterable[str]) -> None:
    live, canary = routes.live.model_version, routes.canary.model_version if routes.canary else ""
    for version in previous_versions:
        metrics.MODEL_TRAFFIC_FRACTION.remove(game_name, version)
    metrics.MODEL_TRAFFIC_FRACTION.labels(game_name, live).set(1 - routes.canary_fraction)
    if canary:
        metrics.MODEL_TRAFFIC_FRACTION.labels(game_name, canary).set(routes.canary_fraction)
    log.info("model deployment changed", extra={"live": live, "canary": canary})


class ModelWatcher:
    """Loads the models that the registry deploys, and publishes their agents in `router`."""

    def __init__(self, registry: ModelRegistry, settings: PlaySettings, load_model: ModelLoader) -> None:
        self.router = ModelRouter()
        self._registry, self._settings, self._load_model = registry, settings, load_model
        self._failure_loggers: dict[str, FailureLogger] = {}  # by model version

    def sync_models(self, games: Iterable[Game] = GAMES.values()) -> None:
        """Update the routes of `games`.

        If a live model cannot be loaded, the game keeps its routes. Any other such model is left out.
        """
        deployments = self._registry.get_deployments()
        for game in games:
            self._sync_game(game, deployments[game.name])

    def _sync_game(self, game: Game, deployment: Lineup) -> None:
        old_routes = self.router.routes.get(game.name)
        old_agents = (old_routes.live, old_routes.canary, *old_routes.offered) if old_routes else ()
        agents = {agent.model_version: agent for agent in old_agents if agent}
        live = agents.get(deployment.live) or self._load_agent(game, deployment.live)
        if live is None:
            return
        agents[deployment.live] = live
        for version in (deployment.canary, *deployment.offered):
            if version and version not in agents and (agent := self._try_load_agent(game, version)):
                agents[version] = agent
        canary = agents.get(deployment.canary)
        offered = tuple(agents[version] for version in deployment.offered if version in agents)
        routes = ModelRoutes(live, canary, deployment.canary_share if canary else 0.0, offered)
        if routes != old_routes:
            created_at = self._registry.get_creation_time_seconds(deployment.live)
            metrics.MODEL_ADDED_TIMESTAMP.labels(game.name).set(created_at)
            self.router.routes[game.name] = routes
            _update_model_metrics(game.name, routes, agents)

    def _try_load_agent(self, game: Game, version: str) -> VersionedAgent | None:
        failure_logger = self._failure_loggers.setdefault(version, FailureLogger(f"the model {version}"))
        try:
            agent = self._load_agent(game, version)
        except KibitzError as error:
            failure_logger.record_failure(error)
            return None
        failure_logger.record_recovery()
        return agent

    def _load_agent(self, game: Game, version: str) -> VersionedAgent | None:
        if (model := self._load_model(game, version)) is None:
            return None
        instrumented_model = replace(model, runtime=InstrumentedRuntime(game.name, model.runtime))
        return VersionedAgent(create_agent(game.name, instrumented_model, self._settings), version)
