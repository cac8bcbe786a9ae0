"""Comparisons made at different times, and what they say of the curve as it is now.

The curve is taken to renew itself: between two moments its heights keep a correlation of exp(−d).
The distance d grows at a steady `pace`, and by a jump wherever the curve changed suddenly. The
latest rounds are kept apart, so that the pace and the jumps can be chosen by their likelihood, and
chosen again as evidence comes in. Older rounds are merged. While the curve holds still d is 0, and
nothing is forgotten.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.hct_auto.evidence import Comparisons
from stream_agent.stats.arrays import Floats

RECENT_ROWS, RECENT_ROUNDS = 64, 32
"""Rounds are kept apart until they hold this many comparisons, or there are this many."""
JUMPS = (0.0, 0.2, 0.7, 3.0)
"""The distances that a jump may have. The curve keeps 100%, 82%, 50% or 5% of its shape."""
LIKELY_JUMP = JUMPS[2]
# Costs are in nats: how much likelier a change must make the evidence before it is believed.
JUMP_COST = 8.0
PACE_COST = 1.5
"""Low, as a drift that is wrongly believed dies away, and one that is missed is dear."""
PROOF = 15.0
SUSPICION = 4.0
"""A round that a jump would explain this much better is followed by a check."""
CHECK_ROUNDS = 2
"""After an alarm a jump is assumed for so many rounds, which makes them look at the whole curve."""
HORIZON = 0.06
"""The search is never older than the time in which the curve moves this far."""
PACE_MEMORY = 2000
"""The pace takes at least so many steps to fall by a factor of e."""
_FASTEST, _YOUNGEST = 0.003, 120


class Finding(Struct, array_like=True, gc=False):
    """What one round showed. `jump` lies just before it, and is believed only at its `cost`."""

    step: int = 0
    comparisons: Comparisons = field(default_factory=Comparisons)
    jump: float = 0.0
    cost: float = JUMP_COST
    assumed: int = 0
    """The rounds for which the jump still stands whatever the evidence says."""
    proven: float = 0.0
    """The jump is never again taken to be less than this."""


class CurveMemory(Struct, array_like=True):
    """The findings, oldest first. The first of them is all older ones merged.

    In its methods `signal` is the prior covariance of the sites' heights over the white noise's
    variance, and `deviation` is the white noise's standard deviation.
    """

    findings: list[Finding] = field(default_factory=lambda: [Finding()])
    pace: float = 0.0
    born: int = 0

    def age(self, step: int) -> int:
        """For how many steps the curve has been much as it is now."""
        jumps = [finding.step for finding in self.findings if finding.jump]
        return max(1, step - max([self.born, *jumps]))

    @property
    def awaits_check(self) -> bool:
        """Whether nothing has been compared since an alarm."""
        return bool(self.findings[-1].assumed) and not self.findings[-1].comparisons.count

    @property
    def is_drifting(self) -> bool:
        """Whether the curve is moving, and has not jumped of late."""
        return self.pace > 0 and not any(finding.jump for finding in self.findings[-8:])

    def add(self, finding: Finding) -> None:
        """Take in a round, in its place: rounds may finish out of order."""
        self.findings.append(finding)
        self.findings[1:] = sorted(self.findings[1:], key=lambda each: each.step)
        finding.step = max(finding.step, self.findings[0].step)

    def suspect(self, step: int, cost: float) -> None:
        """The curve may have jumped at this step."""
        self.add(Finding(step, jump=LIKELY_JUMP, cost=cost, assumed=CHECK_ROUNDS))

    def forget(self, site: int) -> None:
        for finding in self.findings:
            finding.comparisons = finding.comparisons.without(site)

    def hold_still(self) -> None:
        """Take back the changes that are still under review."""
        self.pace = 0.0
        for finding in self.findings:
            finding.jump, finding.assumed = finding.proven, 0

    def discount(self, factor: float, sites: int) -> None:
        """Trust everything so far less, and with it any change that it seemed to show."""
        self.hold_still()
        for finding in self.findings:
            rows = finding.comparisons.rows(sites) * math.sqrt(factor)
            finding.comparisons = Comparisons.of_rows(rows)

    def review(self, step: int, signal: Floats, deviation: float, is_clear: bool) -> bool:
        """Choose the jumps and the pace anew. Returns whether a suspected jump was borne out.

        Until the curve is clear of the noise, no change is cheap: noise would pass for one, and
        what little is known is soon outweighed without it.
        """
        account = _Account(self.findings, signal)
        known: dict[bytes, float] = {}
        least_cost = 0.0 if is_clear else JUMP_COST

        def score() -> float:
            """How likely the evidence is under the jumps and the pace as they stand."""
            distances = self._distances()
            if (key := distances.tobytes()) not in known:
                known[key] = account.likelihood(distances, deviation)
            costs = sum(max(each.cost, least_cost) for each in self.findings if each.jump)
            return known[key] - costs - max(PACE_COST, least_cost) * (self.pace > 0)

        confirmed = False
        for finding in self.findings[1:]:
            checked = finding.assumed == 1
            finding.assumed = max(0, finding.assumed - 1)
            if finding.jump and not finding.assumed:
                self._review_jump(finding, score)
                confirmed |= checked and finding.jump > 0
        self._review_pace(score)
        if self.pace:
            self.born = max(self.born, step - max(_YOUNGEST, int(HORIZON / self.pace)))

        newest = self.findings[-1]
        if len(self.findings) > 2 and not any(each.jump for each in self.findings[-4:]):
            without, newest.jump = score(), LIKELY_JUMP
            if score() + newest.cost > without + SUSPICION:
                newest.assumed = 1
            else:
                newest.jump = 0.0
        return confirmed

    def _review_jump(self, finding: Finding, score: Callable[[], float]) -> None:
        """Give a jump its likeliest size, unless a faster drift explains it as well."""
        rivals = [(jump, self.pace) for jump in JUMPS if jump >= finding.proven]
        if not finding.proven:
            rivals.append((0.0, min(_FASTEST, self.pace + finding.jump / self._span())))
        scores = {}
        for finding.jump, self.pace in rivals:
            scores[finding.jump, self.pace] = score()
        finding.jump, self.pace = likeliest = max(scores, key=scores.__getitem__)
        # The shape is being fitted to the new curve, and will soon misjudge what came before.
        without = [value for (jump, _), value in scores.items() if not jump]
        if without and scores[likeliest] > max(without) + PROOF:
            finding.proven = finding.jump

    def _review_pace(self, score: Callable[[], float]) -> None:
        pace, span = self.pace, self._span()
        scores = {}
        for self.pace in (pace / 2, pace * 2) if pace else (0.0, 0.03 / span, 0.3 / span):
            scores[self.pace] = score()
        if pace:
            # Small moves up the likelihood average over more rounds than are kept apart.
            slope = scores[pace * 2] - scores[pace / 2]
            # A drift that has paused is likely to go on, so the pace falls only slowly.
            fall = (self.findings[-1].step - self.findings[-2].step) / PACE_MEMORY
            # Without evidence it does fall, by time as well as by round, or a false one would stay.
            pace *= math.exp(max(-fall, -0.7, min(0.7, 0.2 * slope - max(0.02, fall / 2))))
        else:
            pace = max(scores, key=scores.__getitem__)
        self.pace = min(pace, _FASTEST) if pace * span > 0.005 else 0.0

    def _span(self) -> int:
        return max(1, self.findings[-1].step - self.findings[0].step)

    def recall(self, signal: Floats) -> Floats:
        """Rows of comparisons that say of the present curve what all the findings do."""
        findings = self.findings
        while len(findings) > RECENT_ROUNDS or (
            sum(each.comparisons.count for each in findings[1:]) > RECENT_ROWS
        ):
            rows = _Account(findings[:2], signal).carried(self._distances()[:2])
            if findings[1].jump:
                self.born = max(self.born, findings[1].step)
            findings[:2] = [Finding(findings[1].step, Comparisons.of_rows(rows))]
        return _Account(findings, signal).carried(self._distances())

    def _distances(self) -> Floats:
        """How far the curve had moved by the time of each finding."""
        steps, jumps = np.array([(each.step, each.jump) for each in self.findings]).T
        distances: Floats = self.pace * (steps - steps[0]) + jumps.cumsum()
        return distances


class _Account:
    """The rows of some findings, to be weighed under one history of the curve or another."""

    def __init__(self, findings: Sequence[Finding], signal: Floats) -> None:
        self._rows = np.vstack([each.comparisons.rows(len(signal)) for each in findings])
        self._counts = [each.comparisons.count for each in findings]
        self._shared = self._rows[:, :-1] @ signal @ self._rows[:, :-1].T

    def likelihood(self, distances: Floats, deviation: float) -> float:
        """The logarithm of how likely the rows' values are, up to a constant."""
        count = len(self._rows)
        # The last row of this matrix's Cholesky factor is the whitened values.
        bordered = np.empty((count + 1, count + 1))
        bordered[:-1, :-1] = self._covariance(_kept(distances))
        bordered[-1, :-1] = bordered[:-1, -1] = values = self._rows[:, -1] / deviation
        bordered[-1, -1] = 2 * values @ values + 1
        factor = np.linalg.cholesky(bordered)
        misfit = float(factor[-1, :-1] @ factor[-1, :-1])
        # If all the evidence scatters more than it should, the noise is at fault and not the curve.
        scale = max(1.0, misfit / max(1, count))
        spread = float(np.log(factor.diagonal()[:-1]).sum())
        return -(misfit / scale + count * math.log(scale)) / 2 - spread

    def carried(self, distances: Floats) -> Floats:
        """The rows as they bear on the curve at the last finding: the change since is noise."""
        if distances[0] == distances[-1]:
            return self._rows
        kept = _kept(distances)
        rows = self._rows.copy()
        rows[:, :-1] *= kept[-1].repeat(self._counts)[:, None]
        noise = self._covariance(kept - np.outer(kept[-1], kept[-1]))
        return np.linalg.solve(np.linalg.cholesky(noise), rows).astype(float, copy=False)

    def _covariance(self, by_finding: Floats) -> Floats:
        by_row = by_finding.repeat(self._counts, axis=0).repeat(self._counts, axis=1)
        covariance: Floats = self._shared * by_row + np.eye(len(by_row))
        return covariance


def _kept(distances: Floats) -> Floats:
    kept: Floats = np.exp(-np.abs(np.subtract.outer(distances, distances)))
    return kept
