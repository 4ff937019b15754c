"""`kibitz service search`."""

import asyncio
import hmac

from kibitz.adapters.onnx_runtime import load_model
from kibitz.adapters.triton import TritonClient
from kibitz.advisor.deadlines import DeadlinePolicy
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.pipelining import PipelinedScheduler
from kibitz.advisor.routing import warm_up_game
from kibitz.agents.registry import create_agent
from kibitz.errors import UnauthenticatedError
from kibitz.games.registry import GAMES
from kibitz.internal.v1 import search_pb2 as pb
from kibitz.storage.registry import ModelRegistry
from kibitz.wire.codecs import preload_codec
from kibitz.wire.search import TENANT_HEADER
from kibitz_services.runtime.observability import tracing
from kibitz_services.runtime.periodic import PeriodicTask, wait_until
from kibitz_services.runtime.precompile import compile_all_games
from kibitz_services.runtime.rpc.context import RequestContext, parse_bearer_token
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter
from kibitz_services.runtime.search_key import SearchKey
from kibitz_services.runtime.service import Service
from kibitz_services.runtime.serving.instrumented import InstrumentedEngine
from kibitz_services.runtime.serving.model_watcher import ModelWatcher
from kibitz_services.search.handlers import SearchHandlers
from kibitz_services.search.model_loader import HybridModelLoader

DEADLINE_POLICY = DeadlinePolicy(applies_margins=False)


async def serve(service: Service) -> None:
    """Run the search service. It is ready once it has read the registry, even if Triton is down."""
    settings, database = service.settings, service.open_database()
    registry, search_key = ModelRegistry(database), SearchKey(database)
    limiter = ConcurrencyLimiter("search", settings.most_in_hand)  # the maximum in-flight permits
    triton_endpoint = settings.create_endpoint(settings.triton)
    triton = TritonClient(triton_endpoint, tracing.get_current_traceparent)
    model_loader = HybridModelLoader(registry, triton, settings.placement, 2 * settings.poll_seconds)
    watcher = ModelWatcher(registry, settings.play_settings, model_loader.load_model)
    engine = InstrumentedEngine(watcher.router, DEADLINE_POLICY, PipelinedScheduler)
    service.resources.callback(engine.close)

    def poll_registry() -> None:
        search_key.refresh()
        watcher.sync_models()

    def authenticate_gateway(context: RequestContext) -> None:
        token = parse_bearer_token(context.headers).encode(errors="replace")
        if not hmac.compare_digest(token, search_key.value.encode()):
            raise UnauthenticatedError("only a gateway on the same database may call the search service")
        context.tenant, context.limiter = context.headers.get(TENANT_HEADER, ""), limiter

    def warm_up_kernels() -> None:
        for game_name, game in GAMES.items():
            agent = create_agent(game_name, load_model(game), settings.play_settings)
            preload_codec(game.name)
            warm_up_game(game, VersionedAgent(agent, ""))

    async def warm_up() -> None:
        await compile_all_games()
        await asyncio.to_thread(warm_up_kernels)
        await wait_until(lambda: watcher.router.routes.keys() == GAMES.keys())
        model_loader.is_starting = False

    service.resources.enter_context(
        PeriodicTask("following the registry", poll_registry, settings.poll_seconds)
    )
    service.add_grpc_services(
        pb.DESCRIPTOR, {"Think": SearchHandlers(engine).run_search}, authenticate_gateway
    )
    await service.run(warm_up())
