"""The envelope of everything that is stored: a format version, a length and a checksum."""

import struct
import zlib
from functools import cache
from typing import Any, TypeVar

import msgspec

from stream_agent.errors import StateError

FORMAT_VERSION = 3
"""Raise it when an older release would misread what this one stores."""
BETWEEN_WORKERS = 2
"""The format of what workers send each other, which has not changed since. In a rolling restart,
the old workers read it too."""

_MAGIC = b"SAGT"
_HEADER = struct.Struct(">4sHII")
encode = msgspec.msgpack.Encoder().encode

T = TypeVar("T")


class Unreadable(StateError):
    """Its text is the `fault`, and then advice that fits an app's own topics."""

    def __init__(self, fault: str, advice: str) -> None:
        super().__init__(f"{fault}. Nothing was overwritten: {advice}")
        self.fault = fault


def seal(content: object, version: int = FORMAT_VERSION) -> bytes:
    """MessagePack behind the header."""
    body = encode(content)
    return _HEADER.pack(_MAGIC, version, len(body), zlib.crc32(body)) + body


def is_sealed(start: bytes) -> bool:
    return start.startswith(_MAGIC)


def version_of(start: bytes, what: str) -> int:
    """The format of the sealed value that starts with these bytes. Raises Unreadable."""
    if len(start) < _HEADER.size or not is_sealed(start):
        raise damaged(what, "it does not start with stream-agent's header")
    version: int = _HEADER.unpack_from(start)[1]
    if version > FORMAT_VERSION:
        raise Unreadable(
            f"{what} has format version {version}, from a newer release; this one reads up to "
            f"{FORMAT_VERSION}",
            "run the newer release",
        )
    return version


def sealed_size(start: bytes, what: str) -> int:
    """The whole size of the sealed value that starts with these bytes. Raises Unreadable."""
    version_of(start, what)
    return _HEADER.size + int(_HEADER.unpack_from(start)[2])


def unseal(sealed: bytes, kind: type[T], what: str) -> T:
    """The inverse of `seal`. `what` names the value in the Unreadable that a fault raises."""
    if len(sealed) != sealed_size(sealed, what):
        raise damaged(what, "its length is wrong")
    body = memoryview(sealed)[_HEADER.size :]
    if zlib.crc32(body) != _HEADER.unpack_from(sealed)[3]:
        raise damaged(what, "its checksum is wrong")
    return decode(body, kind, what)


def decode(body: "bytes | memoryview | msgspec.Raw", kind: type[T], what: str) -> T:
    """Its checksum has held, so what does not fit was written so, by a release that knows more."""
    try:
        content: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except msgspec.DecodeError as error:
        raise too_new(what, str(error)) from None
    return content


def damaged(what: str, fault: str) -> Unreadable:
    return Unreadable(f"{what} is damaged: {fault}", "import a backup under a new app_id")


def too_new(what: str, fault: str) -> Unreadable:
    return Unreadable(f"{what} is from a newer release ({fault})", "run that release")


@cache
def _decoder(kind: type) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind)
