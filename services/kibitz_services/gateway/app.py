"""Adds the public API to a service. Deployments differ only in their engine and their event sink."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Protocol

from kibitz.advisor.admission import AvailableModels, Engine
from kibitz.errors import ConflictError, UnavailableError
from kibitz.records.messages import Scope
from kibitz.storage import sqlite_erasure
from kibitz.storage.database import Database
from kibitz.storage.registry import ModelRegistry
from kibitz.v1 import advisor_pb2, dataset_pb2, models_pb2, review_pb2
from kibitz.v1.events_pb2 import DecisionEvent, GameEvent
from kibitz_services.gateway import batch_writer, decision_log, http_api, http_console
from kibitz_services.gateway.advisor_handlers import AdvisorHandlers
from kibitz_services.gateway.authentication import Authenticator
from kibitz_services.gateway.rate_limits import RateLimiter
from kibitz_services.gateway.review_handlers import ReviewHandlers
from kibitz_services.gateway.storage_handlers import DatasetHandlers, ModelHandlers
from kibitz_services.gateway.stream_handlers import StreamHandlers
from kibitz_services.runtime.periodic import PeriodicTask
from kibitz_services.runtime.rpc.context import Handler, RequestContext, parse_bearer_token
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter
from kibitz_services.runtime.service import Service

_SCOPES_BY_PROTO_FILE = {
    advisor_pb2.DESCRIPTOR: Scope.PLAY,
    review_pb2.DESCRIPTOR: Scope.PLAY,
    dataset_pb2.DESCRIPTOR: Scope.RECORD,
    models_pb2.DESCRIPTOR: Scope.ADMIN,
}
_SCOPES_BY_METHOD = {
    method.name: scope
    for proto_file, scope in _SCOPES_BY_PROTO_FILE.items()
    for service in proto_file.services_by_name.values()
    for method in service.methods
}


class EventSink(Protocol):
    """Stores games and decision logs, in the dataset or in Kafka. A write returns once it is durable."""

    def add_games(self, events: Sequence[GameEvent]) -> Sequence[ConflictError | None]:
        """Write `events`, and return for each a conflict with a stored game, or None."""
        ...

    def add_decisions(self, events: Sequence[DecisionEvent]) -> int:
        """Write `events`, and return how many are known to exceed their game's limit on logs."""
        ...


def _start_writers(
    service: Service, open_sink: Callable[[], EventSink]
) -> tuple[batch_writer.BatchWriter, decision_log.DecisionLog]:
    game_writer = batch_writer.BatchWriter(open_sink().add_games)
    log_writer = decision_log.DecisionLog(open_sink().add_decisions)

    def drain_decision_log() -> None:
        with contextlib.suppress(UnavailableError):
            log_writer.drain()

    service.resources.callback(drain_decision_log)
    service.resources.enter_context(
        PeriodicTask("recording games", game_writer.write_batch, batch_writer.BATCH_WINDOW_SECONDS)
    )
    service.resources.enter_context(
        PeriodicTask("logging decisions", log_writer.flush, decision_log.FLUSH_INTERVAL_SECONDS)
    )
    return game_writer, log_writer


def _build_handler_map(
    advisor: AdvisorHandlers, dataset: DatasetHandlers, models: ModelHandlers
) -> dict[str, Handler]:
    return {
        "Decide": advisor.decide,
        "BatchDecide": advisor.batch_decide,
        "ReviewGame": ReviewHandlers(advisor).review_game,
        "ListRules": advisor.list_rules,
        "RecordGame": dataset.record_game,
        "GetGame": dataset.get_game,
        "ListGames": dataset.list_games,
        "DeleteGame": dataset.delete_game,
        "ListConflicts": dataset.list_conflicts,
        "GetTenant": dataset.get_tenant,
        "SetTraining": dataset.set_training,
        "ListModels": models.list_models,
        "PromoteModel": models.promote_model,
        "SetCanary": models.set_canary,
        "OfferModel": models.offer_model,
        "RollBack": models.roll_back,
    }


def add_public_api(
    service: Service,
    engine: Engine,
    get_available_models: Callable[[], AvailableModels],
    open_sink: Callable[[], EventSink],
    database: Database,
    registry: ModelRegistry,
) -> Authenticator:
    """Add the gRPC services, the HTTP routes and the console to `service`, and start their background tasks.

    The service must not report ready until the returned authenticator's `is_loaded` is true.
    """
    settings, authenticator = service.settings, Authenticator(database, service.settings)
    authenticator.check_bind_address()
    service.resources.enter_context(
        PeriodicTask("reading the keys", authenticator.refresh, settings.poll_seconds)
    )
    if database.is_sqlite and settings.is_first_worker:
        truncate_wal = sqlite_erasure.WalTruncator(database).truncate_if_stale
        service.resources.enter_context(
            PeriodicTask("truncating the WAL", truncate_wal, sqlite_erasure.WAL_TRUNCATION_INTERVAL_SECONDS)
        )
    # One limiter per scope, so that games that are waiting for Kafka cannot use up the permits of Decide.
    # `most_in_hand` is the maximum number of in-flight permits.
    limiters = {scope: ConcurrencyLimiter(scope, settings.most_in_hand) for scope in Scope}
    decision_rate_limiter = RateLimiter("decisions", authenticator.get_tenant_config)
    dataset_rate_limiter = RateLimiter("dataset_calls", authenticator.get_tenant_config)
    scopes_by_method = dict(_SCOPES_BY_METHOD)

    def authorize_request(context: RequestContext) -> None:
        scope = scopes_by_method[context.method]
        context.tenant = authenticator.authorize_scope(parse_bearer_token(context.headers), scope)
        context.limiter = limiters[scope]
        context.start_span()
        if scope == Scope.RECORD:
            dataset_rate_limiter.acquire(context.tenant, 1, context.received_at)

    game_writer, log_writer = _start_writers(service, open_sink)
    advisor = AdvisorHandlers(
        engine, get_available_models, log_writer, decision_rate_limiter, service.queue_monitor
    )
    handlers = _build_handler_map(advisor, DatasetHandlers(database, game_writer), ModelHandlers(registry))
    app, interceptor = service.create_http_app(), service.wrap_interceptor(authorize_request)
    streams = StreamHandlers(advisor, interceptor)
    service.stop_callbacks.append(streams.stop_streams)
    grpc_handlers = handlers | {"StreamDecide": streams.stream_decide}
    for proto_file in _SCOPES_BY_PROTO_FILE:
        service.add_grpc_services(proto_file, grpc_handlers, authorize_request)

    http_handlers = handlers | {"BatchDecide": http_api.create_json_batch_handler(advisor)}
    http_api.add_routes(app, http_handlers, interceptor, authenticator)
    if settings.ops_port is None:
        http_api.add_metrics_route(app, authenticator)
    if settings.console:  # last, as routes are matched in order
        http_console.add_console_routes(
            app, service, handlers, interceptor, scopes_by_method, authenticator, database, registry
        )
    return authenticator
