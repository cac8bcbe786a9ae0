"""Geometry of the unit cube: steps, evenly spread points, and the tree of cells."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box
from stream_agent.stats.arrays import Floats

Point: TypeAlias = tuple[float, ...]

# Multiples of these irrationals, modulo 1, leave no large hole: a Kronecker sequence.
_STRIDES = ((math.sqrt(5) - 1) / 2, *(math.sqrt(prime) % 1 for prime in (2, 3, 7, 11, 13)))


class Cell(NamedTuple):
    """A leaf of the tree, and the index of the one point in it."""

    site: int
    low: Point
    high: Point
    depth: int


def cells(points: Sequence[Point]) -> Iterator[Cell]:
    """The leaves, left to right, of a binary tree that gives each point a cell of its own.

    A node is cut across the axis on which its points spread most, between the two neighbours that
    lie either side of their middle. The points must differ.
    """
    axes = list(zip(*points, strict=True))
    stack = [(list(range(len(points))), (0.0,) * len(axes), (1.0,) * len(axes), 0)]
    while stack:
        members, low, high, depth = stack.pop()
        if len(members) == 1:
            yield Cell(members[0], low, high, depth)
            continue
        along = [sorted([axis[member] for member in members]) for axis in axes]
        spreads = [values[-1] - values[0] for values in along]
        widest = spreads.index(max(spreads))
        values, axis = along[widest], axes[widest]
        above = min(bisect_right(values, (values[0] + values[-1]) / 2), len(values) - 1)
        members.sort(key=axis.__getitem__)
        cut = (values[above - 1] + values[above]) / 2
        stack.append((members[above:], (*low[:widest], cut, *low[widest + 1 :]), high, depth + 1))
        stack.append((members[:above], low, (*high[:widest], cut, *high[widest + 1 :]), depth + 1))


def start(box: Box) -> Point | None:
    """The point of the parameters' `start`, if any has one. The others are at their middles."""
    if all(axis.start is None for axis in box.parameters.values()):
        return None
    axes = box.parameters.values()
    return box.locate(
        box.at([0.5 if axis.start is None else axis.position(axis.start) for axis in axes])
    )


def scatter(rng: Rng, count: int, dimensions: int) -> Floats:
    """Random points that cover the cube evenly."""
    start = np.array([rng.uniform() for _ in range(dimensions)])
    points: Floats = start + np.outer(np.arange(count), _STRIDES[:dimensions])
    return points % 1


def sweep(origin: Sequence[float], index: int) -> Point:
    """One of an endless sequence of points, each of which falls in a hole that the others left."""
    return tuple((x + index * stride) % 1 for x, stride in zip(origin, _STRIDES, strict=False))


def snap(box: Box, points: Floats) -> Floats:
    """The nearest points that lie in the cube and on a step of each stepped parameter."""
    points = points.clip(0, 1)
    for axis, parameter in enumerate(box.parameters.values()):
        if parameter.step is not None:
            points[:, axis] = [
                parameter.position(parameter.at(x)) for x in points[:, axis].tolist()
            ]
    return points
