"""A log in memory: one compact array for each column, oldest row first."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec
from stream_agent.policies.spaces import Context, FeatureKind
from stream_agent.stats.arrays import Floats

Codes = NDArray[np.integer[Any]]
Column = NDArray[np.floating[Any]]

_CHUNK_ROWS = 500_000
_MOST_GROUPS = 256
_NUMBER_GROUPS = 8


class Feature(Struct, frozen=True):
    """A column of context. A category's values are places in `labels`, where "" is unknown."""

    name: str
    kind: FeatureKind
    values: NDArray[Any]
    labels: list[str] = []

    def value(self, row: int) -> str | float | None:
        if self.kind == "category":
            return self.labels[int(self.values[row])] or None
        return None if np.isnan(self.values[row]) else float(self.values[row])

    def groups(self, least: int) -> NDArray[np.uint8]:
        """A group for each row: a range of numbers, or a category with at least so many rows."""
        if self.kind == "number":
            sample = self.values[:: 1 + len(self.values) // 100_000]
            count = min(_NUMBER_GROUPS, len(sample) // least)
            # Sorting puts unknown values last, so they get a group of their own.
            cuts = np.sort(sample)[np.arange(1, count) * len(sample) // max(1, count)]
            return np.searchsorted(np.unique([*cuts, np.inf]), self.values).astype(np.uint8)
        sizes = np.bincount(self.values)
        common = np.argsort(-sizes, kind="stable")[: min(_MOST_GROUPS - 1, (sizes >= least).sum())]
        groups = np.zeros(len(sizes), np.uint8)
        groups[common] = 1 + np.arange(len(common))
        return np.asarray(groups[self.values])


class Log(Struct, frozen=True, kw_only=True):
    """Each row is one trial, or a tally of `counts` trials whose rewards add up to `totals`."""

    arms: tuple[str, ...]
    picks: Codes
    """Places in `arms`."""
    totals: Floats
    counts: Column
    squares: Column | None = None
    """With tallies: the sum of the rewards' squares, or nan."""
    chances: Column | None = None
    """The logged probability of the row's arm, or nan."""
    times: Floats | None = None
    """Rows of the same time have no order, and without times none has."""
    is_dated: bool = False
    """Whether `times` are seconds since 1970, and not just some count."""
    is_in_order: bool = False
    """The rows are in the order of time, even if they have no `times`."""
    features: list[Feature] = []
    eligible: Feature | None = None
    """Its labels are the eligible arms, one a line."""
    buckets: NDArray[np.uint8] | None = None
    """Of each row's user, if users return."""
    places: Codes | None = None
    """Where each row was in the file, if that was asked for and they have been rearranged."""
    ids: NDArray[np.uint64] | None = None
    """The hash of each row's id or 0, if that was asked for."""
    keys: NDArray[np.uint64] | None = None
    """In a log of exposures: the hash of each row's user."""
    metrics: dict[str, Floats] = {}
    """Each one's values or nan, and under NAME² a tally's squares. `totals` then has their sum."""
    notes: list[str] = []
    """What was left out or rearranged."""

    def __len__(self) -> int:
        return len(self.picks)

    @property
    def trials(self) -> int:
        return round(float(self.counts.sum(dtype=np.float64)))

    def part(self, rows: slice | NDArray[np.bool_]) -> "Log":
        def cut(column: Any) -> Any:
            return None if column is None else column[rows]

        def cut_feature(feature: Feature) -> Feature:
            return replace(feature, values=feature.values[rows])

        columns = ("picks", "totals", "counts", "squares", "chances", "times", "ids", "buckets")
        return replace(
            self,
            keys=cut(self.keys),
            places=None if self.places is None else self.places[rows].argsort().argsort(),
            features=list(map(cut_feature, self.features)),
            metrics={name: values[rows] for name, values in self.metrics.items()},
            eligible=self.eligible and cut_feature(self.eligible),
            **{name: cut(getattr(self, name)) for name in columns},
        )

    def reward_range(self) -> tuple[float, float]:
        """The least and the greatest reward, as far as the log shows them."""
        means, is_tallied = self.totals, self.squares is not None
        if is_tallied:
            means = self.totals[self.counts > 0] / self.counts[self.counts > 0]
        low, high = float(means.min()), float(means.max())
        if (is_tallied or low == high) and low >= 0 and high <= 1:
            return 0.0, 1.0
        return low, high

    def unit_sums(self, rows: Codes | slice, reward: RewardSpec) -> tuple[Floats, Floats, Floats]:
        """The rows' counts, and the sums of their rewards and squares as a policy takes them."""
        counts, totals = self.counts[rows].astype(np.float64), self.totals[rows]
        worst = reward.from_unit(0.0)
        span = reward.from_unit(1.0) - worst
        units = (totals - counts * worst) / span
        units = np.where(counts > 0, np.clip(units, 0, counts), units)
        squares = units
        if self.squares is not None:
            given = (self.squares[rows] - worst * (2 * totals - counts * worst)) / span**2
            least = units**2 / np.maximum(1, counts)
            is_known = self.squares[rows] > np.where(counts == 0, 0, -np.inf)
            given = np.clip(given, np.where(counts == 0, -np.inf, least), units)
            squares = np.where(is_known, given, units)
        return counts, units, np.where(counts == 1, units**2, squares)

    def context(self, row: int) -> Context:
        values = ((feature.name, feature.value(row)) for feature in self.features)
        return {name: value for name, value in values if value is not None}

    def groupings(self) -> list[NDArray[np.uint8]]:
        """Each way in which requests differ, apart from their time."""
        features = self.features + ([self.eligible] if self.eligible else [])
        return [feature.groups(least=10 * len(self.arms)) for feature in features]

    def timed(self) -> "Log":
        """With the rows' numbers for times, if they have only an order."""
        if self.times is not None or not self.is_in_order:
            return self
        return replace(self, times=np.arange(len(self), dtype=np.float64))

    def offered(self) -> NDArray[np.bool_]:
        """A row for each label of `eligible`, with the arms that it allows."""
        labels = self.eligible.labels if self.eligible else [""]
        sets = [{*text.split("\n")} & {*self.arms} or {*self.arms} for text in labels]
        return np.array([[arm in each for arm in self.arms] for each in sets])

    def cut(self, parts: int) -> Codes:
        """The edges of stretches with about as many rows each. Some are empty where times tie."""
        starts = np.arange(parts := max(1, parts)) * len(self) // parts
        if self.times is None:
            return np.array([0, len(self)])
        return np.append(np.searchsorted(self.times, self.times[starts]), len(self))

    def mixed(self) -> Codes:
        """The rows in the order of time, and otherwise at random, however the file had them."""
        times, rng = self.times, np.random.default_rng(0)
        order = np.arange(len(self), dtype=np.int32)
        if times is None:
            rng.shuffle(order)
            return order
        for start, stop in pairwise(np.unique(self.cut(1 + len(self) // _CHUNK_ROWS)).tolist()):
            piece = rng.permutation(order[start:stop])
            order[start:stop] = piece[np.argsort(times[piece], kind="stable")]
        return order

    def chunks(self) -> Iterator[slice]:
        """Work on a large log goes in pieces, so that no step needs much more memory."""
        for start, stop in pairwise([*range(0, len(self), _CHUNK_ROWS), len(self)]):
            yield slice(start, stop)

    def tabulate(self, groups: Codes | None, *factors: Column) -> Floats:
        """The sum of the factors' product, with a row for each group and a column for each arm."""
        width = len(self.arms)
        table = np.zeros((1 if groups is None else int(groups.max()) + 1) * width)
        for rows in self.chunks():
            places = self.picks[rows].astype(np.int64)
            if groups is not None:
                places += groups[rows].astype(np.int64) * width
            product = np.ones(len(places))
            for factor in factors:
                product *= factor[rows]
            table += np.bincount(places, product, len(table))
        return table.reshape(-1, width)


def stretch_of_rows(edges: Codes) -> Codes:
    """For each row, the number of the stretch that it lies in."""
    return np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
