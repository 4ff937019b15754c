"""Rolling restarts, authentication during a database outage, and Kafka's SASL authentication."""

import contextlib
from types import SimpleNamespace

import pytest

from kibitz import Client, RemoteError, Source
from kibitz.adapters.kafka import KafkaCluster, KafkaSink
from kibitz.adapters.kafka_security import KafkaSecurity
from kibitz.errors import UnavailableError
from kibitz.records.messages import Scope
from kibitz.storage.keys import KeyStore
from tests.support.doudizhu_positions import make_example_view
from tests.support.factories import make_doudizhu_event, make_doudizhu_record
from tests.support.inference import make_deterministic_request
from tests.support.load import BackgroundLoad
from tests.support.processes import KAFKA_PASSWORD
from tests.support.waiting import wait_until
from tools.local_cluster.services import run_processes


def is_answered_by_search(client):
    return client.decide(make_deterministic_request(make_example_view())).source == Source.SEARCH


@pytest.fixture(scope="module")
def api_key(deployment):
    return KeyStore(deployment.database).create_key("acme", [Scope.PLAY, Scope.RECORD])[1]


@pytest.fixture(scope="module")
def replicas(deployment, api_key):
    """Two gateways and two search replicas, in a running cluster."""
    gateways, search_replicas = (
        [deployment.create_service(name, index, KIBITZ_DRAIN_SECONDS="0.5") for index in range(2)]
        for name in ("gateway", "search")
    )
    with run_processes(
        *map(deployment.create_service, ("inference", "collector")), *search_replicas, *gateways
    ):
        deployment.wait_for_live_models()
        for gateway in gateways:
            with Client(gateway.address, api_key=api_key) as client:
                wait_until(lambda: is_answered_by_search(client))
        yield SimpleNamespace(gateways=gateways, search_replicas=search_replicas)


def test_rolling_restart_fails_no_request(deployment, api_key, replicas):
    services = [*replicas.gateways, *replicas.search_replicas]
    target = "ipv4:" + ",".join(gateway.address for gateway in replicas.gateways)
    config = {"table_count": 6, "budget_ms": 10_000, "move_delay_seconds": 0.05}
    with BackgroundLoad(target, client_options={"api_key": api_key}, **config) as load:
        for restarted_service in services:
            wait_until(
                lambda: all(service.get_metric("kibitz_calls_total") > 20 for service in services), 0.5
            )
            assert restarted_service.stop() == 0
            restarted_service.start()
            restarted_service.wait_until_ready()
        load.wait_for_increase(lambda stats: stats.recorded_game_count)
    assert load.stats.decide_error_counts == {}
    assert (load.stats.record_retry_count, load.stats.source_counts["rules"]) == (0, 0)
    deployment.wait_for_game_count("doudizhu", len(load.acknowledged_game_ids))


def test_gateway_accepts_only_cached_keys_while_postgresql_is_down(api_key, replicas, postgresql):
    gateway = replicas.gateways[0]
    postgresql.stop()
    try:
        wait_until(
            lambda: gateway.get_metric("kibitz_routine_failures_total", routine="reading the keys"), 0.1
        )
        with Client(gateway.address, api_key=api_key) as client:
            assert is_answered_by_search(client)
            assert client.record_game(make_doudizhu_record("during the outage"))
        for invalid_key in ("", api_key[:-1]):
            with (
                Client(gateway.address, api_key=invalid_key) as client,
                pytest.raises(RemoteError, match="UNAUTH"),
            ):
                client.list_rules()
    finally:
        postgresql.start()
        postgresql.wait_until_ready()


def test_kafka_rejects_a_wrong_password_without_showing_it(kafka, authority):
    def produce_game(password):
        security = KafkaSecurity(protocol="SASL_SSL", username="kibitz", password=password, ca=authority.ca)
        with contextlib.closing(KafkaSink(KafkaCluster(kafka.sasl_address, "sasl", security))) as sink:
            return sink.add_games([make_doudizhu_event()])

    assert produce_game(KAFKA_PASSWORD) == [None]
    with pytest.raises(UnavailableError) as error:
        produce_game("a-wrong-password")
    assert "a-wrong-password" not in str(error.value)
