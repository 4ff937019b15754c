"""A grpc.aio server that does nothing, under the name of Decide. It prints its address."""

import grpc
import uvloop


async def _handle_decide(_content: bytes, _context: object) -> bytes:
    return b"\n\x04pass"  # a DecideResponse with only its move


async def main() -> None:
    server, methods = grpc.aio.server(), {"Decide": grpc.unary_unary_rpc_method_handler(_handle_decide)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("kibitz.v1.AdvisorService", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main())
