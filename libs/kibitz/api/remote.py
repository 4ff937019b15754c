"""The gRPC clients. `_UnaryCallFactory` defines each unary method once, for `Client` and `AsyncClient`."""

import asyncio
import concurrent.futures
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, Concatenate, NamedTuple, Self

import grpc
from google.protobuf.message import Message

from kibitz.adapters.grpc_channels import ACCEPTING_HEALTH_SERVICE, Endpoint, build_channel_options
from kibitz.advisor.messages import MAX_BUDGET_MS, Answer, GameRules, Request, Result, check_batch_size
from kibitz.api.decision_stream import MAX_STREAM_SECONDS, AsyncStream, BlockingStream, DecisionStreams
from kibitz.errors import InvalidRequestError, RemoteError
from kibitz.records.messages import (
    DEFAULT_PAGE_SIZE,
    ConflictPage,
    Finding,
    GamePage,
    GameRecord,
    Lineup,
    ModelList,
    ReviewRequest,
    StoredGame,
    Tenant,
)
from kibitz.v1 import advisor_pb2, dataset_pb2, models_pb2, review_pb2
from kibitz.v1.advisor_pb2_grpc import AdvisorServiceStub
from kibitz.v1.dataset_pb2_grpc import DatasetServiceStub
from kibitz.v1.models_pb2_grpc import ModelServiceStub
from kibitz.v1.review_pb2_grpc import ReviewServiceStub
from kibitz.wire.advisor import convert_or_error, decode_answer, decode_result, decode_rules, encode_request
from kibitz.wire.dataset import (
    decode_conflicts,
    decode_game_page,
    decode_stored_game,
    decode_tenant,
    encode_record,
)
from kibitz.wire.models import decode_lineup, decode_models
from kibitz.wire.review import decode_finding, encode_review_request
from kibitz.wire.status import decode_error, decode_rpc_error

DEFAULT_TARGET = "127.0.0.1:50051"
DEFAULT_TIMEOUT_SECONDS = MAX_BUDGET_MS / 1000 + 5
REVIEW_TIMEOUT_SECONDS = 3600
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 16 << 20),  # a full batch with every candidate
    ("grpc.use_local_subchannel_pool", 1),  # or all clients would share one connection, and one worker
    *build_channel_options(
        max_attempts=4,
        initial_backoff_seconds=0.01,
        # Not readiness: behind a single address, a draining replica is the only one that the client sees.
        health_service=ACCEPTING_HEALTH_SERVICE,
        # ModelService is not retried, as a retry could overwrite another caller's change.
        retried_services=[f"kibitz.v1.{name}Service" for name in ("Advisor", "Review", "Dataset")],
    ),
]
_BlockingFuture = concurrent.futures.Future[advisor_pb2.DecideResult | None]
_AsyncFuture = asyncio.Future[advisor_pb2.DecideResult | None]


class _UnaryCall[T](NamedTuple):
    method: Any
    """A method of a blocking or an asyncio stub."""
    request: Message
    decode_response: Callable[[Any], T]


def _decode_tenant_response(response: Any) -> Tenant:
    return decode_tenant(response.tenant)


def _decode_lineup_response(response: Any) -> Lineup:
    return decode_lineup(response.lineup)


class _UnaryCallFactory:
    """Builds the call of each unary client method. Its docstrings are those of the public methods."""

    def __init__(self, channel: Any) -> None:
        self._advisor = AdvisorServiceStub(channel)
        self._dataset = DatasetServiceStub(channel)
        self._models = ModelServiceStub(channel)

    def decide(self, message: advisor_pb2.DecideRequest) -> _UnaryCall[Answer]:
        return _UnaryCall(self._advisor.Decide, message, decode_answer)

    def batch_decide(self, requests: Sequence[Request]) -> _UnaryCall[list[Result]]:
        """Return an Answer or an InvalidRequestError for each of `requests`, in order."""
        check_batch_size(len(requests))
        # A request that cannot be encoded is rejected locally, and the others are still sent.
        encoded = [convert_or_error(encode_request, request) for request in requests]
        valid_messages = [item for item in encoded if isinstance(item, Message)]

        def merge_results(response: advisor_pb2.BatchDecideResponse) -> list[Result]:
            results = map(decode_result, response.results)
            return [next(results) if isinstance(item, Message) else item for item in encoded]

        message = advisor_pb2.BatchDecideRequest(requests=valid_messages)
        return _UnaryCall(self._advisor.BatchDecide, message, merge_results)

    def list_rules(self) -> _UnaryCall[list[GameRules]]:
        """Return each game's levels, rule options and available models."""
        return _UnaryCall(self._advisor.ListRules, advisor_pb2.ListRulesRequest(), decode_rules)

    def record_game(self, record: GameRecord) -> _UnaryCall[list[float]]:
        """Store `record`, and return each seat's points once it is durable. The call is idempotent."""
        message = dataset_pb2.RecordGameRequest(record=encode_record(record))
        return _UnaryCall(self._dataset.RecordGame, message, lambda response: list(response.points))

    def get_game(self, game_id: str) -> _UnaryCall[StoredGame]:
        """Return the stored game `game_id` with its logged decisions."""
        message = dataset_pb2.GetGameRequest(game_id=game_id)
        return _UnaryCall(self._dataset.GetGame, message, lambda response: decode_stored_game(response.game))

    def list_games(
        self, game: str = "", *, page_size: int = DEFAULT_PAGE_SIZE, page_token: str = ""
    ) -> _UnaryCall[GamePage]:
        """Return one page of stored games, newest first. An empty `game` selects all games."""
        message = dataset_pb2.ListGamesRequest(game=game, page_size=page_size, page_token=page_token)
        return _UnaryCall(self._dataset.ListGames, message, decode_game_page)

    def delete_game(self, game_id: str) -> _UnaryCall[None]:
        """Erase the game `game_id` and its decision logs. The id cannot be used again."""
        message = dataset_pb2.DeleteGameRequest(game_id=game_id)
        return _UnaryCall(self._dataset.DeleteGame, message, lambda _: None)

    def list_conflicts(
        self, *, page_size: int = DEFAULT_PAGE_SIZE, page_token: str = ""
    ) -> _UnaryCall[ConflictPage]:
        """Return one page of the games that a cluster acknowledged but could not store, newest first."""
        message = dataset_pb2.ListConflictsRequest(page_size=page_size, page_token=page_token)
        return _UnaryCall(self._dataset.ListConflicts, message, decode_conflicts)

    def get_tenant(self) -> _UnaryCall[Tenant]:
        """Return the settings of the API key's tenant."""
        return _UnaryCall(self._dataset.GetTenant, dataset_pb2.GetTenantRequest(), _decode_tenant_response)

    def set_training(self, training: bool) -> _UnaryCall[Tenant]:
        """Set whether the trainer may train on the tenant's games, and return the tenant's settings."""
        message = dataset_pb2.SetTrainingRequest(training=training)
        return _UnaryCall(self._dataset.SetTraining, message, _decode_tenant_response)

    def list_models(self) -> _UnaryCall[ModelList]:
        """Return the registered models, and those deployed for each game."""
        return _UnaryCall(self._models.ListModels, models_pb2.ListModelsRequest(), decode_models)

    def promote_model(self, version: str, *, pin: bool = False) -> _UnaryCall[Lineup]:
        """Make `version` the live model. With `pin`, the trainer does not replace it."""
        message = models_pb2.PromoteModelRequest(version=version, pin=pin)
        return _UnaryCall(self._models.PromoteModel, message, _decode_lineup_response)

    def set_canary(self, version: str, share: float) -> _UnaryCall[Lineup]:
        """Route the fraction `share` of games to `version`. A `share` of 0 removes the canary."""
        message = models_pb2.SetCanaryRequest(version=version, share=share)
        return _UnaryCall(self._models.SetCanary, message, _decode_lineup_response)

    def offer_model(self, version: str, *, withdraw: bool = False) -> _UnaryCall[Lineup]:
        """Let requests select `version` with their `model` field or, with `withdraw`, stop doing so."""
        message = models_pb2.OfferModelRequest(version=version, withdraw=withdraw)
        return _UnaryCall(self._models.OfferModel, message, _decode_lineup_response)

    def roll_back(self, version: str) -> _UnaryCall[Lineup]:
        """Undo the promotion of `version`, which must be the live model."""
        message = models_pb2.RollBackRequest(version=version)
        return _UnaryCall(self._models.RollBack, message, _decode_lineup_response)


class _ResumableReview:
    """Tracks a review stream's progress, as gRPC retries a stream only until its first message."""

    def __init__(self, method: Any, request: ReviewRequest) -> None:
        self._method = method
        self._request = request
        self._has_progressed = False

    def start_call(self) -> Any:
        """Start a call for the plies that have no finding yet."""
        self._has_progressed = False
        return self._method(encode_review_request(self._request))

    def process_response(self, response: review_pb2.ReviewGameResponse) -> Finding:
        self._request = replace(self._request, first_ply=response.ply + 1)
        self._has_progressed = True
        return decode_finding(response)

    def raise_unless_resumable(self, rpc_error: grpc.RpcError) -> None:
        error = decode_rpc_error(rpc_error)
        if not self._has_progressed or error.code not in ("UNAVAILABLE", "CANCELLED"):
            raise error from None


class _BaseClient:
    _grpc_module: ModuleType
    _stream_type: type[BlockingStream | AsyncStream]

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        api_key: str = "",
        timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
        credentials: grpc.ChannelCredentials | None = None,
        server_name: str = "",
    ) -> None:
        api_key = api_key.strip()
        if not (api_key.isascii() and api_key.isprintable()):  # gRPC's own error would contain the key
            raise InvalidRequestError("api_key", "has a character that is not printable ASCII")
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else None
        self._timeout_seconds = timeout
        endpoint = Endpoint(target, credentials, server_name)
        self._channel = endpoint.open_channel(_CHANNEL_OPTIONS, self._grpc_module)
        self._call_factory = _UnaryCallFactory(self._channel)
        self._review_method = functools.partial(
            ReviewServiceStub(self._channel).ReviewGame,
            timeout=REVIEW_TIMEOUT_SECONDS,
            metadata=self._metadata,
        )
        start_stream = functools.partial(
            AdvisorServiceStub(self._channel).StreamDecide,
            timeout=None if timeout is None else timeout + MAX_STREAM_SECONDS,
            metadata=self._metadata,
        )
        self._streams = DecisionStreams(functools.partial(self._stream_type, start_stream))
        self._is_closed = False

    def _invoke(self, call: _UnaryCall[Any], elapsed_seconds: float = 0.0) -> Any:
        timeout = None if self._timeout_seconds is None else self._timeout_seconds - elapsed_seconds
        return call.method(call.request, timeout=timeout, metadata=self._metadata)

    def _decode_streamed_result(self, result: advisor_pb2.DecideResult | None) -> Answer | None:
        """Return the answer, or raise its error. None calls for a unary call, which gRPC retries."""
        if result is not None and result.HasField("answer"):
            return decode_answer(result.answer)
        if self._is_closed and result is None:
            raise RemoteError("CANCELLED", "the client was closed")
        if result is None or (error := decode_error(result.error)).code == "UNAVAILABLE":
            return None
        raise error


def _make_timeout_error() -> RemoteError:
    return RemoteError("DEADLINE_EXCEEDED", "Deadline Exceeded")


def _run_blocking_call[T](client: _BaseClient, call: _UnaryCall[T], elapsed_seconds: float = 0.0) -> T:
    try:
        response = client._invoke(call, elapsed_seconds)
    except grpc.RpcError as rpc_error:
        raise decode_rpc_error(rpc_error) from None
    return call.decode_response(response)


async def _run_async_call[T](client: _BaseClient, call: _UnaryCall[T], elapsed_seconds: float = 0.0) -> T:
    try:
        response = await client._invoke(call, elapsed_seconds)
    except grpc.RpcError as rpc_error:
        raise decode_rpc_error(rpc_error) from None
    return call.decode_response(response)


def _make_blocking_method[**P, T](
    build_call: Callable[Concatenate[_UnaryCallFactory, P], _UnaryCall[T]],
) -> Callable[Concatenate[_BaseClient, P], T]:
    @functools.wraps(build_call)
    def method(client: _BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run_blocking_call(client, build_call(client._call_factory, *args, **kwargs))

    return method


def _make_async_method[**P, T](
    build_call: Callable[Concatenate[_UnaryCallFactory, P], _UnaryCall[T]],
) -> Callable[Concatenate[_BaseClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(build_call)
    async def method(client: _BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run_async_call(client, build_call(client._call_factory, *args, **kwargs))

    return method


class Client(_BaseClient):
    """A blocking client, with the methods of `Advisor` and those of the dataset and the model registry.

    A call that fails or times out raises RemoteError. `timeout` is each call's gRPC deadline in seconds, and
    the server returns a move within it. With `credentials` the client uses TLS, and the server's certificate
    must match `server_name` or, by default, the host of `target`.
    """

    _grpc_module, _stream_type = grpc, BlockingStream

    batch_decide = _make_blocking_method(_UnaryCallFactory.batch_decide)
    list_rules = _make_blocking_method(_UnaryCallFactory.list_rules)
    record_game = _make_blocking_method(_UnaryCallFactory.record_game)
    get_game = _make_blocking_method(_UnaryCallFactory.get_game)
    list_games = _make_blocking_method(_UnaryCallFactory.list_games)
    delete_game = _make_blocking_method(_UnaryCallFactory.delete_game)
    list_conflicts = _make_blocking_method(_UnaryCallFactory.list_conflicts)
    get_tenant = _make_blocking_method(_UnaryCallFactory.get_tenant)
    set_training = _make_blocking_method(_UnaryCallFactory.set_training)
    list_models = _make_blocking_method(_UnaryCallFactory.list_models)
    promote_model = _make_blocking_method(_UnaryCallFactory.promote_model)
    set_canary = _make_blocking_method(_UnaryCallFactory.set_canary)
    offer_model = _make_blocking_method(_UnaryCallFactory.offer_model)
    roll_back = _make_blocking_method(_UnaryCallFactory.roll_back)

    def decide(self, request: Request) -> Answer:
        """Return the Answer to `request`, or raise InvalidRequestError. Overlapping calls share a stream."""
        message, started_at, answer = encode_request(request), time.monotonic(), None
        with self._streams:
            if future := self._streams.submit(message, self._timeout_seconds, _BlockingFuture):
                try:
                    answer = self._decode_streamed_result(future.result(self._timeout_seconds))
                except TimeoutError:
                    raise _make_timeout_error() from None
            return answer or _run_blocking_call(
                self, self._call_factory.decide(message), time.monotonic() - started_at
            )

    def review_game(self, request: ReviewRequest) -> Iterator[Finding]:
        """Yield a Finding for each decision. The deadline is one hour, regardless of `timeout`.

        The stream resumes if a replica stops. Closing the iterator cancels the review.
        """
        review = _ResumableReview(self._review_method, request)
        while True:
            call = review.start_call()
            try:
                for response in call:
                    yield review.process_response(response)
                return
            except grpc.RpcError as rpc_error:
                review.raise_unless_resumable(rpc_error)
            finally:
                call.cancel()

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """The asyncio form of `Client`. Create it inside the event loop that will use it."""

    _grpc_module, _stream_type = grpc.aio, AsyncStream

    batch_decide = _make_async_method(_UnaryCallFactory.batch_decide)
    list_rules = _make_async_method(_UnaryCallFactory.list_rules)
    record_game = _make_async_method(_UnaryCallFactory.record_game)
    get_game = _make_async_method(_UnaryCallFactory.get_game)
    list_games = _make_async_method(_UnaryCallFactory.list_games)
    delete_game = _make_async_method(_UnaryCallFactory.delete_game)
    list_conflicts = _make_async_method(_UnaryCallFactory.list_conflicts)
    get_tenant = _make_async_method(_UnaryCallFactory.get_tenant)
    set_training = _make_async_method(_UnaryCallFactory.set_training)
    list_models = _make_async_method(_UnaryCallFactory.list_models)
    promote_model = _make_async_method(_UnaryCallFactory.promote_model)
    set_canary = _make_async_method(_UnaryCallFactory.set_canary)
    offer_model = _make_async_method(_UnaryCallFactory.offer_model)
    roll_back = _make_async_method(_UnaryCallFactory.roll_back)

    async def decide(self, request: Request) -> Answer:
        """Return the Answer to `request`, as `Client.decide` does."""
        message, started_at, answer = encode_request(request), time.monotonic(), None
        with self._streams:
            if future := self._streams.submit(message, self._timeout_seconds, _AsyncFuture):
                try:
                    result = await asyncio.wait_for(future, self._timeout_seconds)
                except TimeoutError:
                    raise _make_timeout_error() from None
                answer = self._decode_streamed_result(result)
            return answer or await _run_async_call(
                self, self._call_factory.decide(message), time.monotonic() - started_at
            )

    async def review_game(self, request: ReviewRequest) -> AsyncIterator[Finding]:
        """Yield a Finding for each decision, as `Client.review_game` does."""
        review = _ResumableReview(self._review_method, request)
        while True:
            call = review.start_call()
            try:
                async for response in call:
                    yield review.process_response(response)
                return
            except grpc.RpcError as rpc_error:
                review.raise_unless_resumable(rpc_error)
            finally:
                call.cancel()

    async def close(self) -> None:
        self._is_closed = True
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
