"""Scores ways of choosing arms against a log: each fixed arm, an even split, and any other."""

from itertools import pairwise

import numpy as np

from stream_agent.offline.evaluate.outcomes import Outcomes
from stream_agent.offline.read.rows import Column, Log, stretch_of_rows
from stream_agent.stats.arrays import Floats
from stream_agent.stats.estimates import STRETCHES, Bounds, Score

_LEVELS = 60
_GUESSES_AT_ONCE = 2_000_000


class Scorer:
    """The sums of a log that every estimate needs, by stretch of time and by arm."""

    def __init__(self, log: Log, weights: Column) -> None:
        self.log, self.weights = log, weights
        self.outcomes = Outcomes(log, weights)
        self.edges = log.cut(STRETCHES)
        stretches = stretch_of_rows(self.edges)
        self.counts = log.tabulate(stretches, log.counts)
        self.totals = log.tabulate(stretches, log.totals)
        self.bounds = Bounds(log.reward_range(), self._levels())
        self._requests = self.counts.sum(axis=1)
        self._errors = log.tabulate(stretches, weights, self.outcomes.errors)
        self._weights = log.tabulate(stretches, weights, log.counts)
        self._squares = log.tabulate(None, weights, weights, log.counts)[0]
        self._guesses = np.array([self._guessed(*ends) for ends in pairwise(self.edges.tolist())])

    def arms(self) -> dict[str, Score]:
        """Playing one arm always, for each arm."""
        sums = self._guesses.T, self._errors.T, self._weights.T, self._squares.tolist()
        return {
            arm: Score(self._requests, guesses, errors, weights, squares, self.bounds)
            for arm, guesses, errors, weights, squares in zip(self.log.arms, *sums, strict=True)
        }

    def uniform(self) -> Score:
        sums = (table.mean(axis=1) for table in (self._guesses, self._errors, self._weights))
        guesses, errors, weights = sums
        squares = self._squares.sum() / len(self.log.arms) ** 2
        return Score(self._requests, guesses, errors, weights, squares, self.bounds)

    def logged(self) -> Score:
        """What was really earned."""
        requests, errors = self._requests, np.add.reduceat(self.outcomes.errors, self.edges[:-1])
        guesses = self.totals.sum(axis=1) - errors
        return Score(requests, guesses, errors, requests, requests.sum(), self.bounds)

    def plain(self) -> tuple[float, float] | None:
        """An even split by inverse probability weighting, and by its self-normalised form."""
        log = self.log
        if log.chances is None or np.isnan(log.chances).any():
            return None
        weights = 1 / log.chances
        total = float(log.tabulate(None, weights, log.totals).sum())
        stood_for = float(log.tabulate(None, weights, log.counts).sum())
        return total / len(log.arms) / log.trials, total / stood_for

    def _guessed(self, start: int, stop: int) -> Floats:
        piece = _GUESSES_AT_ONCE // len(self.log.arms)
        pieces = (slice(at, min(stop, at + piece)) for at in range(start, stop, piece))
        return np.asarray(sum(self.log.counts[rows] @ self.outcomes.guess(rows) for rows in pieces))

    def _levels(self) -> tuple[float, float]:
        """The worst and the best that any arm has done for a while, less what luck explains."""
        starts = np.unique(np.arange(_LEVELS) * len(self.counts) // _LEVELS)
        counts, totals = (np.add.reduceat(table, starts) for table in (self.counts, self.totals))
        counts, totals = counts[counts > 0], totals[counts > 0]
        overall, errors = totals.sum() / counts.sum(), self.outcomes.errors
        luck = float(errors @ errors) / counts.sum() / counts
        gaps = totals / counts - overall
        real = max(0.0, float(np.average(gaps**2 - luck, weights=np.sqrt(counts))))
        believed = real / np.maximum(real + luck, 1e-300)
        levels, doubts = overall + believed * gaps, 2 * np.sqrt(believed * luck)
        return float((levels - doubts).min()), float((levels + doubts).max())
