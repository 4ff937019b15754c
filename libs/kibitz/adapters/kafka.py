"""Kafka: the topics, a durable producer, and a consumer that commits offsets after processing."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import InvalidReplicationFactorError, KafkaError, TopicAlreadyExistsError
from kafka.structs import MemberState

from kibitz.adapters.kafka_security import KafkaSecurity
from kibitz.adapters.kafka_workarounds import connect_client
from kibitz.errors import ConflictError, UnavailableError
from kibitz.v1.events_pb2 import DecisionBatch, DecisionEvent, GameEvent

BROKER_TIMEOUT_SECONDS = 4
BROKER_TIMEOUT_MS = 1000 * BROKER_TIMEOUT_SECONDS
PARTITION_COUNT, MAX_REPLICATION_FACTOR = 12, 3
SESSION_TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 300  # longer than kafka-python's delivery timeout, after which unsent messages expire
# A normal rebalance can take SESSION_TIMEOUT_SECONDS, while the broker waits for a member that was killed.
REBALANCE_TIMEOUT_SECONDS = SESSION_TIMEOUT_SECONDS + 5

# kafka-python logs every failed connection attempt. This module raises instead, and its callers log once.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class Message(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()
    timestamp_ms: int = 0
    """Set only on a consumed message."""


def _to_message(record: Any) -> Message:
    return Message(record.topic, record.key, record.value, record.headers, record.timestamp)


@contextlib.contextmanager
def _translate_kafka_errors() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise UnavailableError(f"Kafka failed: {error}") from None


def _create_topic(admin: Any, topic: str, replica_count: int) -> None:
    """Create `topic` with as many replicas as the cluster accepts, up to `replica_count`.

    The controller also counts the brokers that are down, which the cluster's metadata omits.
    """
    configs = {"min.insync.replicas": str(max(replica_count - 1, 1))}
    options = {"num_partitions": PARTITION_COUNT, "replication_factor": replica_count, "configs": configs}
    try:
        admin.create_topics({topic: options})
    except InvalidReplicationFactorError:
        if replica_count == 1:
            raise
        _create_topic(admin, topic, replica_count - 1)


@dataclass(frozen=True)
class KafkaCluster:
    """The connection settings and topic names of one deployment. `servers` is comma-separated."""

    servers: str
    prefix: str
    """The prefix of the topic and consumer group names."""
    security: KafkaSecurity = field(default_factory=KafkaSecurity)

    @property
    def games_topic(self) -> str:
        return f"{self.prefix}.games"

    @property
    def decisions_topic(self) -> str:
        return f"{self.prefix}.decisions"

    @property
    def legacy_dead_letters_topic(self) -> str:
        """The topic in which releases up to 0.5.0 stored dead letters."""
        return f"{self.prefix}.dead-letters"

    @property
    def topics(self) -> tuple[str, ...]:
        return self.games_topic, self.decisions_topic

    def get_topic_label(self, topic: str) -> str:
        """Return `topic` without the prefix, as a metric label value."""
        return topic.removeprefix(f"{self.prefix}.")

    def build_client_options(self) -> dict[str, Any]:
        return self.security.build_client_options() | {
            "bootstrap_servers": [server.strip() for server in self.servers.split(",")],
            "bootstrap_timeout_ms": BROKER_TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
            "client_id": "kibitz",
        }

    def _connect_admin(self) -> contextlib.closing[Any]:
        return contextlib.closing(
            connect_client(
                KafkaAdminClient, **self.build_client_options(), request_timeout_ms=BROKER_TIMEOUT_MS
            )
        )

    def has_topic(self, topic: str) -> bool:
        with _translate_kafka_errors(), self._connect_admin() as admin:
            return topic in admin.list_topics()

    def delete_records(self, end_offsets: dict[Any, int]) -> None:
        """Delete the messages before each partition's offset."""
        with _translate_kafka_errors(), self._connect_admin() as admin:
            admin.delete_records(end_offsets)

    def create_topics(self) -> None:
        """Create the missing topics. A broker's default of one replica would lose games when it fails."""
        with self._connect_admin() as admin:
            for topic in set(self.topics) - set(admin.list_topics()):
                with contextlib.suppress(TopicAlreadyExistsError):
                    _create_topic(admin, topic, MAX_REPLICATION_FACTOR)


class Producer:
    """Not thread-safe. Connects on first use, and again after a failure. A failed send may still arrive."""

    def __init__(self, kafka: KafkaCluster) -> None:
        self._kafka = kafka
        self._producer: Any = None

    def _connect(self) -> Any:
        self._kafka.create_topics()
        return connect_client(
            KafkaProducer,
            **self._kafka.build_client_options(),
            acks="all",
            enable_idempotence=True,
            allow_auto_create_topics=False,
            max_block_ms=BROKER_TIMEOUT_MS,
            linger_ms=50,  # batches the messages of one `send_messages` call, which flushes
            max_request_size=4 << 20,
            metrics_enabled=False,
        )

    def send_messages(self, messages: Sequence[Message]) -> None:
        """Block until every in-sync replica has `messages`, or raise UnavailableError within seconds."""
        if not messages:
            return
        try:
            with _translate_kafka_errors():
                producer = self._producer = self._producer or self._connect()
                futures = [
                    producer.send(message.topic, message.value, message.key, list(message.headers))
                    for message in messages
                ]
                producer.flush(BROKER_TIMEOUT_SECONDS)
                for future in futures:
                    future.get(BROKER_TIMEOUT_SECONDS)
        except UnavailableError:
            self.close()
            raise

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is None:
            return
        try:
            producer.close(timeout=0)
        except KafkaError:
            # kafka-python cannot close while it holds unsent messages. Left to the garbage collector, its
            # finalizer would block an arbitrary thread, such as the event loop's, for a second.
            threading.Thread(target=producer.close, args=(CLOSE_TIMEOUT_SECONDS,), daemon=True).start()


class KafkaSink(Producer):
    """Has the write methods of `Dataset`, and produces the events for the collector to store."""

    def add_games(self, events: Sequence[GameEvent]) -> list[ConflictError | None]:
        """Produce `events`. Returns None for each, because only the collector detects conflicts."""
        keys = (f"{event.tenant}/{event.game.record.game_id}".encode() for event in events)
        topic = self._kafka.games_topic
        self.send_messages(
            [Message(topic, key, event.SerializeToString()) for key, event in zip(keys, events, strict=True)]
        )
        return [None] * len(events)

    def add_decisions(self, events: Sequence[DecisionEvent]) -> int:
        """Produce `events` as one message. Returns 0, because only the collector discards logs."""
        self.send_messages(
            [Message(self._kafka.decisions_topic, None, DecisionBatch(events=events).SerializeToString())]
        )
        return 0


class Consumer:
    """One member of the consumer group of `topic`. Not thread-safe. Connects on first use."""

    def __init__(self, kafka: KafkaCluster, topic: str, max_batch_size: int) -> None:
        self._kafka, self._topic, self._max_batch_size = kafka, topic, max_batch_size
        self._consumer: Any = None
        self._rebalance_deadline = math.inf

    def _connect(self, *topics: str) -> Any:
        self._kafka.create_topics()
        return connect_client(
            KafkaConsumer,
            *topics,
            **self._kafka.build_client_options(),
            group_id=f"{self._topic}.readers",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            max_poll_records=self._max_batch_size,
            fetch_min_bytes=1 << 16,
            fetch_max_wait_ms=500,
            session_timeout_ms=1000 * SESSION_TIMEOUT_SECONDS,
            heartbeat_interval_ms=1000,
            metrics_enabled=False,
        )

    def _close_if_rebalance_stalled(self) -> None:
        """kafka-python abandons a rebalance for new partitions if a poll times out during it.

        That consumer stays in REBALANCING with no partitions, so only a new one can rejoin the group.
        """
        now = time.monotonic()
        if self._consumer.group_metadata().state != MemberState.REBALANCING:
            self._rebalance_deadline = math.inf
        elif now > self._rebalance_deadline:
            self.close()
        else:
            self._rebalance_deadline = min(self._rebalance_deadline, now + REBALANCE_TIMEOUT_SECONDS)

    @contextlib.contextmanager
    def consume_batch(self) -> Iterator[list[Message]]:
        """Yield the next messages, possibly none, and commit their offsets if the block succeeds."""
        try:
            with _translate_kafka_errors():
                consumer = self._consumer = self._consumer or self._connect(self._topic)
                partition_batches = consumer.poll(timeout_ms=500).values()
                yield [_to_message(record) for records in partition_batches for record in records]
                if partition_batches:
                    consumer.commit(timeout_ms=BROKER_TIMEOUT_MS)
                self._close_if_rebalance_stalled()
        except BaseException:
            self.close()  # the next consumer resumes from the committed offsets
            raise

    def _get_partitions(self, consumer: Any) -> list[Any]:
        return [TopicPartition(self._topic, number) for number in consumer.partitions_for_topic(self._topic)]

    def measure_lag(self) -> int:
        """Return the group's count of uncommitted messages, without joining the group.

        Do not call this and `consume_batch` on the same instance.
        """
        try:
            with _translate_kafka_errors():
                consumer = self._consumer = self._consumer or self._connect()
                partitions = self._get_partitions(consumer)
                start_offsets = consumer.beginning_offsets(partitions, BROKER_TIMEOUT_MS)
                committed_offsets = {
                    partition: consumer.committed(partition, timeout_ms=BROKER_TIMEOUT_MS) or 0
                    for partition in partitions
                }
                end_offsets = consumer.end_offsets(partitions, BROKER_TIMEOUT_MS)
        except BaseException:
            self.close()
            raise
        return sum(
            end_offsets[partition] - max(start_offsets[partition], committed_offsets[partition])
            for partition in partitions
        )

    def drain_topic(self) -> Iterator[list[Message]]:
        """Yield the messages that are uncommitted now, then delete them and all earlier ones.

        A batch is committed when the next one is requested.
        """
        with _translate_kafka_errors(), contextlib.closing(self._connect()) as consumer:
            consumer.assign(partitions := self._get_partitions(consumer))
            end_offsets = consumer.end_offsets(partitions, BROKER_TIMEOUT_MS)
            for partition, end_offset in end_offsets.items():
                consumer.pause(*partitions)
                consumer.resume(partition)
                last_progress_at = time.monotonic()
                while (
                    position := consumer.position(partition, BROKER_TIMEOUT_MS)
                ) is None or position < end_offset:
                    records = consumer.poll(500, min(end_offset - (position or 0), self._max_batch_size)).get(
                        partition
                    )
                    if records:
                        yield list(map(_to_message, records))
                        last_progress_at = time.monotonic()
                        consumer.commit(timeout_ms=BROKER_TIMEOUT_MS)
                    elif time.monotonic() > last_progress_at + BROKER_TIMEOUT_SECONDS:
                        raise UnavailableError(f"Kafka returned no messages for {BROKER_TIMEOUT_SECONDS} s")
            if consumer.beginning_offsets(partitions, BROKER_TIMEOUT_MS) != end_offsets:
                self._kafka.delete_records(end_offsets)

    def close(self) -> None:
        consumer, self._consumer, self._rebalance_deadline = self._consumer, None, math.inf
        if consumer:
            with contextlib.suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)
