"""Decimals and times of Avro and Protobuf, as an expression sees them.

Nothing here fails or takes long, since the field may be one that no expression reads.
"""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

_DECIMAL_BYTES, _SCALE = 64, 150
_EPOCH = datetime.fromtimestamp(0, UTC)


class LongDecimal(float):
    """A fraction with more digits than a float holds. As an id, it is `text`."""

    text: str


def decimal_of(unscaled: bytes, scale: int) -> float | bytes:
    """A whole one is an int. One that is too long to be meant stays bytes, which is no number."""
    if len(unscaled) > _DECIMAL_BYTES or abs(scale) > _SCALE:
        return unscaled
    exact = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
    if exact == (whole := int(exact)):
        return whole
    if Decimal(repr(near := float(exact))) == exact:
        return near
    long = LongDecimal(near)
    long.text = f"{exact:f}".rstrip("0")
    return long


def time_of(micros: int) -> datetime:
    """Producers write the largest number for "never", so that is the last time there is."""
    try:
        return _EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        return (datetime.max if micros > 0 else datetime.min).replace(tzinfo=UTC)
