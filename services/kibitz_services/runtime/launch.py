"""The entry point of a service's process."""

import gc
import importlib
import logging
import sys

import uvloop

from kibitz.errors import KibitzError
from kibitz_services.runtime.garbage_collection import relax_garbage_collection
from kibitz_services.runtime.observability import tracing
from kibitz_services.runtime.observability.logs import configure_json_logging
from kibitz_services.runtime.service import Service
from kibitz_services.runtime.settings import Settings

# How long a background thread may hold the GIL while the event loop waits. Python's default is 5 ms.
GIL_SWITCH_INTERVAL_SECONDS = 0.0005

log = logging.getLogger(__name__)


def run_service(name: str, settings: Settings) -> int:
    """Run the `serve` coroutine of the service `name` until SIGTERM or SIGINT. Returns the exit status."""
    relax_garbage_collection()  # until the service accepts calls
    configure_json_logging(settings.log_level)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    module_name = name if name == "standalone" else f"{name}.service"
    serve = importlib.import_module(f"kibitz_services.{module_name}").serve
    gc.freeze()

    async def main() -> None:
        service = Service(name, settings)
        async with service.resources:
            await serve(service)
        log.info("stopped")

    try:
        with tracing.export_spans(name):
            uvloop.run(main())
    except KibitzError as error:
        log.error(str(error))
        return 1
    return 0
