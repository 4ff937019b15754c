"""A DNS server on 127.0.0.1 that fails `failure_count` address queries, and then answers 127.0.0.1."""

import socket
import socketserver
import struct
import threading

from tools.local_cluster.process import HOST

HEADER_BYTES, TYPE_A, NO_ERROR, NAME_ERROR = 12, 1, 0, 3
HOST_NAME = "replicas.kibitz.test."
# A pointer to the question's name, type A, class IN, a TTL of 0, and four bytes of address.
_ANSWER = struct.pack("!HHHIH", 0xC000 | HEADER_BYTES, TYPE_A, 1, 0, 4) + socket.inet_aton(HOST)


class _QueryHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query, udp_socket = self.request
        question = query[HEADER_BYTES : query.index(0, HEADER_BYTES) + 5]
        is_failing, is_ipv4_query = self.server.remaining_failures > 0, question[-4:-2] == b"\0\1"
        if is_failing and is_ipv4_query:
            self.server.remaining_failures -= 1
        answer_count = int(is_ipv4_query and not is_failing)
        flags = 0x8180 | (NAME_ERROR if is_failing else NO_ERROR)
        header = query[:2] + struct.pack("!5H", flags, 1, answer_count, 0, 0)
        udp_socket.sendto(header + question + _ANSWER * answer_count, self.client_address)


class DnsServer(socketserver.UDPServer):
    def __init__(self, failure_count):
        super().__init__((HOST, 0), _QueryHandler)
        self.remaining_failures = failure_count

    def make_target(self, address):
        """Return a gRPC target that is resolved by this server, with the port of `address`."""
        return f"dns://{HOST}:{self.server_address[1]}/{HOST_NAME}:{address.rpartition(':')[2]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
