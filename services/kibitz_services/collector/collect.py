"""Consumes a topic into the dataset. Offsets are committed last, so a crash repeats a batch, losing none."""

import contextlib
import logging
from collections import defaultdict

from google.protobuf.message import DecodeError

from kibitz.adapters.kafka import Consumer, KafkaCluster, Message
from kibitz.errors import InvalidRequestError
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.dead_letters import DeadLetterStore
from kibitz.v1.events_pb2 import DecisionBatch, DecisionEvent, GameEvent
from kibitz.wire.events import revalidate_game_event, validate_decision_batch
from kibitz_services.collector.dead_letters import make_dead_letter
from kibitz_services.runtime.observability import metrics, tracing

log = logging.getLogger(__name__)

_Rejections = list[tuple[Message, str]]  # each message with the reason for its rejection


class MessageStore:
    """Stores each message of either topic in the dataset, or else as a dead letter."""

    def __init__(self, kafka: KafkaCluster, database: Database) -> None:
        self._kafka, self._dataset, self._dead_letters = kafka, Dataset(database), DeadLetterStore(database)

    def store_messages(self, messages: list[Message]) -> None:
        kafka = self._kafka
        for topic, store in (
            (kafka.games_topic, self._store_games),
            (kafka.decisions_topic, self._store_decisions),
        ):
            topic_messages = [message for message in messages if message.topic == topic]
            rejections = store(topic_messages) if topic_messages else []
            letter_count = self._dead_letters.add_letters(
                [make_dead_letter(kafka, message, reason) for message, reason in rejections]
            )
            metrics.DEAD_LETTERS.labels(kafka.get_topic_label(topic)).inc(letter_count)
            if letter_count:  # the reasons can quote hidden cards, so they stay out of the log
                log.warning("stored messages as dead letters", extra={"topic": topic, "count": letter_count})

    def _store_games(self, messages: list[Message]) -> _Rejections:
        rejections, valid_messages, events = [], [], []
        for message in messages:
            try:
                events.append(revalidate_game_event(GameEvent.FromString(message.value or b"")))
                valid_messages.append(message)
            except (DecodeError, InvalidRequestError) as error:
                rejections.append((message, str(error)))
        with tracing.trace_batch("store games", (event.traceparent for event in events)):
            conflicts = self._dataset.add_games(events, from_kafka=True)
        return rejections + [
            (message, str(error)) for message, error in zip(valid_messages, conflicts, strict=True) if error
        ]

    def _store_decisions(self, messages: list[Message]) -> _Rejections:
        rejections, events = [], list[DecisionEvent]()
        for message in messages:
            try:
                batch = DecisionBatch.FromString(message.value or b"")
            except DecodeError as error:
                rejections.append((message, str(error)))
                continue
            with contextlib.suppress(InvalidRequestError):
                events += validate_decision_batch(batch).events
                continue
            for game_batch in _split_by_game(batch):  # so that a dead letter belongs to one game
                try:
                    events += validate_decision_batch(game_batch).events
                except InvalidRequestError as error:
                    rejections.append((message._replace(value=game_batch.SerializeToString()), str(error)))
        metrics.DECISION_LOGS.labels("over_limit").inc(self._dataset.add_decisions(events))
        return rejections


def _split_by_game(batch: DecisionBatch) -> list[DecisionBatch]:
    batches: dict[tuple[str, str], DecisionBatch] = defaultdict(DecisionBatch)
    for event in batch.events:
        batches[event.tenant, event.game_id].events.append(event)
    return list(batches.values())


class Collector:
    """Consumes one topic. Not thread-safe."""

    def __init__(self, kafka: KafkaCluster, topic: str, store: MessageStore) -> None:
        self._store, self._collected_counter = (
            store,
            metrics.COLLECTED_MESSAGES.labels(kafka.get_topic_label(topic)),
        )
        self._consumer = Consumer(kafka, topic, 500 if topic == kafka.games_topic else 10)

    def collect_batch(self) -> None:
        """Store the next batch of messages, and commit its offsets."""
        with self._consumer.consume_batch() as messages:
            self._store.store_messages(messages)
        self._collected_counter.inc(len(messages))

    def close(self) -> None:
        self._consumer.close()
