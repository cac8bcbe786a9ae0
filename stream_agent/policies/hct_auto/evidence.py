"""What the rewards have shown, in a size that does not grow with their number.

A reward is taken to be the curve at its setting, plus white noise, plus a level that drifts as a
random walk and is common to all settings. So only differences between nearby runs say anything
about the curve.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.doubles import pack, unpack
from stream_agent.policies.hct_auto.rounds import Role, SiteRun
from stream_agent.stats.arrays import Floats, Mask

DRIFTS = np.array([0, *(2.0**power for power in range(-27, 4))])
"""The rates of drift that are weighed against each other."""
DRIFT_MEMORY = 0.93
"""The weight that the measures of drift keep, each time another round ends."""
DRIFT_TOLERANCE, FIRST_TOLERANCE = 0.3, 4.0
"""The slowest drift is taken whose −2·log-likelihood is this near the best, later and at first."""
CARRY_OVER_ALARM = 4.0
"""The limit on a fading sum of each round's evidence of carry-over, in standard deviations."""
CARRY_OVER_ALARM_IF_CHANGING = 7.0
"""A curve that changes keeps the rounds short, and so many of them would raise false alarms."""
ECHO_MEMORY = 0.9
ECHO_LIMIT = 0.1
"""The share of a probe's effect that may linger in the leader's next run, if a switch is prompt."""


class Echo(Struct, array_like=True, gc=False):
    """A fading regression of the leader's change across a probe on the probe's own effect."""

    products: float = 0.0
    squares: float = 0.0
    shared: float = 0.0
    """What noise and drift add to `products`, over the white noise's variance."""
    rounds: int = 0

    def measure(self, runs: Sequence[SiteRun], drift: float) -> None:
        """Take in a round."""
        self.products *= ECHO_MEMORY
        self.squares *= ECHO_MEMORY
        self.shared *= ECHO_MEMORY
        self.rounds += 1
        for before, probe, after in zip(runs, runs[1:], runs[2:], strict=False):
            if probe.role is Role.PROBE and before.site == after.site:
                # A cycle goes further over long runs than the drift says, so those count for less.
                wander = (drift + 0.02) * (after.start + after.length - before.start)
                weight = 1 / (1 / before.weight + 1 / after.weight + wander)
                effect = probe.mean - before.mean
                self.products += weight * effect * (after.mean - before.mean)
                self.squares += weight * effect**2
                self.shared += weight * (1 / before.weight + drift * (after.start - before.start))

    def is_heard(self, variance: float) -> bool:
        """Whether probes plainly linger, or too few rounds have passed to tell."""
        luck = 2 * math.sqrt(variance * self.squares / 2)
        excess = self.products - variance * self.shared - luck
        return self.rounds < 3 or excess > ECHO_LIMIT * self.squares


class RoundNoise(Struct, array_like=True, gc=False):
    """White noise, drift and carry-over, all measured on the leader's runs.

    `drift` is the variance that the level gains in a step, as a multiple of the white noise's.
    `settling` is the number of steps after a switch that are left out of comparisons.
    """

    jumps: float = 0.0
    pairs: int = 0
    drift: float = 0.0
    misfits: list[float] = []
    penalties: list[float] = []
    settling: float = 0.0
    aftermath: float = 0.0
    echo: Echo = field(default_factory=Echo)

    @property
    def variance(self) -> float:
        """The variance of the white noise."""
        return self.jumps / (2 * self.pairs) if self.pairs else 0.0

    @property
    def is_sluggish(self) -> bool:
        """Whether comparisons still show the settings before them, which would pass for change."""
        return self.echo.is_heard(self.variance)

    def error(self, steps: int) -> float:
        """A probe's variance against the runs either side, as a multiple of the white noise's."""
        return 1.5 / steps + self.drift * steps / 4

    def measure(self, runs: Sequence[SiteRun], changing: bool) -> None:
        """Take in the runs of a finished round that brought rewards."""
        self.measure_white(runs)
        self.echo.measure(runs, self.drift)
        if self.variance:
            self.measure_drift([run for run in runs if run.role is Role.HOLD])
            self._measure_settling(
                runs, CARRY_OVER_ALARM_IF_CHANGING if changing else CARRY_OVER_ALARM
            )

    def measure_white(self, runs: Sequence[SiteRun]) -> None:
        self.jumps += sum(run.jumps for run in runs)
        self.pairs += sum(run.pulls - 1 for run in runs)
        # The first runs are too short to show the noise by themselves.
        lone = [run for run in runs if run.pulls == 1 and run.role is not Role.PROBE]
        self._compare(pairwise(lone))

    def measure_halves(self, runs: Sequence[SiteRun]) -> None:
        """The same for probes that were played beside the leader, each in two halves."""
        self.echo.rounds += 1
        self._compare(combinations(runs, 2))

    def _compare(self, pairs: Iterable[tuple[SiteRun, SiteRun]]) -> None:
        for first, second in pairs:
            if first.site == second.site:
                squared = (first.mean - second.mean) ** 2
                self.jumps += 2 * squared / (1 / first.weight + 1 / second.weight)
                self.pairs += 1

    def doubt(self, pairs: int) -> None:
        """Let the white noise rest on no more than so many measures, as it may have changed."""
        if self.pairs > pairs:
            self.jumps, self.pairs = self.jumps * pairs / self.pairs, pairs

    def measure_drift(self, held: Sequence[SiteRun]) -> None:
        changes = [
            (
                (late.mean - early.mean) ** 2,
                1 / early.weight + 1 / late.weight,
                late.start - early.start + (late.length - 2 * early.length) / 3,
            )
            for early, late in pairwise(held)
            if early.site == late.site
        ]
        if not changes:
            return
        squares, white, lag = np.array(changes).T
        expected = white + DRIFTS[:, None] * lag
        # The two halves of −2·log-likelihood stay apart, as the variance is still being learned.
        misfits = DRIFT_MEMORY * np.array(self.misfits or 0) + (squares / expected).sum(axis=1)
        penalties = DRIFT_MEMORY * np.array(self.penalties or 0) + np.log(expected).sum(axis=1)
        self.misfits, self.penalties = misfits.tolist(), penalties.tolist()
        deviance = misfits / self.variance + penalties
        tolerance = DRIFT_TOLERANCE + FIRST_TOLERANCE * DRIFT_MEMORY**self.echo.rounds
        self.drift = float(DRIFTS[(deviance <= deviance.min() + tolerance).argmax()])

    def _measure_settling(self, runs: Sequence[SiteRun], alarm: float) -> None:
        """Wait longer after a switch while the leader pays differently just after a probe."""
        returns = [run for run in runs if run.role is Role.RETURN]
        leading = [run for run in runs if returns and run.site == returns[0].site]
        if len(leading) == len(returns):
            return
        after_probe = np.array([run.role is Role.RETURN for run in leading], dtype=float)
        # The drift is only an estimate, and too low a one would raise false alarms.
        effect, means = _whiten(leading, after_probe[:, None], 2 * self.drift).T
        surprise = float(effect @ means) / math.sqrt(self.variance * (effect @ effect))
        self.aftermath = 0.8 * self.aftermath + min(2.5, max(-2.5, surprise))
        self.settling *= 0.98
        if abs(self.aftermath) > alarm:
            self.settling = 2 * self.settling + 2
            self.aftermath /= 2


def _whiten(runs: Sequence[SiteRun], design: Floats, drift: float) -> Floats:
    """The `design` and the runs' means, recast as rows with independent errors of one step each.

    The level at which the round began is unknown, so there is one row fewer than there are runs.
    """
    origin = runs[0].start
    means, weights, lengths, starts = np.array(
        [(run.mean, run.weight, run.length, run.start - origin) for run in runs]
    ).T
    middles = starts + lengths / 2
    covariance = drift * np.minimum.outer(middles, middles)
    covariance += np.diag(1 / weights - drift * lengths / 6)
    of_changes = np.diff(np.diff(covariance, axis=0), axis=1)
    changes = np.diff(np.column_stack([design, means]), axis=0)
    return np.linalg.solve(np.linalg.cholesky(of_changes), changes).astype(float, copy=False)


class Comparisons(Struct, array_like=True, gc=False):
    """Measurements of how the curve's heights at some sites differ.

    Each row holds a coefficient for every site and then a value. The value is the sum of the
    coefficients times the heights, plus as much white noise as one step has. Rows are kept in
    triangular form, so there are never more of them than sites. This is a square-root information
    filter (Bierman, 1977).
    """

    sites: list[int] = []
    count: int = 0
    triangle: bytes = b""

    @classmethod
    def of_rows(cls, rows: Floats) -> "Comparisons":
        """From any number of rows that have a column for each site there is."""
        sites = np.flatnonzero(rows[:, :-1].any(axis=0)).tolist()
        if not sites:
            return cls()
        rows = np.asarray(np.linalg.qr(rows[:, [*sites, -1]], mode="r"))
        sizes = np.abs(rows[:, :-1]).max(axis=1)
        rows = rows[sizes > 1e-7 * max(1.0, sizes.max())]
        return cls(sites, len(rows), pack(rows[_upper(*rows.shape)]))

    @classmethod
    def of_round(
        cls, runs: Sequence[SiteRun], drift: float, sites: int, past: Sequence[SiteRun] = ()
    ) -> "Comparisons":
        """From runs that followed each other, by generalised least squares on their means.

        They are compared with the `past` runs too, whose own rows have been taken already.
        """
        played = [run.site for run in (*past, *runs)]
        if not runs or len(set(played)) < 2:
            return cls()
        return cls.of_rows(_whiten([*past, *runs], np.eye(sites)[played], drift)[-len(runs) :])

    @classmethod
    def of_pairs(cls, runs: Sequence[SiteRun], sites: int) -> "Comparisons":
        """From runs that were played beside another site, and so met the same level."""
        rows = np.zeros((len(runs), sites + 1))
        for row, run in zip(rows, runs, strict=True):
            row[[run.site, run.beside or 0, -1]] = math.sqrt(run.weight) * np.array(
                [1, -1, run.mean]
            )
        return cls.of_rows(rows)

    @classmethod
    def of_likelihood(cls, packed: bytes, sites: int) -> "Comparisons":
        """From version 1 of the snapshot: h and half of J, in exp((hᵀf − ½fᵀJf) / variance)."""
        if not sites:
            return cls()
        numbers, weights = unpack(packed, -1), np.zeros((sites, sites))
        weights[np.tri(sites, dtype=bool)] = numbers[sites:]
        values, vectors = np.linalg.eigh(weights)
        known = values > 1e-12 * max(1.0, values.max())
        roots, axes = np.sqrt(values[known]), vectors.T[known]
        return cls.of_rows(np.column_stack([axes * roots[:, None], axes @ numbers[:sites] / roots]))

    def rows(self, sites: int) -> Floats:
        """The rows, with a column for each of so many sites."""
        own = np.zeros((self.count, len(self.sites) + 1))
        own[_upper(*own.shape)] = unpack(self.triangle, -1)
        rows = np.zeros((self.count, sites + 1))
        rows[:, [*self.sites, -1]] = own
        return rows

    def without(self, site: int) -> "Comparisons":
        """Drop a site, but keep what it showed of how the others compare among themselves."""
        if site not in self.sites:
            return self
        rows = self.rows(self.sites[-1] + 1)
        column = rows[:, site].copy()
        if column @ column > 1e-9:
            rows -= np.outer(column, column @ rows / (column @ column))
        rows[:, site] = 0
        return self.of_rows(rows)


def _upper(rows: int, columns: int) -> Mask:
    return ~np.tri(rows, columns, -1, dtype=bool)
