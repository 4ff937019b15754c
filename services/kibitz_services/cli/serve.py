"""`kibitz serve` and `kibitz service`, and the commands that prepare for them."""

from enum import StrEnum
from typing import Annotated

import typer

from kibitz.errors import KibitzError
from kibitz_services.cli.common import (
    DataDirOption,
    enable_library_logging,
    has_extra,
    open_database,
    require_extra,
)

HostOption = Annotated[str | None, typer.Option(show_default="127.0.0.1", help="The address to listen on.")]


_OPS_PORT_HELP = "The port for probes and metrics, which need no key."


class ServiceName(StrEnum):
    """The order sets the default ports: each service's are one above the previous service's."""

    GATEWAY = "gateway"
    SEARCH = "search"
    INFERENCE = "inference"
    COLLECTOR = "collector"
    TRAINER = "trainer"


def run_standalone_server(
    host: HostOption = None,
    grpc_port: Annotated[int | None, typer.Option(show_default="50051")] = None,
    http_port: Annotated[int | None, typer.Option(show_default="8080")] = None,
    ops_port: Annotated[
        int | None, typer.Option(help=_OPS_PORT_HELP, show_default="9464 beyond loopback")
    ] = None,
    data_dir: DataDirOption = None,
    workers: Annotated[
        int | None, typer.Option(show_default="1", help="The number of processes; each uses one core.")
    ] = None,
    train: Annotated[
        bool, typer.Option("--train", help="Train on the recorded games, in child processes.")
    ] = False,
) -> None:
    """Run all of Kibitz on this machine. These options and more can be set by KIBITZ_* variables."""
    from kibitz_services.runtime.launch import run_service
    from kibitz_services.runtime.settings import DEFAULT_OPS_PORT, load_settings

    ports = {"grpc_port": grpc_port, "http_port": http_port, "ops_port": ops_port}
    settings = load_settings(host=host, data_dir=data_dir, workers=workers, train=train or None, **ports)
    if settings.ops_port is None and not settings.is_loopback_host:
        settings.ops_port = DEFAULT_OPS_PORT
    if settings.train:
        require_extra("train", "training")
    raise typer.Exit(run_service("standalone", settings))


def run_cluster_service(
    name: ServiceName,
    host: HostOption = None,
    grpc_port: Annotated[int | None, typer.Option(show_default="50051, and 50052 for search")] = None,
    http_port: Annotated[
        int | None, typer.Option(help="The gateway's HTTP port.", show_default="8080")
    ] = None,
    ops_port: Annotated[int | None, typer.Option(help=_OPS_PORT_HELP, show_default="9464 to 9468")] = None,
) -> None:
    """Run one service of the cluster. KIBITZ_* variables give the addresses of the others."""
    from kibitz_services.runtime.launch import run_service
    from kibitz_services.runtime.settings import DEFAULT_OPS_PORT, load_settings

    require_extra("train" if name == ServiceName.TRAINER else "cluster", f"the {name} service")
    settings = load_settings(host=host, grpc_port=grpc_port, http_port=http_port, ops_port=ops_port)
    if settings.workers > 1:
        raise KibitzError("KIBITZ_WORKERS is for kibitz serve; run more replicas of a service instead")
    if not settings.model_fields_set & {"database_url", "data_dir"}:
        raise KibitzError("set KIBITZ_DATABASE_URL, as in postgresql://USER:PASSWORD@HOST/NAME")
    for field_name, base_port in (("grpc_port", settings.grpc_port), ("ops_port", DEFAULT_OPS_PORT)):
        if field_name not in settings.model_fields_set:
            setattr(settings, field_name, base_port + list(ServiceName).index(name))
    raise typer.Exit(run_service(name, settings))


def migrate_database(data_dir: DataDirOption = None) -> None:
    """Upgrade the database schema. Every service also does this when it first connects."""
    open_database(data_dir, create=True).migrate()
    typer.echo("The schema is up to date.")


def compile_kernels() -> None:
    """Compile the kernels into the cache, so that later starts are fast. Includes training, if installed."""
    import asyncio

    from kibitz_services.runtime.precompile import compile_all_games

    enable_library_logging()
    errors = asyncio.run(compile_all_games())
    if not errors and has_extra("train"):
        errors = asyncio.run(compile_all_games("kibitz_services.trainer.warm_up"))
    if errors:
        raise KibitzError(errors[0])
