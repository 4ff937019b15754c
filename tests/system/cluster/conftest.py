import contextlib
import uuid

import pytest

from kibitz.adapters.grpc_channels import Endpoint
from kibitz.adapters.kafka import KafkaCluster
from kibitz.adapters.triton import TritonClient, get_triton_model_names
from kibitz.storage.database import Database
from kibitz.storage.dataset import Dataset
from kibitz.storage.registry import ModelRegistry
from tests.support.fork_server import can_fork
from tests.support.processes import ForkedService
from tests.support.waiting import wait_until
from tools.local_cluster.process import allocate_port
from tools.local_cluster.services import KIBITZ_COMMAND, Ports, Service, build_environment

MAX_SEARCH_REPLICAS = 3


class Deployment:
    """A new database and new topics on the session's servers, and a factory of services that use them."""

    def __init__(self, directory, postgresql, kafka, triton):
        name = f"test_{uuid.uuid4().hex}"
        database_url, self._directory = postgresql.create_database(name), directory
        self._triton_client = TritonClient(Endpoint(triton.address))
        self._search_ports = [allocate_port() for _ in range(MAX_SEARCH_REPLICAS)]
        self.environment = build_environment(database_url, kafka, triton, self._search_ports) | {
            "KIBITZ_KAFKA_PREFIX": name,
            "KIBITZ_POLL_SECONDS": "0.5",
        }
        self.database, self.kafka = Database(database_url), KafkaCluster(kafka.address, name)
        self.dataset, self.registry = Dataset(self.database), ModelRegistry(self.database)

    def create_service(self, name, replica_index=0, program=None, **environment):
        """Return the service `name`, not yet started. `replica_index` selects a search replica's port.

        Without `program`, the fork server starts the service if `environment` allows it.
        """
        ports = Ports.allocate(self._search_ports[replica_index]) if name == "search" else None
        service_type = ForkedService if program is None and can_fork(environment) else Service
        return service_type(
            name, self._directory, self.environment | environment, ports, program or KIBITZ_COMMAND
        )

    def wait_for_live_models(self):
        """Wait until Triton has loaded the live model of every game."""
        manifests = [self.registry.get_manifest(entry.live) for entry in self.registry.list_models().lineups]
        names = {name for manifest in manifests for name in get_triton_model_names(manifest).values()}
        wait_until(lambda: names <= self._triton_client.list_loaded_models(), 0.1)

    def wait_for_game_count(self, game_name, expected_count):
        wait_until(lambda: self.dataset.get_total_game_count(game_name) == expected_count, 0.2)

    def close(self):
        self.database.close()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgresql, kafka, triton, advisor):
    """It depends on `advisor`, which fills the kernel cache."""
    directory = tmp_path_factory.mktemp("deployment")
    with contextlib.closing(Deployment(directory, postgresql, kafka, triton)) as deployment:
        yield deployment
