"""Arrays of floats, and the form in which policies store them."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]


def pack(array: Array) -> bytes:
    """An array's stored form: little-endian doubles."""
    return array.astype("<f8").tobytes()


def unpack(data: bytes, *shape: int) -> Array:
    """The array that `pack` stored."""
    return np.frombuffer(data, "<f8").astype(np.float64).reshape(shape)
