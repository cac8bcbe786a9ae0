"""All that a search remembers, and how it is kept when sites go or the ranges change."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.bounds import Cliff
from stream_agent.policies.hct_auto.cube import Point
from stream_agent.policies.hct_auto.evidence import Comparisons, RoundNoise
from stream_agent.policies.hct_auto.memory import CurveMemory, Finding
from stream_agent.policies.hct_auto.rounds import Role, SiteRun
from stream_agent.policies.hct_auto.surface import Kernel
from stream_agent.policies.hct_auto.watch import LeaderWatch
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box, Parameter
from stream_agent.stats.arrays import Floats, Mask

MAX_SITES = 64
"""Each is a leaf, so the tree has at most 127 nodes."""
_SAME_PLACE = 0.01
_COUNT_MEMORY = 1000
_PAST_RUNS = 40


class Site(Struct, array_like=True, gc=False):
    """A point that is played. `gain` and `variance` compare it with the leader at the last fit.

    A site that a change of the ranges has `retired` is not played, but still shapes the curve.
    """

    point: Point
    pulls: int = 0
    total: float = 0.0
    gain: float = 0.0
    variance: float | None = None
    retired: bool = False

    @property
    def is_behind(self) -> bool:
        """Whether it is plainly worse than the leader."""
        return self.variance is not None and self.gain < -2 * math.sqrt(self.variance)


class Knowledge(Struct, array_like=True):
    """`start` is the site of the parameters' `start`, which is never dropped."""

    rng: Rng
    sites: list[Site] = []
    leader: int = 0
    scouted: int = 0
    shape: list[float] = []
    noise: RoundNoise = field(default_factory=RoundNoise)
    memory: CurveMemory = field(default_factory=CurveMemory)
    watch: LeaderWatch = field(default_factory=LeaderWatch)
    cliffs: list[Cliff] = []
    start: int | None = None
    usual_count: float = 0.0
    counted: int = 0
    unreviewed: bool = False
    breaks: list[tuple[int, float]] = []
    """Where cliffs are or lately were. Old comparisons across one fit no smooth curve."""
    is_start_stale: bool = False
    """Whether the curve has changed too much since `start` was played to say what it pays."""
    past: list[SiteRun] = []
    """The latest runs of brisk rounds, which are too short to tell much by themselves.

    Where probes get a share, they are what the latest leaders earned from the rest of the traffic.
    """

    def points(self) -> Floats:
        return np.array([site.point for site in self.sites])

    def in_use(self) -> Mask:
        return np.array([not site.retired for site in self.sites])

    def weight(self, count: float) -> float:
        """The weight of a step of so many rewards, which is 1 for the usual number."""
        self.counted = min(self.counted + 1, _COUNT_MEMORY)
        self.usual_count += (count - self.usual_count) / self.counted
        return count / self.usual_count

    def absorb(self, runs: Sequence[SiteRun], paired: bool) -> None:
        """Learn from a finished round."""
        sites, noise = self.sites, self.noise
        for run in runs:
            sites[run.site].pulls += run.pulls
            sites[run.site].total += run.total
        compared = [run for run in runs if run.weight and run.role is not Role.SETTLE]
        past = [run for run in self.past if run.start + run.length <= runs[0].start]
        settling, self.past = noise.settling, []
        if paired:
            compared = [run for run in compared if run.beside is not None]
            noise.measure_halves(compared)
            comparisons = Comparisons.of_pairs(compared, len(sites))
            self.past = [*past, *self._reigns(runs)][-_PAST_RUNS:]
        else:
            noise.measure(compared, changing=self.memory.age(runs[0].start) < runs[0].start / 2)
            comparisons = Comparisons.of_round(compared, noise.drift, len(sites), past)
            if not any(run.role in (Role.RETURN, Role.SETTLE) for run in runs):
                self.past = [*past, *compared][-_PAST_RUNS:]
        if comparisons.count:
            step = next(
                run.start for run in compared if run.role is Role.PROBE or run is compared[-1]
            )
            self.memory.add(Finding(step, comparisons))
            self.unreviewed = True
        if noise.settling > settling:
            # What was compared until now was compared too soon after the switch.
            self.memory.discount(0.5, len(sites))

    def _reigns(self, runs: Sequence[SiteRun]) -> Iterator[SiteRun]:
        """What each leader of a round of pairs earned by itself, which also measures the drift."""
        runs = [run for run in runs if run.led[0] and run.ticket >= 0]
        if not (self.noise.variance and self.usual_count):
            return

        def held(site: int, some: Sequence[SiteRun]) -> SiteRun:
            count, total = np.sum([run.led for run in some], axis=0).tolist()
            first, end = some[0].start, some[-1].start + some[-1].length
            whole = SiteRun(site, end - first, Role.HOLD, start=first)
            whole.weigh(total / count, count / self.usual_count)
            return whole

        self.noise.measure_drift([held(run.leader, [run]) for run in runs])
        for site, some in groupby(runs, key=lambda run: run.leader):
            yield held(site, list(some))

    def veteran(self) -> tuple[int, float] | None:
        """The site that has paid most above what the leader pays, if that is beyond luck.

        Its day may come again, unseen at the leader. With it comes the loss from a step there, as
        a multiple of what a step would then gain.
        """
        leader = self.sites[self.leader]
        level = leader.total / max(1, leader.pulls)
        excess = [0.0 if site.retired else site.total - site.pulls * level for site in self.sites]
        site = self.sites[place := int(np.argmax(excess))]
        if place == self.leader or excess[place] <= 3 * math.sqrt(site.pulls * self.noise.variance):
            return None
        return place, -site.gain * site.pulls / excess[place]

    def nearest(self, point: Point) -> int:
        """The site in use that is closest to a point."""
        used = [place for place, site in enumerate(self.sites) if not site.retired]
        return min(used, key=lambda place: math.dist(self.sites[place].point, point))

    def count(self, point: Point, pulls: int, total: float) -> Site:
        """Add rewards to the totals of the nearest site, without comparing them."""
        site = self.sites[self.nearest(point)]
        site.pulls += pulls
        site.total += total
        return site

    def site_for(self, point: Point) -> tuple[int, bool]:
        """The site for an unplanned point's rewards, and whether it is near enough to compare."""
        place = self.nearest(point)
        distance = math.dist(self.sites[place].point, point)
        if distance and len(self.sites) < MAX_SITES:
            self.sites.append(Site(point))
            return len(self.sites) - 1, True
        return place, distance < _SAME_PLACE

    def replace(self, place: int, site: Site) -> None:
        """Give a site's place to another. Its pulls pass to its nearest neighbour."""
        old, self.sites[place] = self.sites[place], site
        self.memory.forget(place)
        self.past = [run for run in self.past if run.site != place]
        if not old.retired:
            heir = self.count(old.point, old.pulls, old.total)
            heir.total += old.pulls * (heir.gain - old.gain)

    def move(self, old: Box, new: Box) -> None:
        """Go on under other ranges. The leader stays, or becomes the nearest setting allowed."""
        axes = list(zip(old.parameters.values(), new.parameters.values(), strict=True))

        def moved(point: Point) -> Point:
            return tuple(_move(x, *axis) for x, axis in zip(point, axes, strict=True))

        taken = set()
        for site in self.sites:
            point = moved(site.point)
            playable = new.locate(new.at(np.clip(point, 0, 1).tolist()))
            site.retired = math.dist(point, playable) > 1e-9 or playable in taken
            site.point = point if site.retired else playable
            taken.add(site.point)
        for cliff in self.cliffs:
            cliff.top = moved(cliff.top)
        self.cliffs = [cliff for cliff in self.cliffs if not self.sites[cliff.foot].retired]
        self.breaks = [(axis, _move(position, *axes[axis])) for axis, position in self.breaks]
        kernel = Kernel(self.shape, len(axes))
        kernel.stretch(
            np.clip(
                np.subtract(moved((1.0,) * len(axes)), moved((0.0,) * len(axes))), 1e-9, 1e9
            ).tolist()
        )
        self.shape = kernel.shape.tolist()

        nearest = np.clip(self.sites[self.leader].point, 0, 1).tolist()
        self.leader = self._admit(new.locate(new.at(nearest)))
        self.start = None
        if (start := cube.start(new)) is not None:
            self.start = self._admit(start)

    def _admit(self, point: Point) -> int:
        """The site at exactly this point. If need be, the least played one makes room for it."""
        for place, site in enumerate(self.sites):
            if site.point == point and not site.retired:
                return place
        if len(self.sites) < MAX_SITES:
            self.sites.append(Site(point))
            return len(self.sites) - 1
        kept = {self.leader, *(cliff.foot for cliff in self.cliffs)}
        place = min(set(range(MAX_SITES)) - kept, key=lambda each: self.sites[each].pulls)
        self.replace(place, Site(point))
        return place


def _move(position: float, old: Parameter, new: Parameter) -> float:
    # Far enough out to be unrelated to the range, and near enough for its distances to be finite.
    return max(-1e6, min(1e6, new.position(old.value(position))))
