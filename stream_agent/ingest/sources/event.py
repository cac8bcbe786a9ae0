"""What an expression sees, and how it can fail."""

from collections.abc import Callable
from typing import Any, TypeAlias

VARIABLES = ("value", "key", "headers")

Event: TypeAlias = dict[str, Any]
"""A decoded record, by the names of VARIABLES."""
Expression: TypeAlias = Callable[[Event], Any]


class Unfit(Exception):
    """An event gives an expression no usable result.

    The message never quotes the event. `detail` may, so it goes only where payloads are allowed.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Missing(Unfit):
    """The event lacks a field that the expression reads."""


def kind_of(value: object) -> str:
    """A value's type in words, for a message that must not quote the value."""
    words = {str: "text", bool: "true or false", int: "a number", float: "a number"}
    words |= {dict: "a map", list: "a list", bytes: "bytes", type(None): "null"}
    return (
        "a number"
        if isinstance(value, float)
        else words.get(type(value), f"a {type(value).__name__.lower()}")
    )
