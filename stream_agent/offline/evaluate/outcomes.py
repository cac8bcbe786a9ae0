"""A guess of what each arm would have paid for each request of a log.

The guess is the arm's mean, plus effects of the context, plus a level that follows time. Weights
correct its errors, so it need not be right, but the better it is the narrower the intervals. The
level is forecast from earlier rows only, as later ones were routed by what these rows showed.
"""

import numpy as np

from stream_agent.offline.read.rows import Codes, Column, Log, stretch_of_rows
from stream_agent.stats.arrays import Floats

_MOST_STRETCHES, _MOST_CELLS = 8192, 1_000_000
_HALF_LIVES = np.array([0.5, 2, 8, 32, 128, 512])
_PRIORS = np.array([1, 10, 100])
"""How many trials it takes for an effect to be half believed."""
_CONTEXT_PRIOR = 20


class Outcomes:
    """`errors` has, for each row, its rewards less the guess for its arm."""

    def __init__(self, log: Log, weights: Column) -> None:
        self._log = log
        stood_for = log.tabulate(None, weights, log.counts)[0]
        sums = log.tabulate(None, weights, log.totals)[0]
        overall = np.full_like(sums, log.totals.sum() / log.trials)
        self._means: Floats = np.divide(sums, stood_for, out=overall, where=stood_for > 0)
        self.errors: Floats = log.totals.copy()
        self._effects: list[tuple[Codes, Floats]] = []
        self._subtract(np.broadcast_to(np.uint8(0), len(log)), self._means[None])
        for groups in log.groupings():
            self._explain(groups, _context_effects(*self._tables(groups)))
        parts = min(len(log) // 10, _MOST_STRETCHES, _MOST_CELLS // len(log.arms))
        stretches = stretch_of_rows(np.unique(log.cut(parts)))
        self._explain(stretches, self._levels(*self._tables(stretches)))

    def guess(self, rows: Codes | slice) -> Floats:
        """A row for each of those rows, and a column for each arm."""
        return np.asarray(self._means + sum(table[groups[rows]] for groups, table in self._effects))

    def _tables(self, groups: Codes) -> tuple[Floats, Floats]:
        log = self._log
        return log.tabulate(groups, self.errors), log.tabulate(groups, log.counts)

    def _explain(self, groups: Codes, effects: Floats) -> None:
        self._effects.append((groups, effects))
        self._subtract(groups, effects)

    def _subtract(self, groups: Codes, effects: Floats) -> None:
        log = self._log
        for rows in log.chunks():
            self.errors[rows] -= log.counts[rows] * effects[groups[rows], log.picks[rows]]

    def _levels(self, sums: Floats, counts: Floats) -> Floats:
        """What moves all arms alike, and then what moves each alone."""
        noise = float(self.errors @ self.errors) / self._log.trials
        common = _forecast(sums.sum(1, keepdims=True), counts.sum(1, keepdims=True), noise)
        return common + _forecast(sums - counts * common, counts, noise)


def _context_effects(sums: Floats, counts: Floats) -> Floats:
    """An effect of each group on all arms, and a further one on each arm.

    The arms' means are refitted with the first, or an arm that got only hard requests would be
    blamed for them.
    """
    arms = np.zeros(sums.shape[1])
    for _ in range(200):
        common = (sums - counts * arms).sum(1, keepdims=True) / (counts.sum(1, keepdims=True) + 1)
        arms = (sums - counts * common).sum(0) / (counts.sum(0) + 1)
    shared = common + arms
    return np.asarray(shared + (sums - counts * shared) / (counts + _CONTEXT_PRIOR))


def _forecast(sums: Floats, counts: Floats, noise: float) -> Floats:
    """For each stretch and column, a moving average of the stretches before it.

    The memory is the one that forecasts best. If none plainly beats 0, that is the forecast.
    """
    kept = (0.5 ** (1 / _HALF_LIVES))[:, None, None]
    both = np.stack([sums, counts], axis=1)
    past = np.zeros((len(sums), len(kept), 2, sums.shape[1]))
    for stretch in range(1, len(sums)):
        past[stretch] = kept * past[stretch - 1] + both[stretch - 1]
    best, most_saved = np.zeros_like(sums), 10 * noise
    for memory in range(len(kept)):
        for prior in _PRIORS:
            forecast = past[:, memory, 0] / (past[:, memory, 1] + prior)
            saved = float((forecast * (2 * sums - counts * forecast)).sum())
            if saved > most_saved:
                best, most_saved = forecast, saved
    return best
