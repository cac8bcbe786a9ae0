"""The envelope of everything that is stored: a format version, a length and a checksum."""

import struct
import zlib
from functools import cache
from typing import Any, TypeVar

import msgspec

from stream_agent.errors import StateError

FORMAT_VERSION = 1
"""Raise it when an older release would misread what this one stores, and migrate in `unseal`."""

_MAGIC = b"SAGT"
_HEADER = struct.Struct(">4sHII")
_encode = msgspec.msgpack.Encoder().encode

T = TypeVar("T")


def seal(content: msgspec.Struct) -> bytes:
    """MessagePack behind the header."""
    body = _encode(content)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, len(body), zlib.crc32(body)) + body


def sealed_size(start: bytes, what: str) -> int:
    """The whole size of the sealed value that starts with these bytes. Raises StateError."""
    if len(start) < _HEADER.size or not start.startswith(_MAGIC):
        raise damaged(what, "it does not start with stream-agent's header")
    _, version, length, _ = _HEADER.unpack_from(start)
    if version > FORMAT_VERSION:
        raise StateError(
            f"{what} has format version {version}, from a newer release; this one reads up to "
            f"{FORMAT_VERSION}. Nothing was overwritten: run the newer release"
        )
    return _HEADER.size + int(length)


def unseal(sealed: bytes, kind: type[T], what: str) -> T:
    """The inverse of `seal`. `what` names the value in the StateError that a fault raises."""
    if len(sealed) != sealed_size(sealed, what):
        raise damaged(what, "its length is wrong")
    body = sealed[_HEADER.size :]
    if zlib.crc32(body) != _HEADER.unpack_from(sealed)[3]:
        raise damaged(what, "its checksum is wrong")
    try:
        content: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except msgspec.DecodeError as error:
        raise damaged(what, str(error)) from None
    return content


def damaged(what: str, fault: str) -> StateError:
    return StateError(
        f"{what} is damaged: {fault}. Nothing was overwritten: import a backup under a new app_id"
    )


@cache
def _decoder(kind: type) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind)
