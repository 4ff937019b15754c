"""Applies each kind of abusive load to a new server, while another tenant asks for LEVEL_STRONG moves."""

import asyncio
import contextlib
import functools
import http.client
import json
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import numpy as np
from google.protobuf.json_format import ParseDict

from kibitz import Client, GoTable, Level, RemoteError, Request, Source
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.records.messages import Scope
from kibitz.storage.database import Database
from kibitz.storage.keys import KeyStore
from kibitz.v1 import advisor_pb2, review_pb2
from kibitz.wire.advisor import encode_request
from kibitz.wire.proto_json import to_json
from kibitz_services.runtime.rpc.connection_table import raise_descriptor_limit
from timing import ADMIN_KEY, Server, print_table, run_server

LOAD_SECONDS, TIMEOUT_SECONDS, PROBE_INTERVAL_SECONDS = 3, 45, 0.05
CONNECTION_COUNT, REVIEW_COUNT = 5000, 200
AUTH_HEADERS = (("authorization", f"Bearer {ADMIN_KEY}"),)
REQUEST_HEAD = b"POST /v1/decide HTTP/1.1\r\nhost: localhost\r\n"
MALFORMED_SGF_FILES = {
    "unclosed comment": b"(;GM[1]C[" + b"\n(;GM[" * 15_000,
    "unclosed games": b"(;GM[1]SZ[19];B[dd]\n" * 45_000,
    "empty nodes": b"(;GM[1]" + b";" * 1_000_000 + b")",
}


class LoadGenerator:
    """Each load returns a count of its outcomes. All use the admin key's tenant, or no key."""

    def __init__(self, server: Server, seed: int) -> None:
        self._server, rng = server, np.random.default_rng(seed)
        self._go_games: list[list[str]] = []
        for _ in range(256):  # distinct positions, so that the evaluation cache does not answer
            table = GoTable(19)
            for _ in range(20):
                table.play(str(rng.choice(sorted(set(table.legal_moves()) - {"pass", "resign"}))))
            self._go_games.append(list(table.view().moves))

    async def _connect(self, stack: contextlib.ExitStack, data: bytes) -> asyncio.StreamWriter:
        host, _, port = self._server.http.rpartition(":")
        _, writer = await asyncio.open_connection(host, port)
        stack.callback(writer.transport.abort)
        writer.write(data)
        return writer

    async def _post(self, path: str, bodies: Sequence[bytes]) -> Counter[str]:
        headers = dict(AUTH_HEADERS) | {"kibitz-console": "1"}
        url = f"http://{self._server.http}{path}"
        async with httpx.AsyncClient(headers=headers, timeout=None, trust_env=False) as client:
            responses = await asyncio.gather(*(client.post(url, content=body) for body in bodies))
        return Counter(f"HTTP {response.status_code}" for response in responses)

    async def _call_grpc(self, method: str, messages: Sequence[bytes]) -> Counter[str]:
        async def call_once(message: bytes) -> str:
            call = channel.unary_stream(f"/kibitz.v1.{method}")(message, metadata=AUTH_HEADERS)
            with contextlib.suppress(grpc.RpcError):
                async for _ in call:
                    pass
            return str((await call.code()).name)

        options = [("grpc.max_receive_message_length", -1)]
        async with grpc.aio.insecure_channel(self._server.grpc, options) as channel:
            return Counter(await asyncio.gather(*map(call_once, messages)))

    def _make_go_requests(self, count: int, budget_ms: int) -> list[dict[str, object]]:
        options = {"candidateCount": 400, "budgetMs": budget_ms}
        return [{"go": {"size": 19, "moves": moves}} | options for moves in self._go_games[:count]]

    async def wait_without_load(self) -> Counter[str]:
        await asyncio.sleep(LOAD_SECONDS)
        return Counter()

    async def send_oversized_headers(self) -> Counter[str]:
        with contextlib.ExitStack() as stack:
            writer = await self._connect(stack, REQUEST_HEAD)
            try:
                for _ in range(275):
                    writer.write((b"x: " + b"y" * 9995 + b"\r\n") * 100)
                    await writer.drain()
            except ConnectionError:
                return Counter(["closed"])
        return Counter(["accepted"])

    async def hold_connections(self, data: bytes) -> Counter[str]:
        with contextlib.ExitStack() as stack:
            for _ in range(CONNECTION_COUNT):
                await self._connect(stack, data)
            await asyncio.sleep(LOAD_SECONDS)
        return Counter(opened=CONNECTION_COUNT)

    async def upload_file(self, content: bytes) -> Counter[str]:
        return await self._post("/console/calls/upload?name=game.sgf", [content] * 3)

    async def send_large_documents(self) -> Counter[str]:
        bodies = [b"[" + item * 340_000 + b"0]" for item in (b"{},", b"[],")]
        return await self._post("/v1/batchDecide", bodies * 2)

    async def send_http_batches(self) -> Counter[str]:
        body = json.dumps({"requests": self._make_go_requests(256, 2000)}).encode()
        return await self._post("/v1/batchDecide", [body] * 5)

    async def send_grpc_batches(self) -> Counter[str]:
        batch = ParseDict({"requests": self._make_go_requests(256, 2000)}, advisor_pb2.BatchDecideRequest())
        return await self._call_grpc("AdvisorService/BatchDecide", [batch.SerializeToString()] * 5)

    async def send_single_requests(self) -> Counter[str]:
        messages = [
            ParseDict(body, advisor_pb2.DecideRequest()) for body in self._make_go_requests(256, 2000)
        ]
        return await self._call_grpc(
            "AdvisorService/Decide", [message.SerializeToString() for message in messages] * 3
        )

    async def send_reviews(self, count: int) -> Counter[str]:
        records = [
            {"go": {"size": 19, "moves": moves}, "abandoned": True} for moves in self._go_games[:count]
        ]
        documents = [{"record": record, "effort": 4, "firstPly": 18} for record in records]
        messages = [ParseDict(body, review_pb2.ReviewGameRequest()).SerializeToString() for body in documents]
        return await self._call_grpc("ReviewService/ReviewGame", messages)

    async def review_during_live_play(self) -> Counter[str]:
        async def play(message: bytes) -> None:
            while True:
                await self._call_grpc("AdvisorService/Decide", [message])

        bodies = [body | {"candidateCount": 1} for body in self._make_go_requests(4, 1000)]
        messages = [ParseDict(body, advisor_pb2.DecideRequest()).SerializeToString() for body in bodies]
        players = [asyncio.create_task(play(message)) for message in messages]
        try:
            await asyncio.sleep(0.5)
            return await self.send_reviews(20)
        finally:
            for player in players:
                player.cancel()

    def list_loads(self) -> dict[str, Callable[[], Awaitable[Counter[str]]]]:
        stalled_body = (
            REQUEST_HEAD + f"authorization: Bearer {ADMIN_KEY}\r\ncontent-length: 9\r\n\r\n{{".encode()
        )
        stalled_headers = REQUEST_HEAD + b"x: " + b"y" * 30_000
        return {
            "None": self.wait_without_load,
            "275 MB of headers": self.send_oversized_headers,
            "Half-sent headers of 30 kB": functools.partial(self.hold_connections, stalled_headers),
            "Half-sent bodies": functools.partial(self.hold_connections, stalled_body),
            **{
                f"SGF, {name}": functools.partial(self.upload_file, data)
                for name, data in MALFORMED_SGF_FILES.items()
            },
            "1 MB of empty JSON values": self.send_large_documents,
            "Go batches of 256, gRPC": self.send_grpc_batches,
            "Go batches of 256, HTTP": self.send_http_batches,
            "Single Go requests, gRPC": self.send_single_requests,
            "Reviews during live Go play": self.review_during_live_play,
            "Reviews at once": functools.partial(self.send_reviews, REVIEW_COUNT),
        }


def _probe_latency(server: Server, key: str, stop_event: threading.Event) -> tuple[list[float], Counter[str]]:
    """Alternate between gRPC and a new HTTP connection. Returns each move's seconds, and their sources."""
    request = Request(DOUDIZHU.example_views[1], level=Level.STRONG, budget_ms=250)
    body, durations, sources = to_json(encode_request(request)), list[float](), Counter[str]()

    def decide_over_http() -> str:
        with contextlib.closing(
            http.client.HTTPConnection(server.http, timeout=TIMEOUT_SECONDS)
        ) as connection:
            connection.request("POST", "/v1/decide", body, {"authorization": f"Bearer {key}"})
            return str(json.load(connection.getresponse()).get("source", "error").removeprefix("SOURCE_"))

    with Client(server.grpc, api_key=key) as client:
        while not durations or not stop_event.wait(PROBE_INTERVAL_SECONDS):
            for decide in (lambda: client.decide(request).source.name, decide_over_http):
                started_at = time.perf_counter()
                try:
                    sources[decide()] += 1
                except RemoteError, OSError:
                    sources["error"] += 1
                durations.append(time.perf_counter() - started_at)
    return durations, sources


def _read_memory_mb(pid: int) -> float:
    """Return the resident memory of `pid` and its children, such as the upload parser."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        own_mb = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    except OSError:  # it has exited
        return 0.0
    return own_mb + sum(_read_memory_mb(int(child)) for child in children)


async def _run_load(load: Callable[[], Awaitable[Counter[str]]], pid: int) -> tuple[Counter[str], float]:
    """Returns the outcomes of `load`, and the server's peak resident memory in MB."""
    task, peak_mb = asyncio.ensure_future(asyncio.wait_for(load(), TIMEOUT_SECONDS)), 0.0
    while not task.done():
        await asyncio.wait([task], timeout=0.02)
        peak_mb = max(peak_mb, _read_memory_mb(pid))
    try:
        return task.result(), peak_mb
    except TimeoutError:
        return Counter(["timed out"]), peak_mb


def measure_loads(
    server: Server, key: str, loads: dict[str, Callable[[], Awaitable[Counter[str]]]]
) -> Iterator[Sequence[str]]:
    for name, load in loads.items():
        stop_event, started_at = threading.Event(), time.perf_counter()
        with ThreadPoolExecutor(1) as executor:
            probe = executor.submit(_probe_latency, server, key, stop_event)
            try:
                outcomes, peak_mb = asyncio.run(_run_load(load, server.pid))
            finally:
                stop_event.set()
            durations, sources = probe.result()
        yield (
            name,
            ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()),
            f"{time.perf_counter() - started_at:.1f}",
            f"{1000 * np.median(durations):.0f}",
            f"{1000 * max(durations):.0f}",
            f"{sources[Source.NETWORK.name]} of {len(durations)}",
            f"{peak_mb:.0f}",
        )


def print_report(seed: int) -> None:
    raise_descriptor_limit()
    header = (
        "Load",
        "Its outcomes",
        "Seconds",
        "Median wait, ms",
        "Worst wait, ms",
        "By the network",
        "Peak MB",
    )
    with run_server() as server, contextlib.closing(Database(server.data_dir / "kibitz.sqlite")) as database:
        _, key = KeyStore(database).create_key("other", [Scope.PLAY])
        loads = LoadGenerator(server, seed).list_loads()
        time.sleep(2)  # the server reads new keys once a second
        print_table(
            "Another tenant's LEVEL_STRONG moves under load", header, measure_loads(server, key, loads)
        )
