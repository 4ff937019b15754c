"""The reader of each file suffix: JSON for every game, and the `RecordFormat`s of the game plugins.

`kibitz dataset import`, `kibitz review` and the console's upload share them.
"""

import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from kibitz.advisor.messages import MAX_MESSAGE_BYTES
from kibitz.errors import InvalidRequestError, KibitzError
from kibitz.games.registry import PLUGINS
from kibitz.records.messages import DEFAULT_TENANT
from kibitz.storage.json_scanner import split_json
from kibitz.storage.record_format import RecordFormat, UnreadableFileError, read_lines
from kibitz.v1 import dataset_pb2
from kibitz.v1.events_pb2 import GameEvent
from kibitz.wire.advisor import convert_or_error
from kibitz.wire.dataset import encode_record
from kibitz.wire.events import create_game_event
from kibitz.wire.new_records import create_submitted_game_event
from kibitz.wire.proto_json import parse_json, to_message

PARQUET_SUFFIX, ZIP_SUFFIX = ".parquet", ".zip"
TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


class ParsedGame(NamedTuple):
    event: GameEvent
    """Validated by replay."""
    get_annotations: Callable[[], dict[str, Any]] = dict
    """Returns what the file has and a record does not, such as player names and comments."""


# The location in the file, and its game or error.
ParsedFileEntry = tuple[str, ParsedGame | InvalidRequestError]
GameFileReader = Callable[[IO[bytes]], Iterator[ParsedFileEntry]]


class PluginFormat(NamedTuple):
    game_name: str
    record_format: RecordFormat[Any]


def _parse_document(document: Any) -> ParsedGame:
    return ParsedGame(
        create_submitted_game_event(DEFAULT_TENANT, to_message(document, dataset_pb2.GameRecord))
    )


def _parse_json_line(line: str) -> ParsedGame:
    try:
        return _parse_document(parse_json(line.encode()))
    except UnicodeEncodeError:
        raise InvalidRequestError("text", "is not UTF-8; save the file as UTF-8") from None


def _read_json_lines(file: IO[bytes]) -> Iterator[ParsedFileEntry]:
    for number, line in enumerate(read_lines(file), 1):
        if line.strip() or len(line) > MAX_MESSAGE_BYTES:
            yield f"line {number}", convert_or_error(_parse_json_line, line)


def _read_json(file: IO[bytes]) -> Iterator[ParsedFileEntry]:
    try:
        for number, document in enumerate(split_json(file.read()), 1):
            yield f"game {number}", convert_or_error(_parse_document, document)
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(
            f"is not valid JSON: {error}; a file with one game per line needs the suffix .jsonl"
        ) from None


_JSON_READERS: dict[str, GameFileReader] = {
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
}


def _read_plugin_format[Chunk](
    record_format: RecordFormat[Chunk], file: IO[bytes]
) -> Iterator[ParsedFileEntry]:
    def parse_and_validate(chunk: Chunk) -> ParsedGame:
        parsed = record_format.parse_game(chunk)
        try:
            event = create_game_event(DEFAULT_TENANT, encode_record(parsed.record))
        except InvalidRequestError as error:
            raise parsed.translate_error(error) from None
        return ParsedGame(event, parsed.get_annotations)

    for location, chunk in record_format.split_file(file):
        yield location, convert_or_error(parse_and_validate, chunk)


@functools.cache
def load_plugin_formats() -> Mapping[str, PluginFormat]:
    """Import the record formats of every installed game, and return them by suffix."""
    formats: dict[str, PluginFormat] = {}
    for game_name, plugin in PLUGINS.items():
        game_formats = pkgutil.resolve_name(plugin.record_formats) if plugin.record_formats else {}
        for suffix, record_format in game_formats.items():
            if suffix in (*formats, *_JSON_READERS, PARQUET_SUFFIX, ZIP_SUFFIX, *TAR_SUFFIXES):
                raise KibitzError(
                    f"{plugin.record_formats} adds the suffix {suffix}, which is already in use"
                )
            formats[suffix] = PluginFormat(game_name, record_format)
    return formats


def load_readers() -> dict[str, GameFileReader]:
    """Return the readers of JSON and of `load_plugin_formats`, by suffix."""
    return _JSON_READERS | {
        suffix: functools.partial(_read_plugin_format, record_format)
        for suffix, (_, record_format) in load_plugin_formats().items()
    }
