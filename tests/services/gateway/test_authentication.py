"""Keys, tenants and quotas on a real server, whose database the tests change from outside."""

import contextlib
import json
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.rpc.code_pb2 import Code

from kibitz import Client, GoView, Level, RemoteError, Request, ReviewRequest
from kibitz.records.messages import Scope
from kibitz.storage.database import Database
from kibitz.storage.keys import KeyStore
from kibitz.storage.tenants import TenantStore
from kibitz.v1.advisor_pb2 import StreamDecideRequest
from kibitz.v1.advisor_pb2_grpc import AdvisorServiceStub
from kibitz.wire.advisor import encode_request
from kibitz_services.gateway.http_api import ROUTES
from tests.support.doudizhu_positions import EXAMPLE_VIEW_FIELDS, make_example_view
from tests.support.factories import make_doudizhu_record
from tests.support.inference import make_deterministic_request
from tests.support.processes import Server
from tests.support.waiting import wait_until

SCOPES_BY_SERVICE = {
    "AdvisorService": Scope.PLAY,
    "ReviewService": Scope.PLAY,
    "DatasetService": Scope.RECORD,
    "ModelService": Scope.ADMIN,
}
SERVICES_BY_METHOD = {
    method.name: service
    for service in SCOPES_BY_SERVICE
    for method in descriptor_pool.Default().FindServiceByName(f"kibitz.v1.{service}").methods
}
HTTP_STATUSES = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}
FAST_REQUEST = Request(make_example_view(), level=Level.STRONG)


def get_call_status(function, *arguments):
    try:
        function(*arguments)
    except RemoteError as error:
        return error.code
    return "OK"


class AuthenticatingServer(Server):
    def create_key(self, tenant="default", scopes=tuple(Scope)):
        """Create a key, and return its secret once the server has loaded it."""
        _, secret = KeyStore(self.database).create_key(tenant, scopes)
        wait_until(lambda: self.call_grpc("ListRules", secret) != "UNAUTHENTICATED")
        return secret

    def create_client(self, tenant):
        return Client(self.grpc_target, api_key=self.create_key(tenant))

    def call_grpc(self, method, key):
        with grpc.insecure_channel(self.grpc_target) as channel:
            call = channel.unary_stream(f"/kibitz.v1.{SERVICES_BY_METHOD[method]}/{method}")
            try:
                list(call(b"", metadata=[("authorization", f"Bearer {key}")] if key else None))
            except grpc.RpcError as error:
                return error.code().name
        return "OK"

    def call_http(self, http_method, path, key):
        return self.http.request(http_method, path, headers={"Authorization": f"Bearer {key}"} if key else {})


@pytest.fixture(scope="module")
def auth_server(advisor):
    env = {"KIBITZ_POLL_SECONDS": "0.05", "KIBITZ_LOG_LEVEL": "debug", "KIBITZ_MOST_IN_HAND": "8"}
    with AuthenticatingServer(env=env) as server:
        server.wait_until_ready()
        with contextlib.closing(Database(server.data_dir / "kibitz.sqlite")) as server.database:
            yield server


@pytest.fixture(scope="module")
def keys(auth_server):
    keys_by_kind = {"revoked": auth_server.create_key()}
    KeyStore(auth_server.database).revoke_key(keys_by_kind["revoked"])
    for scope in Scope:
        keys_by_kind |= {
            scope: auth_server.create_key(scopes=[scope]),
            f"not {scope}": auth_server.create_key(scopes=set(Scope) - {scope}),
        }
    return keys_by_kind | {"missing": "", "wrong": keys_by_kind[Scope.PLAY][:-1] + "x"}


def test_first_key_enables_authentication_permanently(auth_server, invoke_cli):
    def run_keys_command(*arguments):
        result = invoke_cli("keys", *arguments, "--data-dir", auth_server.data_dir)
        assert result.exit_code == 0, result.stderr
        return result.stdout.strip()

    assert (auth_server.call_grpc("ListRules", ""), auth_server.call_grpc("ListRules", "x")) == (
        "OK",
        "UNAUTHENTICATED",
    )
    key = run_keys_command("create", "--tenant", "first", "--scopes", "Play, record")
    wait_until(lambda: auth_server.call_grpc("ListRules", "") == "UNAUTHENTICATED")
    assert auth_server.call_grpc("ListRules", key) == "OK"
    (listed_key,) = json.loads(run_keys_command("list", "--json"))
    assert (listed_key["tenant"], listed_key["scopes"]) == ("first", ["play", "record"])
    assert not any(key[-32:].encode() in path.read_bytes() for path in auth_server.data_dir.iterdir())
    run_keys_command("revoke", listed_key["id"])
    wait_until(lambda: auth_server.call_grpc("ListRules", key) == "UNAUTHENTICATED")
    assert auth_server.call_grpc("ListRules", "") == "UNAUTHENTICATED"


@pytest.mark.parametrize("method", [*SERVICES_BY_METHOD, "metrics"])
def test_method_requires_valid_key_with_its_scope(auth_server, keys, method):
    scope = SCOPES_BY_SERVICE[SERVICES_BY_METHOD.get(method, "ModelService")]
    route = ("GET", "/metrics") if method == "metrics" else ROUTES.get(method)
    expected = dict.fromkeys(("missing", "wrong", "revoked"), "UNAUTHENTICATED")
    for kind, code in (expected | {f"not {scope}": "PERMISSION_DENIED", scope: None}).items():
        if method != "StreamDecide":  # which has no HTTP route
            path = route[1].replace("{game_id:path}", "g")
            status = auth_server.call_http(route[0], path, keys[kind]).status_code
            assert status == HTTP_STATUSES[code] if code else status in (200, 400, 404), kind
        if method in SERVICES_BY_METHOD:
            grpc_code = auth_server.call_grpc(method, keys[kind])
            assert grpc_code == code if code else grpc_code in ("OK", "INVALID_ARGUMENT", "NOT_FOUND"), kind


def test_probes_need_no_key(auth_server, keys):
    assert (auth_server.get_health_status(), auth_server.http.get("/healthz").status_code) == (
        ("SERVING", 200),
        200,
    )


def test_tenant_cannot_access_games_of_another(auth_server, invoke_cli):
    with (
        auth_server.create_client("first_tenant") as first_client,
        auth_server.create_client("second_tenant") as second_client,
    ):
        first_client.record_game(make_doudizhu_record("same id", 1))
        assert (get_call_status(second_client.get_game, "same id"), second_client.list_games().games) == (
            "NOT_FOUND",
            [],
        )
        second_client.decide(Request(make_example_view(), game_id="same id", level=Level.STRONG))
        second_client.record_game(make_doudizhu_record("same id", 2))
        wait_until(lambda: second_client.get_game("same id").decisions)
        second_client.delete_game("same id")
        stored_game = first_client.get_game("same id")
        assert (stored_game.record, stored_game.decisions) == (make_doudizhu_record("same id", 1), [])

        assert not second_client.set_training(False).training
        assert (second_client.get_tenant().training, first_client.get_tenant().training) == (False, True)
        erase_result = invoke_cli(
            "tenants", "erase", "first_tenant", "--yes", "--data-dir", auth_server.data_dir
        )
        assert (erase_result.stdout, first_client.list_games().games) == ("Erased 1 games.\n", [])


def test_quota_limits_only_its_tenant(auth_server, invoke_cli):
    key = auth_server.create_key("limited")
    options = ("--decisions-per-second", 0.001, "--dataset-calls-per-second", 0.001)
    assert (
        invoke_cli("tenants", "set", "limited", *options, "--data-dir", auth_server.data_dir).exit_code == 0
    )
    with (
        Client(auth_server.grpc_target, api_key=key) as limited_client,
        auth_server.create_client("unlimited") as unlimited_client,
    ):
        for send_request in (lambda client: client.decide(FAST_REQUEST), lambda client: client.list_games()):
            assert [
                get_call_status(send_request, client)
                for client in (limited_client, limited_client, unlimited_client, unlimited_client)
            ] == [
                "OK",
                "RESOURCE_EXHAUSTED",
                "OK",
                "OK",
            ]
        response = auth_server.call_http("GET", "/v1/games", key)
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
        TenantStore(auth_server.database).update_tenant("limited", decisions_per_second=0)
        wait_until(lambda: get_call_status(limited_client.decide, FAST_REQUEST) == "OK")


def test_stream_enforces_quota_and_ends_when_key_is_revoked(auth_server):
    TenantStore(auth_server.database).update_tenant("streamer", decisions_per_second=0.001)
    key, outbox = auth_server.create_key("streamer"), queue.SimpleQueue()
    message = StreamDecideRequest(requests=[{"request": encode_request(FAST_REQUEST)}])

    def get_result_code():
        outbox.put(message)
        return Code.Name(next(call).results[0].result.error.code)

    with grpc.insecure_channel(auth_server.grpc_target) as channel:
        metadata = [("authorization", f"Bearer {key}")]
        call = AdvisorServiceStub(channel).StreamDecide(iter(outbox.get, None), metadata=metadata)
        assert [get_result_code(), get_result_code()] == ["OK", "RESOURCE_EXHAUSTED"]
        KeyStore(auth_server.database).revoke_key(key)
        wait_until(lambda: auth_server.call_grpc("ListRules", key) == "UNAUTHENTICATED")
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            get_result_code()
        outbox.put(None)


def test_empty_message_ends_stream_of_revoked_key(auth_server):
    key, outbox = auth_server.create_key("idle-streamer"), queue.SimpleQueue()
    with grpc.insecure_channel(auth_server.grpc_target) as channel:
        metadata = [("authorization", f"Bearer {key}")]
        call = AdvisorServiceStub(channel).StreamDecide(iter(outbox.get, None), metadata=metadata)
        outbox.put(StreamDecideRequest(requests=[{"request": encode_request(FAST_REQUEST)}]))
        assert next(call).results[0].result.HasField("answer")
        KeyStore(auth_server.database).revoke_key(key)
        wait_until(lambda: auth_server.call_grpc("ListRules", key) == "UNAUTHENTICATED")
        outbox.put(StreamDecideRequest())
        outbox.put(None)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(call)


def test_review_retries_until_quota_allows_it(auth_server):
    TenantStore(auth_server.database).update_tenant("reviewer", decisions_per_second=4)
    with auth_server.create_client("reviewer") as client:
        request = ReviewRequest(make_doudizhu_record(), seats=[0], effort=1)
        assert len(list(client.review_game(request))) > 4


def test_overload_sheds_reviews_before_live_requests(auth_server):
    key = auth_server.create_key()
    review_request = make_deterministic_request(make_example_view(), level=Level.STRONG, review=True)
    # Requesting a candidate's value makes the search use its whole budget.
    slow_request = Request(GoView(), budget_ms=5000, candidate_count=1)

    def has_utilization(fraction):
        return (
            f'kibitz_room_taken{{room="play"}} {fraction}\n'
            in auth_server.call_http("GET", "/metrics", key).text
        )

    with (
        Client(auth_server.grpc_target, api_key=key) as client,
        auth_server.create_client("other") as other_client,
        ThreadPoolExecutor() as executor,
    ):
        slow_batch = executor.submit(client.batch_decide, [slow_request] * 5)
        wait_until(lambda: has_utilization(0.625))
        assert get_call_status(client.decide, review_request) == "RESOURCE_EXHAUSTED"
        assert get_call_status(client.batch_decide, [FAST_REQUEST] * 2) == "RESOURCE_EXHAUSTED"
        assert (get_call_status(client.decide, FAST_REQUEST), get_call_status(client.list_games)) == (
            "OK",
            "OK",
        )
        assert get_call_status(other_client.batch_decide, [FAST_REQUEST] * 3) == "OK"
        slow_batch.result()
        assert has_utilization(0.0)
        assert client.batch_decide([FAST_REQUEST, review_request])[1].field == "review"
        assert (
            get_call_status(client.decide, review_request),
            get_call_status(client.batch_decide, [FAST_REQUEST] * 9),
        ) == ("OK", "OK")


def test_errors_and_logs_contain_no_key_or_hand(auth_server, keys):
    hand, output_text = EXAMPLE_VIEW_FIELDS["hand"], ""
    views = [
        {"doudizhu": EXAMPLE_VIEW_FIELDS | {"hand": invalid_hand}}
        for invalid_hand in (hand + "3", hand + "X", hand[1:], [hand])
    ]
    views += [
        {"holdem": {"seat": 0, "hand": invalid_hand, "stacks": [99, 99]}}
        for invalid_hand in ("Kh7dQs", "Kh7x")
    ]
    for body in views:
        response = auth_server.http.post(
            "/v1/decide", json=body, headers={"Authorization": f"Bearer {keys['play']}"}
        )
        assert response.status_code == 400
        output_text += response.text
    output_text += "".join(auth_server.call_http("GET", "/v1/models", key).text for key in keys.values())
    output_text += "".join(auth_server.log_lines)
    assert not [secret for secret in (hand[1:], "Kh7", *keys.values()) if secret and secret in output_text]
