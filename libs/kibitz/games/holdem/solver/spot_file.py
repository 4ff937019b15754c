"""Reads a spot from a JSON file."""

import json
import logging
import os
from typing import Any

from kibitz.errors import InvalidRequestError, KibitzError, truncate_repr
from kibitz.games.holdem.solver.spot import HoldemSpot, Rake
from kibitz.wire.proto_json import reject_duplicate_keys

MAX_FILE_BYTES = 4 << 20

_REQUIRED_FIELDS = {
    "board": "board",
    "oopRange": "oop_range",
    "ipRange": "ip_range",
    "pot": "pot",
    "stack": "stack",
    "bets": "bets",
    "raises": "raises",
}
_OPTIONAL_FIELDS = ("name", "tree", "rake")
log = logging.getLogger(__name__)


def _read_json_object(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise KibitzError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidRequestError("spot", f"is over the limit of {MAX_FILE_BYTES} bytes")
    try:
        fields = json.loads(content, object_pairs_hook=reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError("spot", f"is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("spot", "must be a JSON object")
    return fields


def read_spot(path: str | os.PathLike[str]) -> HoldemSpot:
    """Return the spot in the JSON file `path`, and log unknown fields. The solver validates the values."""
    fields = {name: value for name, value in _read_json_object(path).items() if value is not None}
    for name in _REQUIRED_FIELDS:
        if name not in fields:
            raise InvalidRequestError(name, "is missing")
    if unknown_fields := sorted(fields.keys() - {*_REQUIRED_FIELDS, *_OPTIONAL_FIELDS}):
        log.warning("ignoring unknown fields of the spot: %s", ", ".join(map(truncate_repr, unknown_fields)))
    rake = fields.get("rake", {"percent": 0})
    if not (isinstance(rake, dict) and rake.keys() - {"cap"} == {"percent"}):
        raise InvalidRequestError("rake", 'must be an object such as {"percent": 5, "cap": 30}')
    arguments = {attribute: fields[name] for name, attribute in _REQUIRED_FIELDS.items()}
    return HoldemSpot(**arguments, tree=fields.get("tree", {}), rake=Rake(**rake))
