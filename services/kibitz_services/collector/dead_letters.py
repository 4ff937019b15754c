"""Converts Kafka messages to dead letters, and replays them."""

import contextlib
from collections.abc import Callable, Sequence

from google.protobuf.message import DecodeError

from kibitz.adapters.kafka import Consumer, KafkaCluster, Message, Producer
from kibitz.errors import InvalidRequestError
from kibitz.records.validation import check_required_game_id, check_tenant_name
from kibitz.storage.dead_letters import DeadLetter, DeadLetterStore
from kibitz.v1.events_pb2 import DecisionBatch, GameEvent

DEAD_LETTER_MIGRATION_BATCH_SIZE, DEAD_LETTER_MIGRATION_INTERVAL_SECONDS = 200, 60
# Far above any valid message, and below the broker's default limit, so that the broker accepts a replay.
MAX_DEAD_LETTER_BYTES = 900_000

_ORIGINAL_TOPIC_HEADER = "kibitz-topic"


def _find_first_valid(check: Callable[[str], None], candidates: Sequence[str]) -> str:
    """Return the first of `candidates` that passes `check`, or an empty string."""
    for candidate in candidates:
        with contextlib.suppress(InvalidRequestError):
            check(candidate)
            return candidate
    return ""


def _get_erasure_key(kafka: KafkaCluster, message: Message) -> tuple[str, str, int]:
    """Return the tenant, game id and time by which an erasure finds `message`: from its value, or its key."""
    key_tenant, separator, key_game_id = (message.key or b"").decode(errors="replace").partition("/")
    tenants, game_ids, times = [], [], [1000 * message.timestamp_ms]
    with contextlib.suppress(DecodeError):
        if message.topic == kafka.decisions_topic:
            for log in DecisionBatch.FromString(message.value or b"").events[:1]:
                tenants, game_ids = [log.tenant], [log.game_id]
                times.append(10**6 * log.decision.decided_at.seconds + log.decision.decided_at.nanos // 1000)
        else:
            event = GameEvent.FromString(message.value or b"")
            tenants, game_ids = [event.tenant], [event.game.record.game_id]
            times.append(10**6 * event.game.recorded_at.seconds + event.game.recorded_at.nanos // 1000)
    return (
        _find_first_valid(check_tenant_name, [*tenants, key_tenant if separator else ""]),
        _find_first_valid(check_required_game_id, [*game_ids, key_game_id]),
        min((time for time in times if 0 < time < 2**63), default=0),
    )


def make_dead_letter(kafka: KafkaCluster, message: Message, reason: str) -> DeadLetter:
    """Return the dead letter of `message`, truncated if it exceeds MAX_DEAD_LETTER_BYTES."""
    key, value = message.key, message.value
    if len(key or b"") + len(value or b"") > MAX_DEAD_LETTER_BYTES:
        reason += f"; truncated from {len(value or b'')} bytes"
        key, value = (part and part[: MAX_DEAD_LETTER_BYTES // 2] for part in (key, value))
    # A text column accepts neither lone surrogates nor NUL.
    reason = reason.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    return DeadLetter(*_get_erasure_key(kafka, message), message.topic, key, value, reason)


def replay_dead_letters(kafka: KafkaCluster, dead_letters: DeadLetterStore) -> int:
    """Move all dead letters back to their topics, and return their count."""
    with contextlib.closing(Producer(kafka)) as producer:
        return dead_letters.drain_letters(
            lambda letters: producer.send_messages(
                [Message(letter.topic, letter.key, letter.value) for letter in letters]
            )
        )


def migrate_legacy_topic(kafka: KafkaCluster, store: Callable[[list[Message]], None]) -> None:
    """Pass unread messages of `kafka.legacy_dead_letters_topic`, if it exists, to `store`, and empty it."""

    def restore_topic(message: Message) -> Message:
        is_log = dict(message.headers).get(_ORIGINAL_TOPIC_HEADER) == kafka.decisions_topic.encode()
        return message._replace(topic=kafka.decisions_topic if is_log else kafka.games_topic)

    if kafka.has_topic(kafka.legacy_dead_letters_topic):
        for messages in Consumer(
            kafka, kafka.legacy_dead_letters_topic, DEAD_LETTER_MIGRATION_BATCH_SIZE
        ).drain_topic():
            store(list(map(restore_topic, messages)))
