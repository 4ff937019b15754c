"""Converts a game's rule options to and from their message, which is omitted if they are the defaults."""

from dataclasses import asdict, fields
from typing import Any


def encode_rule_options(rules: Any, default_rules: object) -> Any:
    return None if rules == default_rules else asdict(rules)


def decode_rule_options[R](parent_message: Any, default_rules: R) -> R:
    """Return the `rules` field of `parent_message`, a view or a record, or `default_rules` if it is unset."""
    if not parent_message.HasField("rules"):
        return default_rules
    rules_type: Any = type(default_rules)
    rules: R = rules_type(
        **{field.name: getattr(parent_message.rules, field.name) for field in fields(rules_type)}
    )
    return rules
