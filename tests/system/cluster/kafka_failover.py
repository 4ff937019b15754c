"""Kills partition leaders among three Kafka brokers, under load. `make chaos` runs it."""

import contextlib
import os
import time
import uuid
from collections import Counter

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from kibitz import Client, RemoteError
from kibitz.adapters.kafka import KafkaCluster
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.dead_letters import DeadLetterStore
from tests.support.factories import make_doudizhu_record
from tests.support.load import BackgroundLoad
from tests.support.waiting import wait_until
from tools.local_cluster.process import HOST, allocate_port
from tools.local_cluster.servers import Kafka
from tools.local_cluster.services import Service, run_processes

ROUND_COUNT = int(os.environ.get("CHAOS_ROUNDS", "1"))
BROKER_COUNT, GAMES_PER_PHASE = 3, 60  # enough games to reach all 12 partitions


@pytest.fixture
def brokers(tmp_path):
    """The running brokers, by node id."""
    controller_ports, brokers = [allocate_port() for _ in range(BROKER_COUNT)], {}
    for node_id in range(1, BROKER_COUNT + 1):
        (directory := tmp_path / f"broker-{node_id}").mkdir()
        brokers[node_id] = Kafka(
            directory, allocate_port(), controller_ports=controller_ports, node_id=node_id
        )
    with run_processes(*brokers.values()):
        try:
            yield brokers
        finally:
            for broker in brokers.values():
                broker.kill()  # the last broker cannot stop cleanly without a quorum


def connect_admin(cluster):
    return contextlib.closing(KafkaAdminClient(**cluster.build_client_options()))


def describe_partitions(cluster):
    with connect_admin(cluster) as admin:
        return admin.describe_topics([cluster.games_topic])[0]["partitions"]


def wait_for_full_replication(cluster):
    wait_until(
        lambda: {len(partition["isr_nodes"]) for partition in describe_partitions(cluster)} == {BROKER_COUNT},
        0.5,
    )


def assert_new_topics_get_three_replicas(servers):
    cluster = KafkaCluster(servers, uuid.uuid4().hex)
    cluster.create_topics()
    partitions = wait_until(lambda: describe_partitions(cluster), 0.2)
    assert {len(partition["replica_nodes"]) for partition in partitions} == {BROKER_COUNT}


def test_leader_failures_lose_and_duplicate_no_acknowledged_game(brokers, postgresql, advisor, tmp_path):
    name = f"test_{uuid.uuid4().hex}"
    cluster = KafkaCluster(",".join(broker.address for broker in brokers.values()), name)
    environment = {
        "KIBITZ_DATABASE_URL": postgresql.create_database(name),
        "KIBITZ_KAFKA": cluster.servers,
        "KIBITZ_KAFKA_PREFIX": name,
        "KIBITZ_SEARCH": f"{HOST}:{allocate_port()}",  # nothing listens, so the heuristic plays
    }
    gateway, collector = (Service(role, tmp_path, environment) for role in ("gateway", "collector"))

    def wait_for_stored_games():
        """Wait until new games have been acknowledged, and every acknowledged game is in the dataset."""
        load.wait_for_increase(lambda stats: stats.recorded_game_count, GAMES_PER_PHASE)
        acknowledged_count = len(load.acknowledged_game_ids)
        wait_until(lambda: dataset.get_total_game_count("doudizhu") >= acknowledged_count, 0.2)

    with (
        run_processes(collector, gateway),
        contextlib.closing(Database(environment["KIBITZ_DATABASE_URL"])) as database,
    ):
        dataset = Dataset(database)
        with BackgroundLoad(gateway.address, table_count=16, move_delay_seconds=0.02) as load:
            wait_for_stored_games()
            for _ in range(ROUND_COUNT):
                wait_for_full_replication(cluster)
                leader_counts = Counter(partition["leader_id"] for partition in describe_partitions(cluster))
                ((leader_id, partition_count),) = leader_counts.most_common(1)
                brokers[leader_id].kill()
                killed_at = time.monotonic()
                wait_for_stored_games()
                recovery_seconds = time.monotonic() - killed_at
                print(f"killed leader of {partition_count} partitions: recovered in {recovery_seconds:.1f} s")
                assert_new_topics_get_three_replicas(cluster.servers)
                brokers[leader_id].start()
                brokers[leader_id].wait_until_ready()
            wait_for_full_replication(cluster)
        acknowledged_ids = sorted(load.acknowledged_game_ids)
        wait_until(lambda: dataset.get_total_game_count("doudizhu") >= len(acknowledged_ids), 0.2)
        batches = dataset.iterate_game_batches("doudizhu")
        assert sorted(event.game.record.game_id for batch in batches for event in batch) == acknowledged_ids
        assert DeadLetterStore(database).count_letters() == 0
        assert load.stats.decide_error_counts == {}
        print(f"{len(acknowledged_ids)} games; {load.stats.build_summary(1)['call_ms']} ms")

        with connect_admin(cluster) as admin:
            configs = admin.describe_configs([ConfigResource("TOPIC", cluster.games_topic)])
        assert configs["topic"][cluster.games_topic]["min.insync.replicas"]["value"] == "2"
        for node_id in (1, 2):
            brokers[node_id].kill()
        with Client(gateway.address) as client, pytest.raises(RemoteError) as error:
            client.record_game(make_doudizhu_record("on one replica"))
        assert error.value.code == "UNAVAILABLE"
