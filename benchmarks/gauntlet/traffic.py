"""Sends a player traffic as tallies, and notes what its weights were due to earn.

An arm's level is its chance of success or, for graded rewards, its mean. Both are before scaling.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks.gauntlet.load import Limit
from benchmarks.gauntlet.players import Floats, Ints, Player, Tallies


@dataclass(frozen=True)
class Payout:
    """A success pays 1, or an exponential amount. A graded reward is lognormal about the level."""

    kind: Literal["successes", "amounts", "graded"] = "successes"
    scale: float = 1
    spread: float = 0.3

    def draw(self, rng: np.random.Generator, counts: Ints, levels: Floats) -> tuple[Floats, Floats]:
        """Each arm's sum, and sum of squares."""
        paid = counts if self.kind == "graded" else rng.binomial(counts, levels)
        if self.kind == "successes":
            return (sums := paid.astype(float)), sums
        arms = np.repeat(np.arange(len(paid)), paid)
        if self.kind == "amounts":
            values = rng.exponential(self.scale, len(arms))
        else:
            noise = rng.lognormal(-(self.spread**2) / 2, self.spread, len(arms))
            values = self.scale * levels[arms] * noise
        return np.bincount(arms, values, len(paid)), np.bincount(arms, values**2, len(paid))


SUCCESSES = Payout()


class Delay(NamedTuple):
    """A trial's result takes its arm's lag, in steps, from a row of `lags` that is drawn evenly.

    With `amends`, the trial is reported at once as 0, and what it pays follows with a count of 0.
    """

    lags: Ints
    amends: bool

    @classmethod
    def exponential(cls, means: Sequence[float], rows: int, *, amends: bool) -> "Delay":
        quantiles = -np.log(1 - (np.arange(rows) + 0.5) / rows)
        return cls(np.outer(quantiles / quantiles.mean(), means).round().astype(int), amends)


class Trace(NamedTuple):
    """For each step, the mean weights, and the level that a request was due to earn."""

    weights: Floats
    earned: Floats

    def steps_to_lead(self, arm: int) -> float:
        """Until the arm has most of the traffic for ten steps in a row. Infinite if never."""
        held = np.convolve(self.weights[:, arm] > 0.5, np.ones(10))
        return float(np.argmax(held == 10) - 9) if (held == 10).any() else np.inf


class Traffic:
    """One run. With `slopes`, an arm's level is multiplied by 1 − slope × share."""

    def __init__(
        self,
        player: Player,
        payout: Payout = SUCCESSES,
        *,
        limit: Limit | None = None,
        slopes: Floats | None = None,
        delay: Delay | None = None,
    ) -> None:
        self.player, self.payout = player, payout
        self.limit, self.slopes, self.delay = limit, slopes, delay
        self.rng = np.random.default_rng([player.setup.seed, 2])
        self.step = 0
        self._due: defaultdict[int, list[tuple[Any, Tallies]]] = defaultdict(list)
        self._in_flight: list[tuple[Any, Tallies]] = []

    def hold(self, levels: Sequence[float], steps: int, trials: int = 200, parts: int = 1) -> Trace:
        return self.play(np.broadcast_to(levels, (steps, len(levels))), trials, parts)

    def play(self, levels: Floats, trials: int | Ints = 200, parts: int = 1) -> Trace:
        """Go on for a step a row.

        With several `parts`, results come that often, so that a step can end early. A call then
        takes as long as a part, and the next part has been sent before its results are known.
        """
        trace = Trace(np.zeros(levels.shape), np.zeros(len(levels)))
        for row, size in enumerate(np.broadcast_to(trials, len(levels)).tolist()):
            for part in range(parts):
                self.player.now = self.step + (part + 0.5) / parts
                earlier = len(self._in_flight)
                if count := (size + part) // parts:
                    weights, earned = self._send(count, levels[row])
                    trace.weights[row] += count / size * weights
                    trace.earned[row] += count / size * earned
                for _ in range(earlier if parts > 1 else len(self._in_flight)):
                    self.player.tally(*self._in_flight.pop(0))
            for receipt, tallies in self._due.pop(self.step, ()):
                self.player.tally(receipt, tallies)
            self.step += 1
        return trace

    def _send(self, size: int, levels: Floats) -> tuple[Floats, float]:
        weights = self.player.weigh()
        served = counts = self.rng.multinomial(size, weights)
        if self.slopes is not None:
            levels = levels * (1 - self.slopes * weights)
        if self.limit:
            served = self.limit.serve(self.player.now, counts, levels)
        receipt = self.player.receipt(counts)
        if self.delay:
            self._send_late(self.delay, receipt, counts, served, levels)
        else:
            results = self.payout.draw(self.rng, served, levels)
            self._in_flight.append((receipt, Tallies(counts, *results)))
        # What a limit refuses depends on the very draw, so there the weights cannot stand for it.
        return weights, served.dot(levels) / size if self.limit else weights.dot(levels)

    def _send_late(
        self, delay: Delay, receipt: Any, counts: Ints, served: Ints, levels: Floats
    ) -> None:
        at_once = counts if delay.amends else counts - served
        if at_once.any():
            self._in_flight.append((receipt, Tallies(at_once, *np.zeros((2, len(counts))))))
        rows = len(delay.lags)
        shares = self.rng.multinomial(served, np.full(rows, 1 / rows)).T
        drawn = self.payout.draw(self.rng, shares.ravel(), np.tile(levels, rows))
        sums, squares = (each.reshape(shares.shape) for each in drawn)
        if delay.amends:
            shares = np.zeros_like(shares)
        for lag in set(delay.lags[(shares > 0) | (sums > 0)].tolist()):
            tallies = (np.sum(each, 0, where=delay.lags == lag) for each in (shares, sums, squares))
            # An amendment must not overtake its trial.
            self._due[self.step + max(lag, delay.amends)].append((receipt, Tallies(*tallies)))
