"""Turns what is known into the leader and the probes of the next round."""

import math
from collections.abc import Sequence

import numpy as np

from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.bounds import CLIFF_WIDTH, Region, survey
from stream_agent.policies.hct_auto.knowledge import MAX_SITES, Knowledge, Site
from stream_agent.policies.hct_auto.probes import (
    FIRST_BOLD_STEP,
    PROBE_SHARE,
    Prober,
    shortest_probe,
)
from stream_agent.policies.hct_auto.rounds import PlannedProbe, Role, SiteRun, round_length
from stream_agent.policies.hct_auto.surface import NEGLIGIBLE, Contest, Kernel, Surface
from stream_agent.policies.hct_auto.watch import rounding
from stream_agent.policies.spaces import Box
from stream_agent.stats.arrays import Floats, Mask

LEAD_MARGIN = 0.25
"""A point takes the lead when it is ahead by this many standard deviations."""
NEIGHBOURS = 24
"""How many candidates a round draws around the leader, for each parameter."""
NEAR_THE_TOP = 1.0
"""During a drift, probes go only where they are unlikely to lose this many spreads."""
LEAST_CHANGE = 0.03
"""In looking for change, the noise is taken to be at least this share of the rewards' spread."""
_CLIMBING_AGE = 100
_OLD_BREAKS = 2
_STALE = 0.2
"""What is known of a site is stale once it is worth less than this share of a step."""


def begin(box: Box, known: Knowledge) -> list[PlannedProbe]:
    """Lead with the start or the centre, and probe a few points that are spread around it."""
    dimensions = len(box.parameters)
    start = cube.start(box)
    first = start or box.locate(box.at([0.5] * dimensions))
    origin = [known.rng.uniform() for _ in range(dimensions)]
    sweep = np.array([cube.sweep(origin, index) for index in range(3 + 2 * dimensions)])
    spread = [box.locate(box.at(point)) for point in Region(box, first).spread(sweep).tolist()]
    known.sites = [Site(point) for point in dict.fromkeys([first, *spread])]
    known.start = None if start is None else 0
    return [PlannedProbe(site, 1) for site in range(1, len(known.sites))]


class Search:
    """One fit of the curve, at one step. With `paired`, probes are played beside the leader.

    The fit's unit is the spread of the rewards.
    """

    def __init__(self, box: Box, known: Knowledge, step: int, paired: bool) -> None:
        self._box, self._known, self._step, self._paired = box, known, step, paired
        self._sites = known.points()
        means = [site.total / site.pulls for site in known.sites if site.pulls]
        spread = float(np.std(means or 0))
        self._spread = spread if means and spread >= rounding(means[0]) else 0.0
        kernel = Kernel(known.shape, len(box.parameters))
        kernel.breaks = known.breaks
        rows = self._recall(kernel(self._sites, self._sites), step)
        self._pulls = np.square(rows[:, :-1]).sum(axis=0)
        self._tried = (self._pulls > 1e-9) & known.in_use()
        if known.start is not None:
            known.is_start_stale = (
                known.start != known.leader and self._pulls.item(known.start) < _STALE
            )
        rows /= math.sqrt(self._white)
        known.cliffs = survey(
            box,
            self._sites,
            rows,
            self._spread,
            self._spread * max(math.sqrt(self._white), LEAST_CHANGE),
            self._tried,
            known.leader,
            known.cliffs,
        )
        if known.noise.is_sluggish:
            known.cliffs = []
        kernel.breaks = self._breaks()
        earlier = [
            (axis, position)
            for axis, position in known.breaks
            if not any(axis == a and abs(position - p) < CLIFF_WIDTH / 2 for a, p in kernel.breaks)
        ]
        known.breaks = (earlier + kernel.breaks)[-len(kernel.breaks) - _OLD_BREAKS :]
        kernel.improve(self._sites, rows)
        known.shape = kernel.shape.tolist()
        self._surface = Surface(self._sites, rows, kernel)
        self._age = known.memory.age(step)

    def plan(self, pending: int, awaited: Sequence[SiteRun]) -> tuple[list[PlannedProbe], int]:
        """Name the leader of the next round. Returns the sites to probe, and the round's length."""
        known, box = self._known, self._box
        # On a live system all traffic follows the leader, so no untried point may become it.
        careful = self._paired or known.start is not None
        careful = careful or any(axis.max_change for axis in box.parameters.values())
        if careful:
            contest, reach = Contest(self._surface, self._sites, known.leader), self._reach()
            self._elect(contest, self._tried)
            known.leader = contest.leader
            if reach.is_strained_by(self._sites[known.leader]):
                # It is still on its way, and can go only so far in a round.
                self._age = min(self._age, _CLIMBING_AGE)
        length, usual = round_length(self._age, pending), round_length(self._step, pending)
        known.noise.settling = min(known.noise.settling, usual / 4)
        region = Region(box, known.sites[known.leader].point, known.cliffs)
        candidates, checks = self._candidates(region), self._checks(region)
        contest = Contest(self._surface, np.vstack([candidates, checks]), known.leader)
        allowed = region.holds(contest.points)
        allowed[: len(self._sites)] &= known.in_use()
        if not careful:
            self._elect(contest, self._electable(contest, allowed))
        fitted = zip(known.sites, contest.gain.tolist(), contest.variance.tolist(), strict=False)
        for site, gain, variance in fitted:
            site.gain = gain * self._spread
            site.variance = variance * self._spread**2 if self._spread else None

        drifting = known.memory.is_drifting and self._step > FIRST_BOLD_STEP
        if drifting:
            # A drift moves the peak a little at a time, and seldom raises a poor region. The model
            # does not know that, so those regions are left to the scouts.
            allowed &= contest.bound(-1) > -NEAR_THE_TOP
        budget = length * (1 if self._paired else PROBE_SHARE)
        prober = Prober(contest, allowed, known.noise, self._white, self._age, budget)
        for run in awaited:
            if run.role is Role.PROBE:
                prober.expect(PlannedProbe(run.site, run.length))
        probes = prober.contenders() + prober.audit(self._pulls)
        # The longer a switch takes to act, the dearer a scout is, so the fewer there are.
        # Nor do the short rounds of a drift bring more of them.
        rarity = max(known.noise.settling / prober.shortest, usual / length / 2 if drifting else 0)
        if known.rng.uniform() * rarity < 1:
            probes += map(prober.scout, range(len(candidates), len(contest.points)))
            known.scouted += 1

        busy = {site for run in awaited for site in (run.site, run.beside) if site is not None}
        placed = self._place([contest.leader, *(probe.point for probe in probes)], contest, busy)
        known.leader = placed.get(contest.leader, known.leader)
        probes = [PlannedProbe(placed.get(point, known.leader), steps) for point, steps in probes]
        return [probe for probe in probes if probe.point != known.leader], length

    def _recall(self, covariance: Floats, step: int) -> Floats:
        """The comparisons as they bear on the present, once the latest have been reviewed."""
        known, spread = self._known, self._spread
        if not spread:
            # Nothing but rounding tells the sites apart, so go where least has been tried.
            self._white = 1.0
            rows = known.memory.recall(covariance)
            rows[:, -1] = 0
            return rows
        # The floor keeps the equations solvable where rewards have no noise.
        self._white = max(known.noise.variance / spread**2, 1e-9 * (1 + step))
        if known.noise.is_sluggish:
            known.memory.hold_still()
        elif known.unreviewed and known.noise.pairs:
            known.unreviewed = False
            # Comparisons err by more than they should where a switch is slow to act, or where the
            # level wanders enough to raise false alarms.
            caution = max(1, known.noise.settling / 3, known.watch.false_alarms / 1.5)
            white = max(self._white, LEAST_CHANGE**2) * caution
            if known.memory.review(step, covariance / white, spread * math.sqrt(white)):
                known.watch.vindicate()
                known.cliffs = []
                known.noise.doubt(50)
        rows = known.memory.recall(covariance / self._white)
        rows[:, -1] /= spread
        return rows

    def _reach(self) -> Region:
        """All that is within `max_change` of the leader."""
        return Region(self._box, self._known.sites[self._known.leader].point)

    def _breaks(self) -> list[tuple[int, float]]:
        return [
            (cliff.axis, (cliff.top[cliff.axis] + self._sites.item(cliff.foot, cliff.axis)) / 2)
            for cliff in self._known.cliffs
            if cliff.is_sheer
        ]

    def _electable(self, contest: Contest, allowed: Mask) -> Mask:
        electable = allowed.copy()
        if self._age > FIRST_BOLD_STEP:
            # An untried point may lie past a cliff. Rather than stake a long round on it, wait for
            # its probe wherever the shortest would tell more than the model does.
            electable &= contest.variance * shortest_probe(self._age) <= self._white
        electable[: len(self._sites)] |= self._tried
        return electable

    def _elect(self, contest: Contest, electable: Mask) -> None:
        """Hand the lead to the point that is most surely ahead, if one is."""
        if self._known.memory.awaits_check:
            # Only comparisons with the leader whose rewards shifted can show why they did.
            return
        reach = self._reach()
        margins = np.where(electable & reach.holds(contest.points), contest.bound(-LEAD_MARGIN), 0)
        if margins.max() > NEGLIGIBLE:
            leader = int(margins.argmax())
            gain, variance = float(contest.gain[leader]), float(contest.variance[leader])
            self._known.watch.follow(gain * self._spread, variance * self._spread**2)
            contest.follow(leader)

    def _candidates(self, region: Region) -> Floats:
        """The sites, a point in each leaf, and points at all distances from the leader."""
        known, dimensions = self._known, len(self._box.parameters)
        leader = known.sites[known.leader].point
        points = [site.point for site in known.sites if not site.retired]
        leaves = list(cube.cells(points))
        low = np.array([leaf.low for leaf in leaves])
        high = np.array([leaf.high for leaf in leaves])
        inside = low + (high - low) * cube.scatter(known.rng, len(leaves), dimensions)

        size = next(
            math.dist(leaf.low, leaf.high) for leaf in leaves if points[leaf.site] == leader
        )
        draws = cube.scatter(known.rng, NEIGHBOURS * dimensions, dimensions + 1)
        radii = 0.5 * (min(max(size, 1e-7), 0.1) / 2) ** draws[:, -1:]
        around = leader + radii * (2 * draws[:, :-1] - 1) * np.minimum(
            1, 2 * (region.high - region.low)
        )
        new = np.vstack([inside, around]).clip(region.low, region.high)
        return np.vstack([self._sites, cube.snap(self._box, new)])

    def _checks(self, region: Region) -> Floats:
        """Points to look at whatever the model says: a scout, cliffs, and a stale start."""
        known = self._known
        scout = region.spread(np.array(cube.sweep([0.0] * len(region.low), known.scouted)))
        brinks = [point for cliff in known.cliffs for point in cliff.lookouts(self._sites)]
        starts = (
            [self._sites[known.start]] if known.is_start_stale and known.start is not None else []
        )
        starts = [start for start in starts if region.holds(start[None])[0]]
        points = cube.snap(self._box, np.array([scout, *brinks, *starts]))
        return points[self._reach().holds(points)]

    def _place(self, wanted: Sequence[int], contest: Contest, busy: set[int]) -> dict[int, int]:
        """The site of each wanted candidate. Those for which no room can be made are left out."""
        known, sites = self._known, self._known.sites
        slots = {site.point: slot for slot, site in enumerate(sites) if not site.retired}
        points = {candidate: tuple(contest.points[candidate].tolist()) for candidate in wanted}
        new = {point: candidate for candidate, point in points.items() if point not in slots}
        free = list(range(len(sites), MAX_SITES))
        if len(new) > len(free):
            kept = busy | {slots[point] for point in points.values() if point in slots}
            kept |= {known.leader, *(cliff.foot for cliff in known.cliffs)}
            if known.start is not None:
                kept.add(known.start)
            free += contest.dispensable(kept, len(new) - len(free))
        for (point, candidate), slot in zip(new.items(), free, strict=False):
            slots[point] = slot
            site = Site(point, gain=float(contest.gain[candidate]) * self._spread)
            if slot == len(sites):
                sites.append(site)
            else:
                known.replace(slot, site)
        return {candidate: slots[point] for candidate, point in points.items() if point in slots}
