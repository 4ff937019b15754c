"""Builds a message from plain proto-JSON with its constructor, which is ten times as fast as `ParseDict`."""

import functools
import math
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from kibitz.advisor.messages import MAX_LIST_LENGTH

_INT64_TYPES = (FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_UINT64)
_SCALAR_JSON_TYPES: dict[int, type] = {
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_ENUM: str,
    FieldDescriptor.TYPE_STRING: str,
} | dict.fromkeys((FieldDescriptor.TYPE_INT32, *_INT64_TYPES), int)


class _Field(NamedTuple):
    name: str
    unconverted_type: type | None
    """The type of the JSON values that the constructor takes as they are."""
    descriptor: Any
    exclusive_key: str
    """Equal for the keys that a document may not have together: the spellings of a name, or a oneof."""


@functools.cache
def _get_fields_by_key(descriptor: Any) -> dict[str, _Field]:
    if descriptor.full_name.startswith("google."):
        raise TypeError("a well-known type has its own JSON form")
    fields = {}
    for field in descriptor.fields:
        unconverted_type = None if field.is_repeated else _SCALAR_JSON_TYPES.get(field.type)
        exclusive_key = (field.containing_oneof or field).name
        fields[field.name] = fields[field.json_name] = _Field(
            field.name, unconverted_type, field, exclusive_key
        )
    return fields


def _convert_item(value: Any, field: Any) -> Any:
    value_type, field_type = type(value), field.type
    if value_type is dict and field.message_type:
        return _convert_document(value, field.message_type)
    if value_type is str and field_type in _INT64_TYPES and value.isascii() and value.isdigit():
        return int(value)
    is_double = field_type == FieldDescriptor.TYPE_DOUBLE and value_type in (int, float)
    if value_type is _SCALAR_JSON_TYPES.get(field_type) or is_double and math.isfinite(value):
        return value
    raise TypeError(f"{field.name} has a value that is not plain")


def _convert_value(value: Any, field: Any) -> Any:
    if not field.is_repeated:
        return _convert_item(value, field)
    if type(value) is not list or len(value) > MAX_LIST_LENGTH:
        raise TypeError(f"{field.name} is not a short list")
    if field.type == FieldDescriptor.TYPE_STRING:
        return value  # the constructor rejects an item of any other JSON type
    return [_convert_item(item, field) for item in value]


def _convert_document(document: dict[str, Any], descriptor: Any) -> dict[str, Any]:
    """Return the constructor's arguments. Raises KeyError or TypeError unless `document` is plain."""
    fields, arguments, exclusive_keys = _get_fields_by_key(descriptor), {}, set()
    for key, value in document.items():
        name, unconverted_type, field, exclusive_key = fields[key]
        arguments[name] = value if type(value) is unconverted_type else _convert_value(value, field)
        exclusive_keys.add(exclusive_key)
    if len(exclusive_keys) < len(document):
        raise TypeError("a field or a oneof is set twice")
    return arguments


def parse_plain_document[M: Message](document: dict[str, Any], message_type: type[M]) -> M | None:
    """Return the message of `document`, or None if it is invalid or needs the full proto-JSON parser."""
    try:
        return message_type(**_convert_document(document, message_type.DESCRIPTOR))
    except KeyError, TypeError, ValueError, OverflowError, SystemError:
        return None
