"""Workarounds for two faults of kafka-python 3.0."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from kafka.net.compat import KafkaNetClient
from kafka.protocol.schemas.fields.struct import StructField

_decoder_lock, _compile_decoder = threading.RLock(), StructField.compiled_decode_from


def _compile_decoder_under_lock(*arguments: Any, **options: Any) -> Any:
    """kafka-python generates each response's decoder on first use, in a way that is not thread-safe.

    Clients that connect concurrently can cache an invalid one, after which every request of the process
    times out.
    """
    with _decoder_lock:
        return _compile_decoder(*arguments, **options)


StructField.compiled_decode_from = _compile_decoder_under_lock


def connect_client(client_type: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Return `client_type(*arguments, **options)`: a KafkaAdminClient, KafkaConsumer or KafkaProducer.

    A constructor that cannot reach a broker leaks a thread and its sockets, so retries during an outage
    would exhaust the file descriptors. This function closes them.
    """
    with contextlib.ExitStack() as cleanup:

        def create_network_client(**network_options: Any) -> Any:
            return cleanup.enter_context(contextlib.closing(KafkaNetClient(**network_options)))

        client = client_type(*arguments, **options, kafka_client=create_network_client)
        cleanup.pop_all()
    return client
