"""Turns what is known into the leader and the probes of the next round."""

import math
from collections.abc import Sequence

import numpy as np

from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.bounds import CLIFF_WIDTH, Region, own_gains, survey
from stream_agent.policies.hct_auto.evidence import RoundNoise
from stream_agent.policies.hct_auto.knowledge import MAX_SITES, Knowledge, Site
from stream_agent.policies.hct_auto.outlook import Projection
from stream_agent.policies.hct_auto.probes import (
    BRISK_PROBE_SHARE,
    FIRST_BOLD_STEP,
    PROBE_SHARE,
    Prober,
)
from stream_agent.policies.hct_auto.rounds import (
    PlannedProbe,
    Role,
    RoundPlan,
    SiteRun,
    round_length,
)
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
LEAST_NOISE, LEAST_CHANGE = 0.03, 0.1
"""The noise is taken to be at least so many spreads: in looking for cliffs, and for change.

It is measured at the leader, and poor settings are often noisier.
"""
VAGUEST, VAGUEST_LEADER = 2.5, 1.0
"""A site is measured if its error is below so many steps' noise. To lead, also so many spreads."""
CLEAR, LEAST_CLARITY = 500, 50
"""A number of steps has a *clarity*: the squared spread over the variance of their mean.

Rounds are brisk until the run is clear, and no search is taken to be younger than the least.
"""
SCOUT_COST = 100
"""The clarity of a round that affords a scout which is expected to lose one spread."""
_CLIMBING_AGE = 100
_FEW_PAIRS = 16
"""A noise that rests on fewer measures may be far too low, and so would pass for change."""
_MISFIT = 0.05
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
    # Within a small reach, a slope shows best from end to end.
    is_held = [axis.max_change is not None for axis in box.parameters.values()]
    sweep = np.where(is_held, (sweep - sweep.min(axis=0)) / np.ptp(sweep, axis=0), sweep)
    spread = [box.locate(box.at(point)) for point in Region(box, first).spread(sweep).tolist()]
    known.sites = [Site(point) for point in dict.fromkeys([first, *spread])]
    known.start = None if start is None else 0
    return [PlannedProbe(site, 1) for site in range(1, len(known.sites))]


class Search:
    """One fit of the curve, at one step. With `paired`, probes are played beside the leader.

    The fit's unit is the spread of the rewards.
    """

    def __init__(
        self, box: Box, known: Knowledge, step: int, paired: bool, ahead: Projection | None
    ) -> None:
        self._box, self._known, self._step, self._paired = box, known, step, paired
        self._sites = known.points()
        sums = np.array([(site.pulls, site.total) for site in known.sites])
        self._has_closed = bool(sums[:, 0].any())
        self._is_blind = not (self._has_closed or ahead)
        if ahead:
            sums += ahead.sums
        means = [total / pulls for pulls, total in sums.tolist() if pulls]
        spread = float(np.std(means or 0))
        self._spread = spread if means and spread >= rounding(means[0]) else 0.0
        kernel = Kernel(known.shape, len(box.parameters))
        kernel.breaks = known.breaks
        noise = ahead.variance if ahead else known.noise.variance
        rows = self._recall(kernel(self._sites, self._sites), step, noise)
        self._pulls = np.square(rows[:, :-1]).sum(axis=0)
        if known.start is not None:
            known.is_start_stale = (
                known.start != known.leader and self._pulls.item(known.start) < _STALE
            )
        rows /= math.sqrt(self._white)
        gains, errors, measured, self._proven = self._own(rows)
        known.cliffs = survey(box, self._sites, gains, errors, measured, known.leader, known.cliffs)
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
        self._surface = self._closed = Surface(self._sites, rows, kernel)
        if ahead and self._spread:
            early = ahead.rows / math.sqrt(self._white)
            early[:, -1] /= self._spread
            rows = np.vstack([rows, early])
            self._surface, self._proven = Surface(self._sites, rows, kernel), self._own(rows)[-1]

    def plan(self, pending: int, awaited: Sequence[SiteRun]) -> RoundPlan:
        """Name the leader of the next round, and plan its probes."""
        known, noise, reach = self._known, self._known.noise, self._reach()
        self._elect()
        age = known.memory.age(self._step)
        veteran = known.veteran() if age < self._step else None
        if veteran and not self._reach().holds(self._sites)[veteran[0]]:
            veteran = None
        if reach.is_strained_by(self._sites[known.leader]):
            # It is still on its way, and can go only so far in a round.
            age = min(age, _CLIMBING_AGE)
        age = max(age, min(self._step, int(LEAST_CLARITY * self._white)))
        clarity, usual = self._step / self._white, round_length(self._step, pending)
        noise.settling = min(noise.settling, usual / 4)
        is_steady = noise.drift * round_length(age, pending) < 1 and noise.settling < 1
        is_brisk = clarity < CLEAR and is_steady and not self._paired
        length = round_length(age, pending, is_brisk)
        if veteran and known.sites[veteran[0]].is_behind:
            # This balances the cost of looking against that of noticing late.
            length = min(length, max(round_length(0, pending), int((age * veteran[1]) ** 0.5)))

        if self._is_blind and any(run.role is Role.PROBE for run in awaited):
            # The widest bounds are at the ends of the range, which is no reason to wait there.
            # These rounds grow fast, so that they do not crowd out the one that is awaited.
            return RoundPlan([], max(length, pending // 2), is_brisk)

        region = Region(self._box, known.sites[known.leader].point, known.cliffs)
        candidates, checks = self._candidates(region), self._checks(region)
        contest = Contest(self._surface, np.vstack([candidates, checks]), known.leader)
        allowed = region.holds(contest.points)
        allowed[: len(self._sites)] &= known.in_use()
        drifting = known.memory.is_drifting and self._step > FIRST_BOLD_STEP
        if drifting:
            # A drift moves the peak a little at a time, and seldom raises a poor region. The model
            # does not know that, so those regions are left to the scouts.
            allowed &= contest.bound(-1) > -NEAR_THE_TOP
        share = 1 if self._paired else BRISK_PROBE_SHARE if is_brisk else PROBE_SHARE
        # Neither drift nor carry-over touches a probe that is played beside the leader.
        felt = RoundNoise() if self._paired else noise
        prober = Prober(contest, allowed, felt, self._white, age, length * share)
        for run in awaited:
            if run.role is Role.PROBE:
                prober.expect(PlannedProbe(run.site, run.length))
        probes = prober.contenders(clarity) + prober.audit(self._pulls)
        if veteran:
            probes.append(prober.scout(veteran[0]))
        # Looks are rarer where a switch is slow to act, and a scout where it costs much and shows
        # little, as in a brisk round. Nor do the short rounds after a change bring more scouts.
        scout, luck, haste = len(candidates), known.rng.uniform(), usual / length / 2
        rarity = max(noise.settling / prober.shortest, haste * drifting)
        cost = SCOUT_COST * self._white * -contest.gain[scout] / usual
        if not is_brisk and luck * max(rarity, haste, cost) < 1:
            probes.append(prober.scout(scout))
            known.scouted += 1
        if luck * rarity < 1:
            probes += map(prober.scout, range(scout + 1, len(contest.points)))

        busy = {site for run in awaited for site in (run.site, run.beside) if site is not None}
        placed = self._place([probe.point for probe in probes], contest, busy)
        probes = [PlannedProbe(placed.get(point, known.leader), steps) for point, steps in probes]
        return RoundPlan(
            [probe for probe in probes if probe.point != known.leader], length, is_brisk
        )

    def _own(self, rows: Floats) -> tuple[Floats, Floats, Mask, Mask]:
        """Each site's own gain and its error, whether it is measured, and whether it may lead."""
        known, pulls = self._known, np.square(rows[:, :-1]).sum(axis=0)
        gains, errors = own_gains(rows, known.leader)
        deviation = max(math.sqrt(self._white), LEAST_NOISE)
        measured = (pulls * self._white > 1e-9) & known.in_use() & (errors < VAGUEST * deviation)
        is_known = measured & (errors < VAGUEST_LEADER)
        if known.memory.age(self._step) >= self._step:
            # While nothing has changed, it need not have been compared with this very leader.
            is_known |= known.in_use() & (pulls * VAGUEST_LEADER**2 > 1)
        return gains * self._spread, errors * self._spread, measured, is_known & (gains > 0)

    def _recall(self, covariance: Floats, step: int, noise: float) -> Floats:
        """The comparisons as they bear on the present, once the latest have been reviewed."""
        known, spread = self._known, self._spread
        if not spread:
            # Nothing but rounding tells the sites apart, so go where least has been tried.
            self._white = 1.0
            rows = known.memory.recall(covariance)
            rows[:, -1] = 0
            return rows
        # The floor keeps the equations solvable where rewards have no noise.
        self._white = max(noise / spread**2, 1e-9 * (1 + step))
        if known.noise.is_sluggish:
            known.memory.hold_still()
        elif known.unreviewed and known.noise.pairs >= _FEW_PAIRS:
            known.unreviewed = False
            # Comparisons err by more than they should where a switch is slow to act, or where the
            # level wanders enough to raise false alarms.
            caution = max(1, known.noise.settling / 3, known.watch.false_alarms / 1.5)
            white = max(self._white, LEAST_CHANGE**2) * caution
            # A cliff that is not yet located fits no smooth curve, which must not start a drift.
            misfit = not known.memory.pace and not all(each.is_sheer for each in known.cliffs)
            signal = (covariance + misfit * _MISFIT * np.eye(len(covariance))) / white
            is_clear = step / self._white >= CLEAR
            if known.memory.review(step, signal, spread * math.sqrt(white), is_clear):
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

    def _elect(self) -> None:
        """Hand the lead to the site that is most surely ahead, by the curve and its own rewards."""
        known, spread = self._known, self._spread
        contest = Contest(self._surface, self._sites, known.leader)
        electable = self._proven & self._reach().holds(self._sites)
        margins = np.where(electable, contest.bound(-LEAD_MARGIN), 0)
        # Only comparisons with the leader whose rewards shifted can show why they did.
        if margins.max() > NEGLIGIBLE and not known.memory.awaits_check:
            known.leader = best = int(margins.argmax())
            known.watch.follow(
                contest.gain.item(best) * spread, contest.variance.item(best) * spread**2
            )
            contest.follow(best)
        if self._closed is not self._surface:
            contest = Contest(self._closed, self._sites, known.leader)
        is_told = spread and self._has_closed
        for place, site in enumerate(known.sites):
            site.gain = contest.gain.item(place) * spread
            site.variance = contest.variance.item(place) * spread**2 if is_told else None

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
        # A cliff that begins far below the leader is not what holds it back.
        near = [each for each in known.cliffs if known.sites[each.foot].gain > -2 * each.drop]
        brinks = [point for cliff in near for point in cliff.lookouts(self._sites)]
        starts = (
            [self._sites[known.start]] if known.is_start_stale and known.start is not None else []
        )
        starts = [start for start in starts if region.holds(start[None])[0]]
        points = cube.snap(self._box, np.array([scout, *brinks, *starts]))
        others = np.unique(points[1:][self._reach().holds(points[1:])], axis=0)
        return np.vstack([points[0].clip(region.low, region.high), others])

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
