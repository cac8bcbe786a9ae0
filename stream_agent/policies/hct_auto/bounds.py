"""Where the search may go: within `max_change` of the leader, and not over a cliff."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from msgspec import Struct

from stream_agent.policies.hct_auto.cube import Point
from stream_agent.policies.spaces import Box
from stream_agent.stats.arrays import Floats, Mask

CLIFF_WIDTH = 0.02
"""A cliff falls within this share of the range, or within one step."""
CLIFF_HEIGHT = 0.25
"""It falls by this share of the whole curve's height or more, and nothing beyond it recovers."""
CLIFF_WITNESSES = 5
"""It is fenced off once so many sites have been tried beyond it."""
NARROWEST = 0.002
"""Its edge is located to this share of the range."""


class Region:
    """A box within the unit cube."""

    def __init__(self, box: Box, leader: Point, cliffs: Sequence["Cliff"] = ()) -> None:
        axes = zip(box.parameters.values(), leader, strict=True)
        self.low, self.high = np.array([axis.reach(position) for axis, position in axes]).T
        for cliff in filter(lambda each: each.is_fenced, cliffs):
            axis, edge = cliff.axis, cliff.top[cliff.axis]
            if cliff.side > 0:
                self.high[axis] = min(self.high[axis], max(edge, leader[axis]))
            else:
                self.low[axis] = max(self.low[axis], min(edge, leader[axis]))

    def holds(self, points: Floats) -> Mask:
        held: Mask = np.logical_and.reduce((self.low <= points) & (points <= self.high), axis=1)
        return held

    def is_strained_by(self, point: Floats) -> bool:
        """Whether a point lies near a side of the region that is not an end of its range."""
        margin = (self.high - self.low) / 4
        at_low = (point < self.low + margin) & (self.low > 0)
        return bool((at_low | (point > self.high - margin) & (self.high < 1)).any())

    def spread(self, points: Floats) -> Floats:
        """Shrink points of the whole cube into the region."""
        shrunk: Floats = self.low + (self.high - self.low) * points
        return shrunk


class Cliff(Struct, array_like=True, gc=False):
    """Along `axis`, towards `side`, the curve falls by `drop` from a point to the site `foot`.

    Until the two are close enough for it to be `sheer`, it may turn out to be a slope.
    """

    axis: int
    side: int
    top: Point
    foot: int
    drop: float
    is_sheer: bool
    is_fenced: bool

    def lookouts(self, sites: Floats) -> list[Floats]:
        """A point that narrows down its edge, and its foot, which shows when it has gone."""
        foot = sites[self.foot]
        is_wide = abs(foot[self.axis] - self.top[self.axis]) > NARROWEST
        return [(foot + self.top) / 2] * int(is_wide) + [foot] * self.is_sheer


def own_gains(rows: Floats, leader: int) -> tuple[Floats, Floats]:
    """Each site's gain over the leader and its error, from its own comparisons and no curve.

    `rows` have a noise of 1, and heights in units of the rewards' spread.
    """
    design = rows[:, :-1]
    # The leader's height is 0, and that of a site with no comparison is all but unknown.
    weights = design.T @ design
    prior = np.full(len(weights), 1e-2 + 1e-12 * weights.max())
    prior[leader] += 1e3 * (1 + weights.max())
    covariance = np.linalg.inv(weights + np.diag(prior))
    return covariance @ design.T @ rows[:, -1], np.sqrt(np.abs(covariance.diagonal()))


def survey(
    box: Box,
    sites: Floats,
    gains: Floats,
    errors: Floats,
    measured: Mask,
    leader: int,
    known: Sequence[Cliff],
) -> list[Cliff]:
    """The nearest cliff on each side of the leader. One that is known stays while its foot is low.

    It takes the sites' own gains, since a smooth curve would round a cliff off.
    """
    cliffs = {
        (cliff.axis, cliff.side): cliff
        for cliff in known
        if cliff.is_sheer and gains[cliff.foot] < -cliff.drop / 2
    }
    places = np.flatnonzero(measured)
    for cliff in _find(box, sites[places], gains[places], errors[places], sites[leader]):
        cliff.foot = int(places[cliff.foot])
        earlier = cliffs.get((cliff.axis, cliff.side))
        if earlier is None or cliff.is_sheer:
            cliff.is_fenced |= earlier is not None and earlier.is_fenced
            cliffs[cliff.axis, cliff.side] = cliff
    return list(cliffs.values())


def _find(
    box: Box, points: Floats, gains: Floats, errors: Floats, leader: Floats
) -> Iterator[Cliff]:
    if len(points) < 2:
        return
    height = (gains - errors).max() - (gains + errors).min()
    for (axis, parameter), side in product(enumerate(box.parameters.values()), (-1, 1)):
        along = side * points[:, axis]
        beyond = along[:, None] <= along
        ceilings = np.where(beyond, gains + errors, -np.inf).max(axis=1)
        # A row for each top, and a column for each foot.
        drops = (gains - errors)[:, None] - ceilings
        steep = (drops > CLIFF_HEIGHT * max(height, 0)) & (along > side * leader[axis])
        tops, feet = np.nonzero(steep)
        if not len(tops):
            continue
        widths = np.linalg.norm(points[tops] - points[feet], axis=1)
        # The narrowest of the falls that are nearly as deep as any.
        widths[drops[tops, feet] < drops[tops, feet].max() / 2] = np.inf
        top, foot, width = int(tops[widths.argmin()]), int(feet[widths.argmin()]), widths.min()
        is_sheer = bool(width <= CLIFF_WIDTH * len(leader) ** 0.5)
        if parameter.step is not None and np.count_nonzero(points[top] - points[foot]) == 1:
            apart = parameter.at(points[top, axis]) - parameter.at(points[foot, axis])
            is_sheer |= bool(abs(apart) < 1.5 * parameter.step)
        is_unseen = not ((along[top] < along) & (along < along[foot])).any()
        if is_sheer or (is_unseen and gains[top] > -drops[top, foot] / 4):
            is_fenced = is_sheer and int(beyond[foot].sum()) >= CLIFF_WITNESSES
            point, drop = tuple(points[top].tolist()), float(drops[top, foot])
            yield Cliff(axis, side, point, foot, drop, is_sheer, is_fenced)
