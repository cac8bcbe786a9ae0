"""The sites that are played, what is known of them, and how they come and go."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.cube import Floats, Point
from stream_agent.policies.hct_auto.evidence import Comparisons, Noise
from stream_agent.policies.hct_auto.probes import FIRST_BOLD_STEP, Prober, shortest_probe
from stream_agent.policies.hct_auto.rounds import Probe, Role, Run
from stream_agent.policies.hct_auto.surface import NEGLIGIBLE, Contest, Surface
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box

MAX_SITES = 64
"""Each is a leaf, so the tree has at most 127 nodes."""
LEAD_MARGIN = 0.25
"""A point takes the lead when it is ahead by this many standard deviations."""
NEIGHBOURS = 24
"""How many candidates a round draws around the leader, for each parameter."""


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
    sites: list[Site] = []
    leader: int = 0
    scouted: int = 0
    shape: list[float] = []
    noise: Noise = field(default_factory=Noise)


class Search:
    """Turns finished rounds into the leader and the probes of the next."""

    def __init__(self, box: Box, known: Knowledge, comparisons: Comparisons) -> None:
        self._box = box
        self._known = known
        self._comparisons = comparisons

    def begin(self) -> list[Probe]:
        """Lead with the centre, and probe a few points that are spread around it."""
        dimensions = len(self._box.parameters)
        origin = [self._known.rng.uniform() for _ in range(dimensions)]
        spread = [cube.sweep(origin, index) for index in range(3 + 2 * dimensions)]
        points = [self._box.locate(self._box.at(at)) for at in [[0.5] * dimensions, *spread]]
        self._known.sites = [Site(point) for point in dict.fromkeys(points)]
        return [Probe(site, 1) for site in range(1, len(self._known.sites))]

    def absorb(self, runs: Sequence[Run]) -> None:
        """Learn from a finished round."""
        sites, noise = self._known.sites, self._known.noise
        for run in runs:
            sites[run.site].pulls += run.pulls
            sites[run.site].total += run.total
        compared = [run for run in runs if run.pulls and run.role is not Role.SETTLE]
        settling = noise.settling
        noise.measure(compared)
        self._comparisons.grow(len(sites))
        self._comparisons.add(compared, noise.drift)
        if noise.settling > settling:
            # What was compared until now was compared too soon after the switch.
            self._comparisons.discount(0.5)

    def count(self, point: Point, pulls: int, total: float) -> Site:
        """Add rewards to the totals of the nearest site, without comparing them."""
        sites = self._known.sites
        site = sites[cube.nearest([site.point for site in sites], point)]
        site.pulls += pulls
        site.total += total
        return site

    def plan(self, step: int, length: int, awaited: Sequence[Run]) -> list[Probe]:
        """Name the leader of a round of about `length` steps, and return the sites to probe."""
        known = self._known
        known.noise.settling = min(known.noise.settling, length / 4)
        surface, spread, white = self._fit()
        contest = Contest(surface, self._candidates(surface.sites), known.leader)
        self._elect(contest, white, step)
        fitted = zip(known.sites, contest.gain.tolist(), contest.variance.tolist(), strict=False)
        for site, gain, variance in fitted:
            site.gain, site.variance = gain * spread, variance * spread**2 if spread else None

        prober = Prober(contest, known.noise, white, step, length)
        for run in awaited:
            if run.role is Role.PROBE:
                prober.expect(Probe(run.site, run.length))
        probes = prober.hopefuls() + prober.audit(self._comparisons.weights.diagonal())
        # The longer a switch takes to act, the dearer a scout is, so the fewer there are.
        if known.rng.uniform() * known.noise.settling < prober.shortest:
            probes.append(prober.scout(len(contest.points) - 1))
            known.scouted += 1

        wanted = [contest.leader, *(probe.point for probe in probes)]
        placed = self._place(wanted, contest, {run.site for run in awaited}, spread)
        known.leader = placed.get(contest.leader, known.leader)
        probes = [Probe(placed.get(point, known.leader), steps) for point, steps in probes]
        return [probe for probe in probes if probe.point != known.leader]

    def _elect(self, contest: Contest, white: float, step: int) -> None:
        """Hand the lead to the point that is most surely ahead, if one is."""
        margins = contest.bound(-LEAD_MARGIN)
        if step > FIRST_BOLD_STEP:
            # An untried point may lie past a cliff. Rather than stake a long round on it, wait for
            # its probe wherever the shortest would tell more than the model does.
            doubtful = contest.variance * shortest_probe(step) > white
            doubtful[: len(self._known.sites)] &= self._comparisons.weights.diagonal() < 1e-9
            margins[doubtful] = 0
        if margins.max() > NEGLIGIBLE:
            contest.follow(int(margins.argmax()))

    def _fit(self) -> tuple[Surface, float, float]:
        """The surface, the spread of rewards that is its unit, and the white noise in that unit."""
        known, comparisons = self._known, self._comparisons
        comparisons.grow(len(known.sites))
        spread = float(np.std([site.total / site.pulls for site in known.sites if site.pulls] or 0))
        if spread < 1e-13:
            # Nothing but rounding tells the sites apart, so go where least has been tried.
            spread, white = 0.0, 1.0
            scores = np.zeros_like(comparisons.scores)
        else:
            # The floor keeps the equations solvable where rewards have no noise.
            white = max(known.noise.variance / spread**2, 1e-9 * (1 + comparisons.weights.max()))
            scores = comparisons.scores / (spread * white)
        sites = np.array([site.point for site in known.sites])
        surface = Surface(sites, comparisons.weights / white, scores, known.shape)
        known.shape = surface.shape.tolist()
        return surface, spread, white

    def _candidates(self, sites: Floats) -> Floats:
        """The sites, a point in each leaf, points at all distances from the leader, and a scout."""
        known = self._known
        count, dimensions = sites.shape
        leaves = list(cube.cells([site.point for site in known.sites]))
        low = np.array([leaf.low for leaf in leaves])
        high = np.array([leaf.high for leaf in leaves])
        inside = low + (high - low) * cube.scatter(known.rng, count, dimensions)

        size = next(math.dist(leaf.low, leaf.high) for leaf in leaves if leaf.site == known.leader)
        draws = cube.scatter(known.rng, NEIGHBOURS * dimensions, dimensions + 1)
        radii = 0.5 * (min(max(size, 1e-7), 0.1) / 2) ** draws[:, -1:]
        around = sites[known.leader] + radii * (2 * draws[:, :-1] - 1)

        scout = cube.sweep([0.0] * dimensions, known.scouted)
        return np.vstack([sites, cube.snap(self._box, np.vstack([inside, around, scout]))])

    def _place(
        self, wanted: Sequence[int], contest: Contest, busy: set[int], spread: float
    ) -> dict[int, int]:
        """The site of each wanted candidate. Those for which no room can be made are left out."""
        sites = self._known.sites
        slots = {site.point: slot for slot, site in enumerate(sites)}
        points = {candidate: tuple(contest.points[candidate].tolist()) for candidate in wanted}
        new = {point: candidate for candidate, point in points.items() if point not in slots}
        free = list(range(len(sites), MAX_SITES))
        if len(new) > len(free):
            reused = {slots[point] for point in points.values() if point in slots}
            free += contest.dispensable(busy | reused | {self._known.leader}, len(new) - len(free))
        for (point, candidate), slot in zip(new.items(), free, strict=False):
            slots[point] = slot
            site = Site(point, gain=float(contest.gain[candidate]) * spread)
            if slot == len(sites):
                sites.append(site)
            else:
                self._replace(slot, site)
        return {candidate: slots[point] for candidate, point in points.items() if point in slots}

    def _replace(self, slot: int, site: Site) -> None:
        old, self._known.sites[slot] = self._known.sites[slot], site
        self._comparisons.forget(slot)
        heir = self.count(old.point, old.pulls, old.total)
        heir.total += old.pulls * (heir.gain - old.gain)
