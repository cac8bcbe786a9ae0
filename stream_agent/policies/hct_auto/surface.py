"""A Gaussian process over the unit cube that learns how smooth the curve is.

The curve is a smooth part (Matérn 5/2) plus a rough part (Matérn 1/2). A `shape` holds the
logarithms of the smooth part's height, the rough part's height, the rough part's reach as a share
of the smooth part's, and the smooth part's reach along each axis. Heights are in units of the
spread of the rewards, so nothing here depends on their scale.
"""

import math
from collections.abc import Sequence

import numpy as np

from stream_agent.stats.arrays import Floats

# The mean and standard deviation of each logarithm, before any reward.
_SMOOTH_HEIGHT = (0.4, 0.7)
_ROUGH_HEIGHT = (-2.5, 1.5)
_ROUGH_REACH = (-1.0, 1.0)
_REACH = (-1.2, 0.7)
_MAX_MOVE = 0.7

NEGLIGIBLE = 1e-6
"""A gain below this, in units of the spread of the rewards, is rounding error."""


def _prior(dimensions: int) -> Floats:
    reach = (_REACH[0] + math.log(dimensions) / 2, _REACH[1])
    return np.array([_SMOOTH_HEIGHT, _ROUGH_HEIGHT, _ROUGH_REACH, *[reach] * dimensions]).T


class Kernel:
    """The prior covariance of the curve's heights."""

    def __init__(self, shape: Sequence[float], dimensions: int) -> None:
        """Go on from the `shape` of the last fit, if there was one."""
        self._centre, self._width = _prior(dimensions)
        self.shape: Floats = np.array(shape) if shape else self._centre
        self.breaks: list[tuple[int, float]] = []
        """An axis and a position on it, across which heights say nothing of each other."""

    def __call__(self, left: Floats, right: Floats) -> Floats:
        distance = np.sqrt(self._squared_offsets(left, right).sum(axis=0))
        smooth, rough, _ = self._parts(distance)
        return smooth + rough

    def stretch(self, factors: Sequence[float]) -> None:
        """Distances along each axis have grown by these factors, as its range has changed."""
        self.shape = self.shape + np.log([1, 1, 1, *factors])

    def improve(self, sites: Floats, rows: Floats) -> None:
        """Take one step of Fisher scoring towards the most probable shape."""
        offsets = self._squared_offsets(sites, sites)
        distance = np.sqrt(offsets.sum(axis=0))
        smooth, rough, decay = self._parts(distance)
        precision, residuals = _solve(rows, smooth + rough)
        # The slope of the covariance along each entry of the shape.
        steepness = rough * math.exp(-self.shape[2])
        stretch = decay * (1 + distance) / 3 + steepness / np.maximum(distance, 1e-100)
        slopes = np.stack([2 * smooth, 2 * rough, steepness * distance, *(stretch * offsets)])
        count = len(slopes)
        gradient = (
            slopes.reshape(count, -1) @ (np.outer(residuals, residuals) - precision).ravel() / 2
        )
        gradient -= (self.shape - self._centre) / self._width**2
        products = precision @ slopes
        fisher = products.reshape(count, -1) @ products.transpose(0, 2, 1).reshape(count, -1).T / 2
        move = np.linalg.solve(fisher + np.diag(self._width**-2), gradient)
        move /= max(1, np.abs(move).max() / _MAX_MOVE)
        limit = 4 * self._width
        # Rounded, so that a difference in the last bit between two machines does not live on.
        self.shape = (self.shape + move).clip(self._centre - limit, self._centre + limit).round(3)

    def _squared_offsets(self, left: Floats, right: Floats) -> Floats:
        reach = np.exp(self.shape[3:, None])
        if self.breaks:
            left, right = self._parted(left), self._parted(right)
        offsets: Floats = (left.T / reach)[:, :, None] - (right.T / reach)[:, None, :]
        return np.square(offsets, out=offsets)

    def _parted(self, points: Floats) -> Floats:
        parted = points.copy()
        for axis, position in self.breaks:
            parted[:, axis] += 100 * (points[:, axis] > position)
        return parted

    def _parts(self, distance: Floats) -> tuple[Floats, Floats, Floats]:
        smooth_height, rough_height, rough_reach = self.shape[:3].tolist()
        decay = np.exp(2 * smooth_height - distance)
        smooth = decay * (1 + distance * (1 + distance / 3))
        rough = np.exp(2 * rough_height - distance * math.exp(-rough_reach))
        return smooth, rough, decay


def _solve(rows: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    design = rows[:, :-1]
    solved = design.T @ np.linalg.solve(design @ covariance @ design.T + np.eye(len(rows)), rows)
    return solved[:, :-1], solved[:, -1]


class Surface:
    """The curve, given rows of comparisons between sites that are scaled to a noise of 1.

    With K the prior covariance of the sites and B the rows' coefficients, `precision` is
    Bᵀ(BKBᵀ + I)⁻¹B, and the expected heights are K·`residuals`.
    """

    def __init__(self, sites: Floats, rows: Floats, kernel: Kernel) -> None:
        self.sites = sites
        self.covariance = kernel
        self._weights = np.square(rows[:, :-1]).sum(axis=0)
        self.precision, self.residuals = _solve(rows, kernel(sites, sites))

    def misfits(self) -> tuple[Floats, Floats]:
        """How far each site's own rewards lie above the curve, in two ways.

        First in standard deviations of what the other sites predict there. Then as a height, with
        two standard errors added.
        """
        weights = np.maximum(self._weights, 1e-9)
        surprise = self.residuals / np.sqrt(np.maximum(self.precision.diagonal(), 1e-9))
        return surprise, self.residuals / weights + 2 / np.sqrt(weights)


class Contest:
    """How much better than the leader each of some points may be. The sites come first."""

    def __init__(self, surface: Surface, points: Floats, leader: int) -> None:
        self.surface = surface
        self.points = points
        self._to_sites = surface.covariance(points, surface.sites)
        self._heights = self._to_sites @ surface.residuals
        self.follow(leader)

    def follow(self, leader: int) -> None:
        """Measure from another leader."""
        self.leader = leader
        self.gain: Floats = self._heights - self._heights[leader]
        to_leader = self._prior_with(leader)
        self._apart = to_leader[leader] - to_leader
        self._contrast = self._to_sites - self._to_sites[leader]
        self._influence = self._contrast @ self.surface.precision
        explained = np.einsum("ij,ij->i", self._influence, self._contrast)
        self.variance: Floats = np.maximum(2 * self._apart - explained, 0)
        self._expected: list[Floats] = []

    def bound(self, deviations: float) -> Floats:
        """Each point's gain over the leader, plus so many standard deviations."""
        return self.gain + deviations * np.sqrt(self.variance)

    def expect(self, point: int, noise: float) -> None:
        """Narrow the bounds as a probe will, whatever it finds, so that the next goes elsewhere."""
        prior = self._prior_with(point)
        shared = prior - prior[self.leader] + self._apart - self._influence @ self._contrast[point]
        for earlier in self._expected:
            shared -= earlier * earlier[point]
        shared /= math.sqrt(max(abs(shared[point]), self.variance[point]) + noise)
        self._expected.append(shared)
        self.variance = np.maximum(self.variance - shared**2, 0)

    def dispensable(self, keep: set[int], count: int) -> list[int]:
        """Up to `count` sites, outside `keep`, whose loss would least unsettle the contest."""
        precision = self.surface.precision.copy()
        stakes = np.sqrt(self.gain**2 + self.variance + NEGLIGIBLE**2)
        influence = self._influence / stakes[:, None]
        barred = np.zeros(len(precision))
        barred[list(keep)] = np.inf
        found = []
        for _ in range(min(count, len(precision) - len(keep))):
            own = np.maximum(precision.diagonal(), 1e-9)
            site = int((np.einsum("ij,ij->j", influence, influence) / own + barred).argmin())
            found.append(site)
            barred[site] = np.inf
            # Of two sites that stand in for each other, only one can go.
            share = precision[site] / own[site]
            influence -= influence[:, site, None] * share
            precision -= precision[:, site, None] * share
        return found

    def _prior_with(self, point: int) -> Floats:
        if point < len(self.surface.sites):
            return self._to_sites[:, point]
        return self.surface.covariance(self.points, self.points[point : point + 1])[:, 0]
