"""The `kibitz` command's entry point, which registers the subcommands."""

import os
import pkgutil
import sys
import warnings
from importlib import import_module

import typer

import kibitz_services.games
from kibitz.errors import KibitzError
from kibitz_services.cli import (
    arena,
    conflicts,
    dataset,
    dead_letters,
    decide,
    keys,
    models,
    play,
    review,
    serve,
    simulate,
    tenants,
    train,
)
from kibitz_services.runtime.garbage_collection import relax_garbage_collection

app = typer.Typer(
    help="Send what one seat can see, and get a move back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _register_game_commands() -> None:
    """Register the `COMMANDS` of each package in `kibitz_services.games`: `module:function` by command name.

    They are not part of `Frontend`, as --help lists them and must not import the games' kernels.
    """
    for module_info in pkgutil.iter_modules(kibitz_services.games.__path__, "kibitz_services.games."):
        if module_info.ispkg:
            for name, reference in getattr(import_module(module_info.name), "COMMANDS", {}).items():
                app.command(name)(pkgutil.resolve_name(reference))


app.command("serve")(serve.run_standalone_server)
app.command("service")(serve.run_cluster_service)
app.command("decide")(decide.decide_move)
app.command("review")(review.review_games)
app.command("play", cls=play.PlayCommand)(play.play_in_terminal)
_register_game_commands()
app.command("simulate", cls=simulate.SimulateCommand)(simulate.simulate_games)
app.command("train")(train.train)
app.command("migrate")(serve.migrate_database)
app.command("conflicts")(conflicts.list_conflicts)
app.command("compile")(serve.compile_kernels)
app.add_typer(arena.app, name="arena")
app.add_typer(models.app, name="models")
app.add_typer(dataset.app, name="dataset")
app.add_typer(keys.app, name="keys")
app.add_typer(tenants.app, name="tenants")
app.add_typer(dead_letters.app, name="dead-letters")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"kibitz {version('kibitz')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Declare the options that precede a subcommand."""


def main() -> None:
    relax_garbage_collection()
    # The matrices are too small to benefit from BLAS threads, which use memory and spin when idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # gRPC's C core would otherwise write plain-text lines into the JSON log.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # sgfmill emits a SyntaxWarning on import if the installer did not byte-compile it.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*sgfmill")
    try:
        app(prog_name="kibitz")
    except KibitzError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
