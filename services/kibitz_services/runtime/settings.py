"""Settings from KIBITZ_* variables. Two underscores separate nested fields: KIBITZ_TREE__DEPTH."""

import ipaddress
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from kibitz.adapters.kafka_security import KafkaSecurity
from kibitz.errors import KibitzError, format_validation_error
from kibitz.settings import LeafWeights, PlaySettings, PuctSettings, TreeSettings
from kibitz.training.trainer_settings import TrainerSettings
from kibitz_services.runtime.placement_settings import PlacementSettings
from kibitz_services.runtime.tls_settings import ClientTls, ServerTls

if TYPE_CHECKING:
    from kibitz.adapters.grpc_channels import Endpoint
    from kibitz.adapters.kafka import KafkaCluster
    from kibitz.storage.database import Database

SQLITE_FILE = "kibitz.sqlite"
DEFAULT_OPS_PORT = 9464
MIN_KEY_LENGTH = 24

Port = Annotated[int, Field(ge=0, le=65535)]
LogLevel = Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)]


def _strip_secret(secret: SecretStr) -> SecretStr:
    """Remove surrounding whitespace: a Kubernetes Secret created with `echo` ends in a newline."""
    return SecretStr(secret.get_secret_value().strip())


def _validate_admin_key(secret: SecretStr) -> SecretStr:
    key = secret.get_secret_value()
    if len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise ValueError(f"must be {MIN_KEY_LENGTH} or more ASCII characters, as from `openssl rand -hex 32`")
    return secret


Secret = Annotated[SecretStr, AfterValidator(_strip_secret)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KIBITZ_", env_nested_delimiter="__", env_ignore_empty=True, allow_inf_nan=False
    )

    host: str = Field(default="127.0.0.1", min_length=1)
    grpc_port: Port = 50051
    http_port: Port = 8080
    ops_port: Port | None = None
    """The port for probes and metrics."""
    workers: int = Field(default=1, ge=1, le=256)
    """The number of `kibitz serve` processes, which share its ports."""
    is_first_worker: bool = True
    """Internal: the first worker starts the others with this set to False."""
    admin_key: Annotated[Secret, AfterValidator(_validate_admin_key)] | None = None
    tls: ServerTls | None = None
    client_tls: ClientTls = ClientTls()
    """For the gateway's calls to search, for calls to Triton, and for the CLI's calls to a server."""
    most_in_hand: PositiveInt = 2048
    """The maximum number of in-flight permits of each scope."""
    max_connections: PositiveInt = 4096
    """The limit for each HTTP port. gRPC, which cannot evict connections, accepts four times as many."""
    retention_days: NonNegativeFloat = 0
    data_dir: Path = platformdirs.user_data_path("kibitz")
    database_url: Secret | None = None
    """The default is an SQLite file in `data_dir`."""
    database_pool_size: PositiveInt = 10
    """The maximum number of PostgreSQL connections of this process."""
    poll_seconds: PositiveFloat = 1
    """How often the registry, the keys and the certificate are read."""
    decision_log_hours: PositiveFloat = 24
    """How long a decision log is kept if its game is not recorded."""
    console: bool = True
    """Whether the gateway serves the web console."""
    train: bool = False
    """Whether `kibitz serve` starts a trainer for each game."""
    log_level: LogLevel = "INFO"
    drain_seconds: NonNegativeFloat = 0
    """How long to keep serving after SIGTERM while reporting not ready, so that load balancers can react."""
    tree: TreeSettings = TreeSettings()
    leaf: LeafWeights = LeafWeights()
    puct: PuctSettings = PuctSettings()
    trainer: TrainerSettings = TrainerSettings()

    search: str = "127.0.0.1:50052"
    """The address of the search service. `triton` and `kafka` are addresses too."""
    triton: str = "127.0.0.1:8001"
    triton_repository: Path | None = None
    triton_device: Literal["cpu", "gpu"] = "cpu"
    triton_instances: PositiveInt = 1
    triton_board_sizes: frozenset[Annotated[int, Field(ge=1, le=64)]] | None = None
    """The board sizes that get Triton models with fixed shapes. By default, only a GPU has any."""
    triton_batch_sizes: frozenset[Annotated[int, Field(ge=1, le=4096)]] = Field(
        frozenset({8, 64}), min_length=1
    )
    """The batch sizes of those models."""
    placement: PlacementSettings = PlacementSettings()
    kafka: str = "127.0.0.1:9092"
    kafka_security: KafkaSecurity = KafkaSecurity()
    kafka_prefix: str = Field(default="kibitz", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    connection_seconds: PositiveFloat = 30
    """The maximum age of a gRPC connection. Its client then resolves the name again, finding new replicas."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: PydanticBaseSettingsSource) -> Any:  # type: ignore[override]
        """Read nested secrets, such as Kafka's password, from the files in KIBITZ_SECRETS_DIR."""
        files = NestedSecretsSettingsSource(sources["file_secret_settings"])
        return sources["init_settings"], sources["env_settings"], files

    @property
    def is_loopback_host(self) -> bool:
        """Whether `host` is a loopback address."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def create_endpoint(self, target: str) -> Endpoint:
        """Return the gRPC `target` with the credentials of `client_tls`."""
        from kibitz.adapters.grpc_channels import Endpoint
        from kibitz_services.runtime.tls import load_channel_credentials

        return Endpoint(target, load_channel_credentials(self.client_tls), self.client_tls.name)

    def open_kafka(self) -> KafkaCluster:
        from kibitz.adapters.kafka import KafkaCluster  # needs the 'cluster' extra

        return KafkaCluster(self.kafka, self.kafka_prefix, self.kafka_security)

    @property
    def has_database(self) -> bool:
        return bool(self.database_url) or (self.data_dir.expanduser() / SQLITE_FILE).exists()

    def open_database(self, *, create: bool = True) -> Database:
        """Return the configured database. Without `create`, a missing SQLite file raises KibitzError."""
        from kibitz.storage.database import Database  # slow to import, and `kibitz decide` needs none

        if self.database_url:
            return Database(self.database_url.get_secret_value(), pool_size=self.database_pool_size)
        directory = self.data_dir.expanduser()
        path = directory / SQLITE_FILE
        if not create and not self.has_database:
            raise KibitzError(f"{path} does not exist; pass the server's --data-dir or KIBITZ_DATABASE_URL")
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise KibitzError(f"cannot create the data directory {directory}: {error.strerror}") from None
        return Database(path)

    @property
    def play_settings(self) -> PlaySettings:
        return PlaySettings(tree=self.tree, leaf=self.leaf, puct=self.puct)


def load_settings(**options: Any) -> Settings:
    """Return the settings from the environment, overridden by the `options` that are not None."""
    if options.get("data_dir") and os.environ.get("KIBITZ_DATABASE_URL"):
        raise KibitzError("--data-dir and KIBITZ_DATABASE_URL name two databases; set only one")
    secrets_directory = os.environ.get("KIBITZ_SECRETS_DIR") or None
    if secrets_directory and not Path(secrets_directory).is_dir():
        raise KibitzError(f"KIBITZ_SECRETS_DIR={secrets_directory} is not a directory")
    options["_secrets_dir"] = secrets_directory
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise KibitzError(
            f"invalid setting, from an option or a KIBITZ_* variable: {format_validation_error(error)}"
        ) from None
    except SettingsError as error:
        raise KibitzError(f"invalid KIBITZ_* variable: {error}") from None
