"""The handlers of DatasetService and ModelService, independent of the transport."""

import asyncio
import functools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable

from kibitz.advisor.time_slicing import call_in_time_slice
from kibitz.advisor.validation import check_range
from kibitz.errors import DatabaseError, InvalidRequestError, UnavailableError
from kibitz.games.registry import get_game
from kibitz.records.messages import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE
from kibitz.records.validation import check_required_game_id
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.registry import ModelRegistry
from kibitz.storage.tenants import TenantStore
from kibitz.v1 import dataset_pb2, models_pb2
from kibitz.wire.dataset import encode_tenant
from kibitz.wire.models import encode_lineup, encode_models
from kibitz.wire.new_records import create_submitted_game_event
from kibitz_services.gateway.batch_writer import BatchWriter
from kibitz_services.runtime.permits import run_with_permit
from kibitz_services.runtime.rpc.context import RequestContext

log = logging.getLogger(__name__)

QUERY_TIMEOUT_SECONDS = 10
# Two reads and one write per tenant leave a pooled connection, and most threads, to the other tenants.
MAX_READS_PER_TENANT = 2


async def _run_query[**P, T](query: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await _wait_for_query(asyncio.to_thread(query, *args, **kwargs))


async def _query_with_permit[T](permit: asyncio.Lock | asyncio.Semaphore, query: Callable[[], T]) -> T:
    return await _wait_for_query(run_with_permit(permit, lambda: asyncio.to_thread(query)))


async def _wait_for_query[T](query: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
            return await query
    except DatabaseError as error:
        log.warning("database query failed", extra={"cause": str(error)})
        raise
    except TimeoutError:
        raise UnavailableError(f"the database did not respond within {QUERY_TIMEOUT_SECONDS} s") from None


class DatasetHandlers:
    """Records, reads and deletes a tenant's games. Queries run on threads, under per-tenant limits."""

    def __init__(self, database: Database, writer: BatchWriter) -> None:
        self._dataset, self._tenant_store, self._writer = Dataset(database), TenantStore(database), writer
        self._read_permits = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(MAX_READS_PER_TENANT)
        )
        self._write_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def _run_read[T](self, query: Callable[..., T], tenant: str, *args: object) -> T:
        return await _query_with_permit(self._read_permits[tenant], lambda: query(tenant, *args))

    async def _run_write[T](self, query: Callable[..., T], tenant: str, *args: object, **kwargs: object) -> T:
        return await _query_with_permit(self._write_locks[tenant], lambda: query(tenant, *args, **kwargs))

    async def record_game(
        self, request: dataset_pb2.RecordGameRequest, context: RequestContext
    ) -> dataset_pb2.RecordGameResponse:
        event = await call_in_time_slice(
            context.tenant, functools.partial(create_submitted_game_event, context.tenant), request.record
        )
        event.traceparent = context.traceparent
        await self._writer.write_game(event)
        return dataset_pb2.RecordGameResponse(points=event.game.points)

    async def get_game(
        self, request: dataset_pb2.GetGameRequest, context: RequestContext
    ) -> dataset_pb2.GetGameResponse:
        check_required_game_id(request.game_id)
        game = await self._run_read(self._dataset.get_game, context.tenant, request.game_id)
        return dataset_pb2.GetGameResponse(game=game)

    async def list_games(
        self, request: dataset_pb2.ListGamesRequest, context: RequestContext
    ) -> dataset_pb2.ListGamesResponse:
        page_size = request.page_size or DEFAULT_PAGE_SIZE
        game_name = request.game and get_game(request.game, "game").name
        check_range("page_size", page_size, 1, MAX_PAGE_SIZE)
        return await self._run_read(
            self._dataset.list_games, context.tenant, game_name, page_size, request.page_token
        )

    async def delete_game(
        self, request: dataset_pb2.DeleteGameRequest, context: RequestContext
    ) -> dataset_pb2.DeleteGameResponse:
        check_required_game_id(request.game_id)
        await self._run_write(self._dataset.delete_game, context.tenant, request.game_id)
        return dataset_pb2.DeleteGameResponse()

    async def list_conflicts(
        self, request: dataset_pb2.ListConflictsRequest, context: RequestContext
    ) -> dataset_pb2.ListConflictsResponse:
        page_size = request.page_size or DEFAULT_PAGE_SIZE
        check_range("page_size", page_size, 1, MAX_PAGE_SIZE)
        return await self._run_read(
            self._dataset.list_conflicts, context.tenant, page_size, request.page_token
        )

    async def get_tenant(
        self, _: dataset_pb2.GetTenantRequest, context: RequestContext
    ) -> dataset_pb2.GetTenantResponse:
        tenant = await self._run_read(self._tenant_store.get_tenant, context.tenant)
        return dataset_pb2.GetTenantResponse(tenant=encode_tenant(tenant))

    async def set_training(
        self, request: dataset_pb2.SetTrainingRequest, context: RequestContext
    ) -> dataset_pb2.SetTrainingResponse:
        if not request.HasField("training"):
            raise InvalidRequestError("training", "is missing; set it to true or false")
        tenant = await self._run_write(
            self._tenant_store.update_tenant, context.tenant, training=request.training
        )
        return dataset_pb2.SetTrainingResponse(tenant=encode_tenant(tenant))


class ModelHandlers:
    """Lists and deploys the models that all tenants share."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry = registry

    async def list_models(
        self, request: models_pb2.ListModelsRequest, _: RequestContext
    ) -> models_pb2.ListModelsResponse:
        return encode_models(await _run_query(self._registry.list_models))

    async def promote_model(
        self, request: models_pb2.PromoteModelRequest, _: RequestContext
    ) -> models_pb2.PromoteModelResponse:
        deployment = await _run_query(self._registry.promote_model, request.version, pin=request.pin)
        return models_pb2.PromoteModelResponse(lineup=encode_lineup(deployment))

    async def set_canary(
        self, request: models_pb2.SetCanaryRequest, _: RequestContext
    ) -> models_pb2.SetCanaryResponse:
        deployment = await _run_query(self._registry.set_canary, request.version, request.share)
        return models_pb2.SetCanaryResponse(lineup=encode_lineup(deployment))

    async def offer_model(
        self, request: models_pb2.OfferModelRequest, _: RequestContext
    ) -> models_pb2.OfferModelResponse:
        deployment = await _run_query(self._registry.offer_model, request.version, withdraw=request.withdraw)
        return models_pb2.OfferModelResponse(lineup=encode_lineup(deployment))

    async def roll_back(
        self, request: models_pb2.RollBackRequest, _: RequestContext
    ) -> models_pb2.RollBackResponse:
        deployment = await _run_query(self._registry.roll_back, request.version)
        return models_pb2.RollBackResponse(lineup=encode_lineup(deployment))
