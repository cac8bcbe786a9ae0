"""The learner's arrays, and their stored form."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import msgpack

from stream_agent.policies.doubles import pack, unpack
from stream_agent.stats.arrays import Floats, Ints

T = TypeVar("T")


def encode(state: object) -> bytes:
    """Structs that hold arrays of floats, as bytes."""
    return msgpack.encode(state, enc_hook=lambda array: (array.shape, pack(array)))


def decode(data: bytes, kind: type[T]) -> T:
    """The inverse of `encode`."""
    return msgpack.decode(data, type=kind, dec_hook=_array)


def _array(kind: type, stored: Any) -> Floats:
    shape, data = stored
    return unpack(data, *shape)


def rearranged(array: Floats, origins: Ints, axis: int) -> Floats:
    """The array with the entries at `origins` along an axis, and zeros where an origin is -1."""
    zeros = np.zeros((*array.shape[:axis], 1, *array.shape[axis + 1 :]))
    return np.concatenate((array, zeros), axis).take(origins, axis)


def pools(kinds: Ints, *grades: Floats) -> tuple[list[int], Ints]:
    """Pool the rows of a kind whose grades round alike. Gives first rows, and each row's pool.

    Every context has its own probability. Sums that are weighted by it are as good over such pools,
    and thousands of rows become a few dozen.
    """
    keys = kinds
    for grade in grades:
        whole = np.rint(grade).astype(np.intp)
        keys = keys * (np.ptp(whole) + 1) + whole - whole.min()
    _, firsts, pool = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.tolist(), pool


def numbered(keys: Sequence[Hashable]) -> Ints:
    """A number for each key, counted in the order of first appearance."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
