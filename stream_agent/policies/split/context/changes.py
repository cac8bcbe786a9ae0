"""Notices that one arm has changed for one value of a feature, and when an outage has ended.

Each value and arm has a cumulative sum of evidence (Page, 1954) for each of three changes in the
odds of a reward. The value is judged against the arm's other requests of the same batch, so that a
change of the whole arm raises no alarm here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_agent.policies.split.context.batch import Batch
from stream_agent.policies.split.context.noise import Noise
from stream_agent.policies.split.context.outage import SHIFT, Outage, evidence
from stream_agent.policies.split.context.term import Term
from stream_agent.stats.arrays import Floats, Ints, Mask

MOST_OUTAGES = 64

_SHIFTS = np.array([SHIFT, -1.0, 1.2])
"""In the logarithm of the odds: an outage, a fall and a rise."""

_OUTAGE, _LOST = 0, len(_SHIFTS)
"""Places among a cell's alarms. The last holds the errors since an outage was first suspected."""

_ALARM = 11.0
_SURPRISE = 3.0
"""In standard deviations."""

_LEAST_RECORD = 30
"""In trials. Until an arm has had so many for a value, poor rewards there may be its usual ones."""

_LEAST_DISPERSION = 0.25
"""Steady rewards prove more than rewards of 0 and 1, but one outlier must raise no alarm."""


class Expectation(NamedTuple):
    """What was expected of each row of a batch."""

    batch: Batch
    expected: Floats
    doubts: Floats
    """The variance of each row's expectation, apart from its arm's level."""
    level_doubts: Floats
    noise: Noise

    def firmness(self, rows: Mask) -> Floats:
        """The trials that each arm's level is worth: few, if these rows plainly contradict it."""
        batch, errors, largest = self.batch, self._errors(rows), np.zeros(self.batch.width)
        counts = np.maximum(batch.by_arm(batch.counts * rows), 1)
        # One trial proves no move. A rare arm's trials come singly, and if each were taken for one,
        # they would teach neither its effects nor its variance.
        np.maximum.at(largest, batch.arms, abs(errors) / np.maximum(batch.counts, 1))
        variances = np.maximum(self.noise.variances, largest**2 / counts)
        explicable = (variances + batch.by_arm(self.doubts * batch.counts * rows)) / counts
        surprises = (batch.by_arm(errors) / counts) ** 2 - _SURPRISE**2 * explicable
        return variances / np.maximum(self.level_doubts, surprises)

    def moves(self, rows: Mask) -> Floats:
        """How far each arm's level has moved, by these rows."""
        trials = self.batch.by_arm(self.batch.counts * rows) + self.firmness(rows)
        return (self.batch.by_arm(self._errors(rows)) / trials).clip(-1, 1)

    def _errors(self, rows: Mask) -> Floats:
        return (self.batch.totals - self.batch.counts * self.expected) * rows


class Watch:
    """Goes through one batch, and changes the list of outages and the terms that it is given."""

    def __init__(self, outages: list[Outage], arms: Sequence[str], forecast: Expectation) -> None:
        self._outages, self._arms, self._forecast = outages, arms, forecast
        self.ordinary: Mask = np.ones(len(forecast.expected), bool)
        """The rows that belong to no outage."""

    def follow_outages(self, down: Mask) -> None:
        """Give the outages their trials, and end those that are over. `down` marks whole arms."""
        for outage in self._outages:
            self._teach(outage)
        self._outages[:] = [outage for outage in self._outages if not outage.is_over]
        self.ordinary &= ~down[self._forecast.batch.arms]

    def find_changes(self, features: Sequence[tuple[Term, Ints]]) -> None:
        """Act on the alarms of these terms, each with the row in it of each row of the batch.

        Failures in one country are also failures of its cards and its sizes. So only the strongest
        alarm is believed, and the batch is then judged again without the rows that raised it.
        """
        unexplained, arms = self.ordinary.copy(), self._forecast.batch.arms
        while True:
            firmness = self._forecast.firmness(unexplained)
            tables = [self._alarms(term, rows, unexplained, firmness) for term, rows in features]
            strengths = [table[:, :, :_LOST].max() for table in tables]
            # More features give luck more chances.
            if max(strengths) < _ALARM + math.log(len(features)):
                break
            loudest = strengths.index(max(strengths))
            (term, rows), alarms = features[loudest], tables[loudest][:, :, :_LOST]
            row, arm, kind = map(int, np.unravel_index(alarms.argmax(), alarms.shape))
            unexplained &= (rows != row) | (arms != arm)
            if kind == _OUTAGE and len(self._outages) < MOST_OUTAGES:
                self._open(term, row, arm)
            else:
                term.forget(row, arm)
            for term, _ in features:
                term.alarms[:, arm] = 0.0
        for (term, _), table in zip(features, tables, strict=True):
            term.alarms = table

    def _alarms(self, term: Term, rows: Ints, judged: Mask, firmness: Floats) -> Floats:
        """The term's alarms, if the judged rows are added to them."""
        batch, expected, doubts, _, noise = self._forecast
        height, trials = len(term.counts), batch.counts * judged
        counts = batch.by_cell(rows, height, trials)
        totals = batch.by_cell(rows, height, batch.totals * judged)
        errors = totals - batch.by_cell(rows, height, trials * expected)
        others = counts.sum(0) - counts + firmness
        moved = (errors.sum(0) - errors) / others
        counts[0] = 0.0
        cells = np.nonzero(counts)
        arms, count, total = cells[1], counts[cells], totals[cells]
        usual = (total - errors[cells]) / count + moved[cells]
        # Many trials against a forecast that is itself in doubt prove no more than that allows.
        doubt = batch.by_cell(rows, height, trials * doubts)[cells] / noise.variances[arms]
        dispersions = np.maximum(noise.dispersions[arms], _LEAST_DISPERSION)
        bottoms = noise.bottoms[arms]
        has_record = term.counts[cells] >= _LEAST_RECORD
        worth = has_record / ((1 + count / others[cells] + doubt) * dispersions)
        alarms = term.alarms.copy()
        seen = alarms[cells]
        seen[:, :_LOST] += worth[:, None] * evidence(count, total, usual, bottoms, _SHIFTS)
        seen[:, :_LOST] = np.maximum(seen[:, :_LOST], 0)
        seen[:, _LOST] = np.where(seen[:, _OUTAGE] > 0, seen[:, _LOST] + errors[cells], 0.0)
        alarms[cells] = seen
        return alarms

    def _open(self, term: Term, row: int, arm: int) -> None:
        # The first failures came before the alarm, and were learned as the value's usual reward.
        term.sums[row, arm] -= term.alarms[row, arm, _LOST]
        term.solve()
        played = term.counts[row] + 1
        stake, key = float(played[arm] / played.sum()), list(term.rows)[row - 1]
        self._outages.append(Outage(self._arms[arm], term.features[0], key, stake))
        self._teach(self._outages[-1])

    def _teach(self, outage: Outage) -> None:
        batch, expected = self._forecast.batch, self._forecast.expected
        within = outage.within(batch.columns)
        outage.requests += float(batch.counts.dot(within))
        arm = self._arms.index(outage.arm)
        own = within & self.ordinary & (batch.arms == arm)
        if own.any():
            counts, total = batch.counts[own], float(batch.totals[own].sum())
            bottom = float(self._forecast.noise.bottoms[arm])
            outage.add(float(counts.sum()), total, float(counts.dot(expected[own])), bottom)
            self.ordinary &= ~own
