"""Where to look next: the leader and the probes of each round."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.cube import Floats, Point
from stream_agent.policies.hct_auto.evidence import Comparisons, Noise, Run
from stream_agent.policies.hct_auto.surface import Contest, Surface
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box

MAX_SITES = 64
MAX_PROBES = 8
BETA = 2.0
BETA_T = 0.1
KAPPA = 1.0
HOLD = 0.25
MINP = 0.25
MINC = 0.8
DRIFTC = 2.0
SHARE = 0.4
REUSE = 0.8
SCOUT = 1.0
LOCAL = 24


class Site(Struct, array_like=True, gc=False):
    """A point that is played. `gain` and `variance` compare it with the leader at the last fit."""

    point: Point
    pulls: int = 0
    total: float = 0.0
    gain: float = 0.0
    variance: float | None = None


class Knowledge(Struct, array_like=True):
    """All that a search remembers, apart from its comparisons."""

    rng: Rng
    sites: list[Site]
    leader: int = 0
    scouted: int = 0
    shape: list[float] = []
    noise: Noise = field(default_factory=Noise)


class Search:
    """The sites, what is known of them, and the rule that picks the next ones."""

    def __init__(self, box: Box, known: Knowledge, comparisons: Comparisons) -> None:
        self.box = box
        self.known = known
        self.comparisons = comparisons

    def absorb(self, runs: Sequence[Run]) -> None:
        """Learn from a finished round."""
        known = self.known
        for run in runs:
            known.sites[run.site].pulls += run.pulls
            known.sites[run.site].total += run.total
        known.noise.measure(runs)
        self.comparisons.grow(len(known.sites))
        self.comparisons.add(runs, known.noise.drift)

    def plan(self, step: int, length: int, awaited: Sequence[Run]) -> list[tuple[int, int]]:
        """Name the leader for a round of about `length` steps; return its probes' sites and lengths."""
        known = self.known
        surface, spread, noise = self._fit()
        points = self._candidates(surface.sites)
        contest = Contest(surface, points, known.leader)
        challenger = int(contest.bound(-HOLD).argmax())
        if contest.bound(-HOLD)[challenger] > 1e-9:
            contest.follow(challenger)
        notes = zip(known.sites, contest.gain.tolist(), contest.variance.tolist(), strict=False)
        for site, gain, variance in notes:
            site.gain, site.variance = gain * spread, variance * spread**2
        drift = known.noise.drift

        def error(steps):
            return noise * (1.5 / steps + drift * steps / 4)

        for run in awaited:
            if run.probe:
                contest.expect(run.site, error(run.length))
        shortest = max(1, int(MINC * step**MINP))
        longest = SHARE * length / MAX_PROBES * 2
        if drift:
            longest = min(longest, DRIFTC / math.sqrt(drift))
        deviations = BETA + BETA_T * math.log(step)
        probes = []
        budget = SHARE * length
        while len(probes) < MAX_PROBES and budget > 0:
            bounds = contest.bound(deviations)
            bounds[len(known.sites) :] *= REUSE
            point = int(bounds.argmax())
            if bounds[point] <= 1e-9:
                break
            steps = max(
                shortest, int(min(longest, KAPPA * noise / (contest.variance[point] + 1e-30)))
            )
            contest.expect(point, error(steps))
            probes.append((point, steps))
            budget -= steps
        if SCOUT:
            scout = len(points) - 1
            known.scouted += 1
            steps = max(1, int(min(shortest, SCOUT * noise / (contest.gain[scout] ** 2 + 1e-30))))
            probes.append((scout, steps))
        wanted = [contest.leader, *(point for point, _ in probes)]
        placed = self._place(wanted, points, contest, {run.site for run in awaited}, spread)
        known.leader = placed.get(contest.leader, known.leader)
        return [(placed[p], n) for p, n in probes if placed.get(p, known.leader) != known.leader]

    def _fit(self) -> tuple[Surface, float, float]:
        known, comparisons = self.known, self.comparisons
        comparisons.grow(len(known.sites))
        means = [site.total / site.pulls for site in known.sites if site.pulls]
        spread = float(np.std(means)) if means else 0.0
        if spread < 1e-13:
            spread, noise = 1e-9, 1.0
        else:
            noise = max(known.noise.variance / spread**2, 1e-9 * (1 + comparisons.weights.max()))
        sites = np.array([site.point for site in known.sites])
        surface = Surface(
            sites, comparisons.weights / noise, comparisons.scores / (spread * noise), known.shape
        )
        known.shape = surface.shape.tolist()
        return surface, spread, noise

    def _candidates(self, sites: Floats) -> Floats:
        known = self.known
        count, dimensions = sites.shape
        leaves = list(cube.cells([site.point for site in known.sites]))
        low = np.array([cell.low for cell in leaves])
        high = np.array([cell.high for cell in leaves])
        inside = low + (high - low) * cube.scatter(known.rng, count, dimensions)
        draws = cube.scatter(known.rng, LOCAL * dimensions, dimensions + 1)
        size = next(math.dist(c.low, c.high) for c in leaves if c.site == known.leader)
        radius = 0.5 * (max(min(size, 0.1), 1e-7) / 2) ** draws[:, -1:]
        around = sites[known.leader] + radius * (2 * draws[:, :-1] - 1)
        scout = cube.sweep(ORIGIN[:dimensions], known.scouted)
        return np.vstack([sites, cube.snap(self.box, np.vstack([inside, around, scout]))])

    def _place(self, wanted, points, contest, busy, spread) -> dict[int, int]:
        sites = self.known.sites
        index = {site.point: i for i, site in enumerate(sites)}
        spots = {point: tuple(points[point].tolist()) for point in wanted}
        new = {spot: point for point, spot in spots.items() if spot not in index}
        keep = busy | {self.known.leader} | {index[s] for s in spots.values() if s in index}
        free = list(range(len(sites), MAX_SITES))
        if len(new) > len(free):
            free += contest.dispensable(keep, len(new) - len(free))
        for (spot, point), slot in zip(new.items(), free, strict=False):
            site = Site(spot, gain=float(contest.gain[point]) * spread)
            index[spot] = slot
            if slot == len(sites):
                sites.append(site)
                continue
            old, sites[slot] = sites[slot], site
            self.comparisons.forget(slot)
            heir = sites[cube.nearest([site.point for site in sites], old.point)]
            heir.pulls += old.pulls
            heir.total += old.total + old.pulls * (heir.gain - old.gain)
        return {point: index[spot] for point, spot in spots.items() if spot in index}


ORIGIN = (0.0,) * 5
