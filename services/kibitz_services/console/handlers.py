"""The console's private calls, and the scope that each requires."""

from collections.abc import Callable
from typing import Any

from pydantic import HttpUrl

from kibitz.records.messages import Scope
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.registry import ModelRegistry
from kibitz_services.console.beliefs import BeliefPredictor
from kibitz_services.console.metrics_snapshot import collect_metrics_snapshot
from kibitz_services.console.model_history import load_model_histories
from kibitz_services.console.play import PlayHandlers
from kibitz_services.console.replays import describe_replay
from kibitz_services.console.requests import ApiCaller, run_in_thread, run_in_thread_with_tenant_lock
from kibitz_services.console.snippets import ServerAddress
from kibitz_services.console.tokens import SessionTokenCodec
from kibitz_services.console.uploads import UploadParser
from kibitz_services.games.console import Json
from kibitz_services.runtime.rpc.context import Handler, RequestContext

GROWTH_CHART_INTERVAL_COUNT = 60


def build_console_handlers(
    call_api: ApiCaller,
    database: Database,
    registry: ModelRegistry,
    get_server_address: Callable[[HttpUrl], ServerAddress],
) -> dict[str, tuple[Scope, Handler]]:
    """Return each call's scope and handler, by name. All take JSON but `upload`: (file name, content)."""
    play_handlers = PlayHandlers(call_api, SessionTokenCodec(database), get_server_address)
    predictor, dataset = BeliefPredictor(registry), Dataset(database)

    async def get_dataset_growth(_: Any, context: RequestContext) -> Json:
        series = await run_in_thread(
            dataset.compute_game_count_series, context.tenant, GROWTH_CHART_INTERVAL_COUNT
        )
        return {"times": [microseconds // 1000 for microseconds in series.times], "totals": series.totals}

    def wrap_with_tenant_lock(function: Callable[[Any], Json]) -> Handler:
        return lambda document, context: run_in_thread_with_tenant_lock(context.tenant, function, document)

    return {
        "deal": (Scope.PLAY, play_handlers.deal_game),
        "dealNext": (Scope.PLAY, play_handlers.deal_next_game),
        "resume": (Scope.PLAY, play_handlers.resume_game),
        "move": (Scope.PLAY, play_handlers.play_user_move),
        "botMove": (Scope.PLAY, play_handlers.play_bot_move),
        "hint": (Scope.PLAY, play_handlers.get_hint),
        "upload": (Scope.PLAY, UploadParser().parse_file),
        "replay": (Scope.PLAY, wrap_with_tenant_lock(describe_replay)),
        "beliefs": (Scope.PLAY, wrap_with_tenant_lock(predictor.predict_beliefs)),
        "datasetGrowth": (Scope.RECORD, get_dataset_growth),
        "modelHistories": (
            Scope.ADMIN,
            lambda document, _: run_in_thread(load_model_histories, registry, document),
        ),
        "metrics": (Scope.ADMIN, lambda *_: run_in_thread(collect_metrics_snapshot)),
    }
