"""`kibitz service gateway`."""

import asyncio
import contextlib

from kibitz.advisor.routing import warm_up_game
from kibitz.games.registry import GAMES
from kibitz.storage.dataset import Dataset
from kibitz.storage.registry import ModelRegistry
from kibitz.wire.codecs import preload_codec
from kibitz_services.gateway.app import add_public_api
from kibitz_services.gateway.conflict_check import CheckedKafkaSink, ConflictCheck
from kibitz_services.gateway.remote_engine import RemoteEngine
from kibitz_services.runtime.periodic import PeriodicTask, wait_until
from kibitz_services.runtime.precompile import compile_all_games
from kibitz_services.runtime.search_key import SearchKey
from kibitz_services.runtime.service import Service


async def serve(service: Service) -> None:
    """Run the gateway. It is ready once it has read the keys: without search, the heuristic answers."""
    settings, database = service.settings, service.open_database()
    kafka, registry = settings.open_kafka(), ModelRegistry(database)
    search_key = SearchKey(database)
    engine = RemoteEngine(settings.create_endpoint(settings.search), search_key)
    service.resources.push_async_callback(engine.close)
    conflict_check = ConflictCheck(Dataset(database).find_conflicts)
    service.resources.enter_context(
        PeriodicTask("checking game ids", conflict_check.run_lookup, 0, stop_timeout_seconds=1)
    )
    available_models: dict[str, tuple[str, ...]] = {}

    def poll_registry() -> None:
        search_key.refresh()
        for deployment in registry.get_deployments().values():
            available_models[deployment.game] = (deployment.live, *deployment.offered)

    def open_sink() -> CheckedKafkaSink:
        return service.resources.enter_context(contextlib.closing(CheckedKafkaSink(kafka, conflict_check)))

    def warm_up_kernels() -> None:
        for game in GAMES.values():
            preload_codec(game.name)
            warm_up_game(game)

    async def warm_up() -> None:
        await compile_all_games()
        await asyncio.to_thread(warm_up_kernels)
        await wait_until(lambda: authenticator.is_loaded and search_key.value)

    authenticator = add_public_api(service, engine, lambda: available_models, open_sink, database, registry)
    service.resources.enter_context(
        PeriodicTask("following the registry", poll_registry, settings.poll_seconds)
    )
    await service.run(warm_up())
