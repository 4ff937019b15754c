"""Runs PostgreSQL, Apache Kafka, Triton and Prometheus, each with its data and log under `directory`."""

import json
import os
import shutil
import signal
import subprocess
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from kibitz.adapters.grpc_channels import TRITON_KEEPALIVE_FLAGS
from tools.local_cluster import fetch
from tools.local_cluster.process import HOST, Process, allocate_port, http_get, is_listening

KAFKA_CLUSTER_ID = "a2liaXR6LWxvY2FsLWthZg"


class PostgreSQL(Process):
    def __init__(self, directory: Path, port: int, *, fsync: bool = True) -> None:
        """Under root, `directory` must be accessible to the user `postgres`.

        Without `fsync`, the data survives a killed server but not a crash of the host.
        """
        bin_directory, data_directory, self.port = fetch.find_postgresql(), directory / "postgresql", port
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
        if not (data_directory / "PG_VERSION").exists():
            data_directory.mkdir(exist_ok=True)
            if user:
                shutil.chown(data_directory, user)
            initdb_options = ["--auth=trust", "--username=kibitz", "--encoding=UTF8", str(data_directory)]
            initdb_command = [f"{bin_directory}/initdb", *([] if fsync else ["--no-sync"]), *initdb_options]
            subprocess.run(initdb_command, user=user, cwd="/", check=True, capture_output=True)
        self._url = f"postgresql://kibitz@{HOST}:{port}"
        probe_command = [f"{bin_directory}/pg_isready", "--quiet", f"--dbname={self._url}/postgres"]
        options = ["-D", data_directory, "-h", HOST, "-p", port, "-k", "", "-c", f"fsync={fsync}"]
        super().__init__(
            directory / "postgresql.log",
            [bin_directory / "postgres", *options],
            lambda: subprocess.call(probe_command) == 0,
            user=user,
            stop_signal=signal.SIGINT,
        )

    def create_database(self, name: str) -> str:
        """Create the database `name` unless it exists, and return its URL."""
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return f"{self._url}/{name}"


class Kafka(Process):
    def __init__(
        self,
        directory: Path,
        port: int,
        keystore_path: Path | None = None,
        password: str = "",
        controller_ports: Sequence[int] = (),
        node_id: int = 1,
    ) -> None:
        """With `keystore_path`, a PEM key and certificate, `sasl_address` accepts `kibitz` and `password`.

        The brokers of one cluster share `controller_ports`, in the order of `node_id`, which counts from 1.
        """
        self.address, self.sasl_address = f"{HOST}:{port}", f"{HOST}:{allocate_port()}"
        controller_addresses = [f"{HOST}:{number}" for number in controller_ports or [allocate_port()]]
        voters = [f"{index + 1}@{address}" for index, address in enumerate(controller_addresses)]
        controller_address, data_directory = controller_addresses[node_id - 1], directory / "kafka"
        properties = {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller_address}",
            "log.dirs": data_directory,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": len(voters),
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        format_options = []
        if keystore_path:
            format_options = ["--add-scram", f"SCRAM-SHA-512=[name=kibitz,password={password}]"]
            login_module = "org.apache.kafka.common.security.scram.ScramLoginModule"
            properties |= {
                "listeners": f"{properties['listeners']},SASL_SSL://{self.sasl_address}",
                "listener.security.protocol.map": (
                    "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
                ),
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": keystore_path,
                "sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{login_module} required;",
            }
        properties_path = directory / "kafka.properties"
        properties_path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        # Only the C1 JIT compiler: C2 would use a whole core for the first minutes.
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-cp", f"{fetch.fetch_kafka()}/*"]
        if not (data_directory / "meta.properties").exists():
            format_options += ["-t", KAFKA_CLUSTER_ID, "-c", str(properties_path)]
            format_command = [*java, "kafka.tools.StorageTool", "format", *format_options]
            subprocess.run(format_command, check=True, capture_output=True)
        command = [*java, "kafka.Kafka", properties_path]
        super().__init__(directory / "kafka.log", command, lambda: is_listening(port))


class Triton(Process):
    def __init__(self, directory: Path, port: int, options: Sequence[str] = ()) -> None:
        """`port` is for gRPC. `options` replace the default command-line options."""
        virtual_environment = fetch.fetch_triton()
        triton_home = fetch.get_triton_home(virtual_environment)
        self.address, self.http_port = f"{HOST}:{port}", allocate_port()
        self.repository, self._shared_memory_prefix = directory / "triton", f"kibitz-triton-{port}-"
        self.repository.mkdir(exist_ok=True)
        default_options = [
            f"--model-repository={self.repository}",
            f"--grpc-port={port}",
            f"--http-port={self.http_port}",
            "--allow-metrics=false",
            "--disable-auto-complete-config",
            "--model-control-mode=explicit",
            "--exit-timeout-secs=3",
            *TRITON_KEEPALIVE_FLAGS,
        ]
        command = [
            triton_home / "bin/tritonserver",
            f"--backend-directory={triton_home}/backends",
            "--backend-config=python,shm-default-byte-size=4194304",
            f"--backend-config=python,shm-region-prefix-name={self._shared_memory_prefix}",
            *(f"--{protocol}-address={HOST}" for protocol in ("grpc", "http", "metrics")),
            *(options or default_options),
        ]
        environment = {
            "PATH": f"{virtual_environment}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(fetch.get_python_library_directory(virtual_environment)),
            "ORT_DISABLE_TELEMETRY": "1",
        }
        super().__init__(directory / "triton.log", command, lambda: is_listening(port), environment)

    def kill(self) -> None:
        """Also unlink the shared memory regions, which would otherwise remain until a reboot."""
        super().kill()
        for region_path in Path("/dev/shm").glob(f"{self._shared_memory_prefix}*"):
            region_path.unlink(missing_ok=True)


class Prometheus(Process):
    def __init__(self, directory: Path, port: int, ops_ports: Sequence[int], rules_path: Path) -> None:
        """Scrapes `ops_ports` and evaluates the rules in `rules_path` every second."""
        targets = [f"{HOST}:{ops_port}" for ops_port in ops_ports]
        static_config = {"targets": targets, "labels": {"namespace": "local"}}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules_path)],
            "scrape_configs": [{"job_name": "kibitz", "static_configs": [static_config]}],
        }
        self.port, config_path = port, directory / "prometheus.yml"
        config_path.write_text(json.dumps(config))
        command = [
            fetch.find_executable("prometheus"),
            f"--config.file={config_path}",
            f"--storage.tsdb.path={directory}/prometheus",
            f"--web.listen-address={HOST}:{port}",
        ]
        super().__init__(directory / "prometheus.log", command, lambda: http_get(port, "/-/ready"))

    def query(self, expression: str) -> Any:
        """Return the series of the PromQL instant query `expression`."""
        response = http_get(self.port, f"/api/v1/query?query={urllib.parse.quote(expression)}")
        if response is None:
            raise RuntimeError(f"Prometheus rejected the query {expression}")
        return json.loads(response)["data"]["result"]
