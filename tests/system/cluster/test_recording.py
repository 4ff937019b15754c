"""Conflicts and dead letters, on a real gateway, collector, Kafka and PostgreSQL."""

import contextlib
import json
import uuid
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from kibitz import Client, RemoteError
from kibitz.adapters.kafka import KafkaCluster, KafkaSink, Message
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.dead_letters import DeadLetterStore
from kibitz.v1.events_pb2 import DecisionBatch
from kibitz_services.collector.collect import MessageStore
from kibitz_services.collector.dead_letters import migrate_legacy_topic
from tests.support.factories import make_decision_log_event, make_doudizhu_event, make_doudizhu_record
from tests.support.processes import ForkedService, run_kibitz
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until
from tools.local_cluster.process import HOST, http_get
from tools.local_cluster.services import run_processes


@pytest.fixture(scope="module")
def services(tmp_path_factory, postgresql, kafka, advisor):
    """A collector, and a gateway that reaches PostgreSQL via `proxy`. `advisor` fills the kernel cache."""
    name, directory = f"test_{uuid.uuid4().hex}", tmp_path_factory.mktemp("recording")
    url, address = postgresql.create_database(name), f"{HOST}:{postgresql.port}"
    environment = {
        "KIBITZ_DATABASE_URL": url,
        "KIBITZ_KAFKA": kafka.address,
        "KIBITZ_KAFKA_PREFIX": name,
        "KIBITZ_POLL_SECONDS": "0.2",
        "KIBITZ_SEARCH": f"unix:{directory}/absent",
    }
    kafka_cluster = KafkaCluster(kafka.address, name)
    with (
        TcpProxy(address) as proxy,
        contextlib.closing(Database(url)) as database,
        contextlib.closing(KafkaSink(kafka_cluster)) as sink,
    ):
        gateway_environment = environment | {"KIBITZ_DATABASE_URL": url.replace(address, proxy.address)}
        gateway = ForkedService("gateway", directory, gateway_environment)
        collector = ForkedService("collector", directory, environment)
        with run_processes(gateway, collector), Client(gateway.address) as client:
            yield SimpleNamespace(
                client=client,
                gateway=gateway,
                collector=collector,
                proxy=proxy,
                database=database,
                kafka_cluster=kafka_cluster,
                sink=sink,
                environment=environment,
            )


def get_record_game_status(client, game):
    try:
        client.record_game(game)
    except RemoteError as error:
        return error.code
    return "OK"


def make_invalid_event(game_id, tenant="default"):
    invalid_event = make_doudizhu_event(game_id, tenant=tenant)
    invalid_event.game.record.doudizhu.plays[0] = "pass"
    return invalid_event


def list_dead_letter_ids(database, tenant):
    letters = DeadLetterStore(database).iterate_letters()
    return sorted(letter.game_id for letter in letters if letter.tenant == tenant)


def test_conflicts_are_listed_after_an_outage_and_otherwise_rejected(services):
    client, gateway = services.client, services.gateway
    client.record_game(make_doudizhu_record("used", 1))
    client.delete_game("deleted")
    wait_until(lambda: client.list_games().games)
    games = [*(make_doudizhu_record("used", seed) for seed in (1, 2)), make_doudizhu_record("deleted")]

    services.proxy.suspend()
    assert [get_record_game_status(client, game) for game in [*games, make_doudizhu_record("new")]] == [
        "OK"
    ] * 4
    services.proxy.resume()
    wait_until(
        lambda: len(client.list_conflicts().conflicts) == 2 and len(client.list_games().games) == 2, 0.1
    )
    expected = [("deleted", True), ("used", False)]
    conflicts = client.list_conflicts().conflicts
    assert [(conflict.game_id, conflict.deleted) for conflict in conflicts] == expected
    http_page = json.loads(http_get(gateway.http_port, "/v1/conflicts?pageSize=1"))
    assert [conflict["gameId"] for conflict in http_page["conflicts"]] == ["deleted"]
    assert client.list_conflicts(page_token=http_page["nextPageToken"]).conflicts[0].game_id == "used"
    lines = map(json.loads, run_kibitz("conflicts", "--server", gateway.address).stdout.splitlines())
    assert [(line["gameId"], line["deleted"]) for line in lines] == expected

    # A lookup that times out on a slow machine opens the circuit breaker again.
    wait_until(
        lambda: [get_record_game_status(client, game) for game in games] == ["OK", *["ALREADY_EXISTS"] * 2],
        0.2,
    )
    assert client.get_game("used").record == games[0]


def test_erasure_deletes_dead_letters_of_games_and_logs(services):
    database, sink, kafka_cluster = services.database, services.sink, services.kafka_cluster
    invalid_log = make_decision_log_event("log", tenant="acme")
    invalid_log.decision.chance = 2
    sink.add_games([make_invalid_event("invalid", "acme"), make_invalid_event("invalid", "other")])
    sink.add_decisions([make_decision_log_event("valid", tenant="other"), invalid_log])
    sink.send_messages([Message(kafka_cluster.games_topic, b"acme/undecodable", b"\xff")])
    wait_until(lambda: list_dead_letter_ids(database, "acme") == ["invalid", "log", "undecodable"], 0.1)
    wait_until(lambda: list_dead_letter_ids(database, "other"), 0.1)
    assert Dataset(database).count_decisions() == 1
    Dataset(database).delete_game("acme", "invalid")
    assert list_dead_letter_ids(database, "acme") == ["log", "undecodable"]
    Dataset(database).erase_tenant("acme")
    assert (list_dead_letter_ids(database, "acme"), list_dead_letter_ids(database, "other")) == (
        [],
        ["invalid"],
    )

    wait_until(lambda: services.collector.get_metric("kibitz_consumer_lag", topic="dead-letters"), 0.1)
    assert "Discarded" in run_kibitz("dead-letters", "discard", "--yes", env=services.environment).stdout
    assert list_dead_letter_ids(database, "other") == []


def test_legacy_dead_letter_topic_moves_to_database(kafka, postgresql):
    name = f"test_{uuid.uuid4().hex}"
    kafka_cluster, invalid_log = KafkaCluster(kafka.address, name), make_decision_log_event("log")
    invalid_log.decision.chance = 2
    payloads = [
        *((kafka_cluster.games_topic, make_invalid_event(game_id)) for game_id in ("invalid", "erased")),
        (kafka_cluster.games_topic, make_doudizhu_event("used", 2)),
        (kafka_cluster.decisions_topic, DecisionBatch(events=[invalid_log])),
    ]
    with contextlib.closing(KafkaAdminClient(**kafka_cluster.build_client_options())) as admin:
        admin.create_topics(
            {kafka_cluster.legacy_dead_letters_topic: {"num_partitions": 1, "replication_factor": 1}}
        )
    with contextlib.closing(KafkaSink(kafka_cluster)) as sink:
        sink.send_messages(
            [
                Message(
                    kafka_cluster.legacy_dead_letters_topic,
                    None,
                    value.SerializeToString(),
                    [("kibitz-topic", topic.encode())],
                )
                for topic, value in payloads
            ]
        )
    with contextlib.closing(Database(postgresql.create_database(name))) as database:
        dataset = Dataset(database)
        dataset.add_games([make_doudizhu_event("used", 1)])
        dataset.delete_game("default", "erased")
        for _ in range(2):
            migrate_legacy_topic(kafka_cluster, MessageStore(kafka_cluster, database).store_messages)
        assert list_dead_letter_ids(database, "default") == ["invalid", "log", "used"]
        conflicts = dataset.list_conflicts("default", 9, "").conflicts
        assert [conflict.game_id for conflict in conflicts] == ["used"]
    with contextlib.closing(KafkaConsumer(**kafka_cluster.build_client_options())) as consumer:
        partition = TopicPartition(kafka_cluster.legacy_dead_letters_topic, 0)
        assert consumer.beginning_offsets([partition]) == consumer.end_offsets([partition]) == {partition: 4}
