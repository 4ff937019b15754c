"""What the fork server imports. No module here may import torch, start a thread or open a connection."""

import gc
import importlib
import os

from kibitz.games.registry import GAMES
from kibitz_services.runtime.garbage_collection import relax_garbage_collection

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # as the `kibitz` command does before it imports gRPC

SERVICE_MODULES = [f"{name}.service" for name in ("gateway", "search", "inference", "collector")]

relax_garbage_collection()
for module_name in ("cli.app", "runtime.launch", "standalone", *SERVICE_MODULES):
    importlib.import_module(f"kibitz_services.{module_name}")
for module_name in ("alembic.command", "psycopg"):  # imported on first use
    importlib.import_module(module_name)
list(GAMES.values())
gc.freeze()
