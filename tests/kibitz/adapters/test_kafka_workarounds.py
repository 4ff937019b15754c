"""The workarounds for kafka-python, which need no broker."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaTimeoutError
from kafka.protocol.metadata import MetadataResponse

from kibitz.adapters.kafka_workarounds import connect_client


def test_concurrent_first_responses_leave_a_valid_decoder(monkeypatch):
    struct, encoded = MetadataResponse._struct, bytes(MetadataResponse(version=9, controller_id=7).encode())
    emit_decoder, started, overlapped, finished = struct.emit_decode_from, *(threading.Event() for _ in "123")

    def emit_after_other_thread(*arguments, **options):
        """Without the lock, the second thread starts during the first, and generates its code afterwards."""
        if started.is_set():
            overlapped.set()
            finished.wait()
        else:
            started.set()
            overlapped.wait(0.2)
        emit_decoder(*arguments, **options)

    monkeypatch.setattr(struct, "_compiled_encoders", {})
    monkeypatch.setattr(struct, "emit_decode_from", emit_after_other_thread)
    with ThreadPoolExecutor(2) as executor:
        first = executor.submit(MetadataResponse.decode, encoded, version=9)
        first.add_done_callback(lambda _: finished.set())
        started.wait()
        second = executor.submit(MetadataResponse.decode, encoded, version=9)
    assert first.result().controller_id == second.result().controller_id == 7


@pytest.mark.parametrize("client_type", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
def test_failed_connection_leaks_no_thread_or_socket(client_type):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        address = f"127.0.0.1:{silent_server.getsockname()[1]}"
        initial_threads, initial_descriptors = set(threading.enumerate()), set(os.listdir("/proc/self/fd"))
        with pytest.raises(KafkaTimeoutError):
            connect_client(client_type, bootstrap_servers=address, bootstrap_timeout_ms=100)
        assert set(threading.enumerate()) <= initial_threads
        assert set(os.listdir("/proc/self/fd")) <= initial_descriptors
