"""Converts messages to and from proto-JSON. Unknown fields are rejected, as a typo could change the move."""

import json
import re
import textwrap
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from kibitz.advisor.messages import MAX_LIST_LENGTH, MAX_MESSAGE_BYTES, check_batch_size
from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.wire.plain_json import parse_plain_document

MAX_ERROR_REASON_LENGTH = 400
MAX_VALIDATION_DEPTH = 4
MAX_PLY_COUNT = 1200
_PER_PLY_FIELDS = ("moves", "actors")  # limited to MAX_PLY_COUNT items, and other lists to MAX_LIST_LENGTH
_TYPES_ACCEPTING_BOOLEANS = (
    FieldDescriptor.TYPE_ENUM,
    FieldDescriptor.TYPE_FLOAT,
    FieldDescriptor.TYPE_DOUBLE,
)
# Protobuf's errors repeat the invalid value, which may hold hidden cards.
_ECHOED_VALUE_PATTERN = re.compile(r" which is .*", re.DOTALL)


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json.loads` that raises ValueError for a repeated key."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the field {truncate_repr(name)} is given twice")
            seen.add(name)
    return fields


def parse_json(content: bytes) -> Any:
    """Parse a request body, or raise InvalidRequestError."""
    if len(content) > MAX_MESSAGE_BYTES:
        raise InvalidRequestError("request", f"is over the limit of {MAX_MESSAGE_BYTES} bytes")
    try:
        return json.loads(content, object_pairs_hook=reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError("request", f"is not valid JSON: {error}") from None


def _check_length(name: str, items: list[Any], path: str) -> None:
    max_length = MAX_PLY_COUNT if name in _PER_PLY_FIELDS else MAX_LIST_LENGTH
    if len(items) > max_length:
        raise InvalidRequestError(path, f"has {len(items)} items, over the limit of {max_length}")


def _is_boolean_for_number(field: Any, value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return field.type in _TYPES_ACCEPTING_BOOLEANS and bool in map(type, items)


def _validate_json_fields(fields: dict[str, Any], descriptor: Any, path: str, remaining_depth: int) -> None:
    """Reject oversized lists, on which protobuf's parser is slow, and booleans that it would read as 1."""
    for name, value in fields.items():
        if not isinstance(value, bool | list | dict):
            continue
        is_safe_name = name.isidentifier() and len(name) < 40
        if isinstance(value, list):
            _check_length(name, value, path + name if is_safe_name else "request")
        if not is_safe_name:
            continue
        field = descriptor and (
            descriptor.fields_by_camelcase_name.get(name) or descriptor.fields_by_name.get(name)
        )
        if isinstance(value, dict):
            if remaining_depth:
                _validate_json_fields(
                    value, field and field.message_type, f"{path}{name}.", remaining_depth - 1
                )
        elif field and _is_boolean_for_number(field, value):
            raise InvalidRequestError(path + name, "cannot be true or false")


def _reject_fractional_integers(fields: dict[str, Any], descriptor: Any, path: str) -> None:
    """Explain a fraction in a 64-bit integer field, which is how amounts of money are mistyped."""
    for name, value in fields.items():
        if not (
            field := descriptor.fields_by_camelcase_name.get(name) or descriptor.fields_by_name.get(name)
        ):
            continue
        if field.message_type and isinstance(value, dict):
            _reject_fractional_integers(value, field.message_type, f"{path}{name}.")
        elif field.type == FieldDescriptor.TYPE_INT64:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, float) and item % 1 or isinstance(item, str) and "." in item:
                    hint = "give money in cents, as whole chips"
                    reason = f"must be an integer, not {truncate_repr(item)}; {hint}"
                    raise InvalidRequestError(path + name, reason) from None


def to_message[M: Message](document: Any, message_type: type[M]) -> M:
    """Convert the parsed JSON `document` to a `message_type`, or raise InvalidRequestError."""
    if not isinstance(document, dict):
        raise InvalidRequestError("request", f"must be a JSON object, not {type(document).__name__}")
    if (message := parse_plain_document(document, message_type)) is not None:
        return message
    _validate_json_fields(document, message_type.DESCRIPTOR, "", MAX_VALIDATION_DEPTH)
    try:
        return json_format.ParseDict(document, message_type())
    except (json_format.ParseError, TypeError, ValueError, OverflowError, SystemError) as error:
        _reject_fractional_integers(document, message_type.DESCRIPTOR, "")
        # protobuf wraps the error about an enum name that is not Unicode in a SystemError.
        cause = error.__cause__ if isinstance(error, SystemError) else error
        reason = textwrap.shorten(
            _ECHOED_VALUE_PATTERN.sub("", str(cause))[: 2 * MAX_ERROR_REASON_LENGTH], MAX_ERROR_REASON_LENGTH
        )
        raise InvalidRequestError("request", reason.encode("ascii", "backslashreplace").decode()) from None


def get_batch_items(document: Any) -> list[Any]:
    """Return the requests of a BatchDecideRequest as JSON, so that each can be validated separately."""
    items = (
        document.get("requests", [])
        if isinstance(document, dict) and document.keys() <= {"requests"}
        else None
    )
    if not isinstance(items, list):
        raise InvalidRequestError("requests", 'must be a list, and the only field: {"requests": [...]}')
    check_batch_size(len(items))
    return items


def to_document(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)


def to_json(message: Message, indent: int | None = None) -> str:
    return json.dumps(to_document(message), indent=indent)
