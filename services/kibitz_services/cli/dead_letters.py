"""`kibitz dead-letters`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from kibitz.errors import KibitzError
from kibitz_services.cli.common import require_extra

if TYPE_CHECKING:
    from kibitz.storage.dead_letters import DeadLetterStore

app = typer.Typer(
    help="List, replay or discard the messages that the collector rejected.", no_args_is_help=True
)


def _open_dead_letters() -> DeadLetterStore:
    from kibitz.storage.dead_letters import DeadLetterStore
    from kibitz_services.runtime.settings import load_settings

    settings = load_settings()
    if not settings.database_url:  # the local SQLite database would silently list none
        raise KibitzError("dead letters are in the cluster's database; set KIBITZ_DATABASE_URL")
    return DeadLetterStore(settings.open_database())


@app.command("list")
def list_letters() -> None:
    """Print a line of JSON for each dead letter."""
    for letter in _open_dead_letters().iterate_letters():
        key = (letter.key or b"").decode(errors="replace")
        typer.echo(json.dumps({"topic": letter.topic, "key": key, "reason": letter.reason}))


@app.command("replay")
def replay_letters() -> None:
    """Send the dead letters back to Kafka. A message that fails again becomes a dead letter again."""
    require_extra("cluster", "Kafka")
    from kibitz_services.collector import dead_letters
    from kibitz_services.runtime.settings import load_settings

    letter_count = dead_letters.replay_dead_letters(load_settings().open_kafka(), _open_dead_letters())
    typer.echo(f"Replayed {letter_count:,} messages.")


@app.command("discard")
def discard_letters(
    yes: Annotated[bool, typer.Option("--yes", help="Skip the confirmation.")] = False,
) -> None:
    """Delete all dead letters."""
    dead_letters = _open_dead_letters()
    if not yes:
        typer.confirm(f"Permanently delete {dead_letters.count_letters():,} dead letters?", abort=True)
    typer.echo(f"Discarded {dead_letters.drain_letters(lambda _: None):,} messages.")
