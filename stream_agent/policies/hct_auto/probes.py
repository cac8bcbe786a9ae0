"""Which points a round compares with the leader, and for how long.

Most probes go where the upper confidence bound is highest. Three more guard against the model
being wrong: a bold probe, an audit and a scout.
"""

import math

from stream_agent.policies.hct_auto.evidence import RoundNoise
from stream_agent.policies.hct_auto.rounds import PlannedProbe
from stream_agent.policies.hct_auto.surface import NEGLIGIBLE, Contest
from stream_agent.stats.arrays import Floats, Mask

MAX_PROBES = 8
PROBE_SHARE, BRISK_PROBE_SHARE = 0.4, 0.7
"""No further probe is planned once this part of the round is taken."""
NEW_SITE_DISCOUNT = 0.8
"""Sites are few, so a new one must promise clearly more than an old one."""
FIRST_BOLD_STEP = 300
"""Before this the bounds are wide anyway."""
AUDIT_SURPRISE = 1.8


def shortest_probe(age: int) -> int:
    return max(1, int(0.8 * age**0.25))


class Prober:
    """Plans one round's probes. `white` is the white noise's variance in the contest's units.

    `age` is the number of steps for which the curve has held still, and `allowed` marks the points
    that may be probed.
    """

    def __init__(
        self,
        contest: Contest,
        allowed: Mask,
        noise: RoundNoise,
        white: float,
        age: int,
        budget: float,
    ) -> None:
        self._contest = contest
        self._allowed = allowed
        self._noise = noise
        self._white = white
        self._age = age
        self._budget = budget
        self.shortest = shortest_probe(age)
        # Past this length a run gains more error from drift than it loses from white noise.
        self._steady = 1.5 / math.sqrt(noise.drift) if noise.drift else math.inf
        self._longest = min(self._steady, 2 * self._budget / MAX_PROBES)

    def expect(self, probe: PlannedProbe) -> None:
        """Count on a probe whose rewards are still to come."""
        self._contest.expect(probe.point, self._white * self._noise.error(probe.steps))

    def contenders(self, clarity: float) -> list[PlannedProbe]:
        """The points with the highest upper bounds, each once the ones before are counted on.

        While the `clarity` is low, wide bounds would only send probes all over the range.
        """
        contest = self._contest
        deviations = min(1.5 + 0.05 * math.log(self._age), 0.3 + 0.13 * math.log1p(clarity))
        budget = self._budget
        probes: list[PlannedProbe] = []
        for turn in range(MAX_PROBES):
            # A peak can be sharper than the rest of the curve suggests: so one short, bold probe.
            bold = turn == 0 and self._age > FIRST_BOLD_STEP
            bounds = contest.bound(2 * deviations if bold else deviations)
            bounds[len(contest.surface.sites) :] *= NEW_SITE_DISCOUNT
            bounds[~self._allowed] = 0
            point = int(bounds.argmax())
            if budget <= 0 or bounds[point] <= NEGLIGIBLE:
                break
            # About as many steps as halve the variance.
            steps = self._within_limits(self._white / max(contest.variance[point], NEGLIGIBLE**2))
            probe = PlannedProbe(point, min(steps, 4 * self.shortest) if bold else steps)
            self.expect(probe)
            self._join(probes, probe)
            budget -= probe.steps + int(self._noise.settling)
        return probes

    def audit(self, pulls: Floats) -> list[PlannedProbe]:
        """A lightly tried site that paid more than the curve allows, and may be a narrow peak."""
        surprise, excess = self._contest.surface.misfits()
        hopeless = self._contest.gain[: len(excess)] + excess < 0
        surprise[hopeless | ~self._allowed[: len(excess)] | (pulls > 30 * self.shortest)] = 0
        site = int(surprise.argmax())
        if surprise[site] <= AUDIT_SURPRISE:
            return []
        return [PlannedProbe(site, self._within_limits(2 * pulls[site]))]

    def scout(self, point: int) -> PlannedProbe:
        """A look at a point whatever the model says, long enough to notice if it is a rival."""
        gap = max(abs(self._contest.gain[point]), NEGLIGIBLE)
        return PlannedProbe(point, max(1, int(min(self.shortest, 9 * self._white / gap**2))))

    def _within_limits(self, steps: float) -> int:
        return max(self.shortest, int(min(self._longest, steps)))

    def _join(self, probes: list[PlannedProbe], probe: PlannedProbe) -> None:
        """Lengthen an earlier probe of the same point if drift allows, which saves two switches."""
        for index, earlier in enumerate(probes):
            if earlier.point == probe.point and earlier.steps + probe.steps <= self._steady:
                probes[index] = PlannedProbe(probe.point, earlier.steps + probe.steps)
                return
        probes.append(probe)
