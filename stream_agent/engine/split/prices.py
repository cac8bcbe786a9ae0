"""Prices keep the traffic within its limits: constraints, budgets and share guards alike.

A limit is on the mean over all traffic of something that each arm uses. An arm's score is its
forecast of the objective, less the price of all that it uses, and traffic goes by those scores as
it does in a model. So a dear arm keeps the requests for which it leads most.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_agent.stats.arrays import Floats
from stream_agent.stats.simplex import best_mixture

_ROUNDS, _MOST_TRIES, _DEAREST = 4, 50, 1e5
_CLOSE = 0.001
_MOST_COLUMNS = 10
_CRUMB = 1e-9


class Market(NamedTuple):
    """`means` and `variances` are forecasts by measure, arm and context.

    A *score* has a factor for each measure and arm. `objective` is one, and so is each limit's
    use, in `uses`. The limits come in the order in which they are to be kept.
    """

    means: Floats
    variances: Floats
    noises: Floats
    """The standard deviation of single values, for each measure."""
    floors: Floats
    objective: Floats
    uses: Floats
    bounds: Floats

    def pooled(self) -> "Market":
        """As if all requests were alike."""
        means, variances = (each.mean(2, keepdims=True) for each in (self.means, self.variances))
        return self._replace(means=means, variances=variances)

    def priced(self, prices: Floats, aim: Floats | None = None) -> Floats:
        paid = (prices[:, None, None] * self.uses[: len(prices)]).sum(0)
        return np.asarray((self.objective if aim is None else aim) - paid)

    def worth(self, score: Floats) -> Floats:
        """By arm and context, and for several scores also by score."""
        return np.asarray(np.einsum("...ma,mac->...ac", score, self.means))

    def doubts(self, score: Floats) -> Floats:
        return np.asarray(np.einsum("ma,mac->ac", score * score, self.variances) + 1e-100)

    def probes(self, score: Floats, gaps: Floats) -> Floats:
        """A probe that costs more than a single result varies is made that much less often."""
        noise = math.hypot(*(np.abs(score).max(1) * self.noises))
        return self.floors * noise / np.maximum(gaps.mean(1), noise) if noise else self.floors

    def chances(self, score: Floats, places: Sequence[int] | slice = slice(None)) -> Floats:
        """The rule of a model, for the arms at these places."""
        worth = self.worth(score)
        gaps = worth[places].max(0) - worth
        odds = self.probes(score, gaps)[:, None] + np.exp(-gaps * gaps / self.doubts(score))
        return np.asarray(odds[places] / odds[places].sum(0))


def seek_prices(market: Market) -> Floats:
    """Those at which the rule itself keeps the limits over the contexts, found one by one."""
    uses, prices = market.worth(market.uses), np.zeros(len(market.bounds))
    reach = np.ptp(market.worth(market.objective)) + market.doubts(market.objective).max() ** 0.5
    chances = market.chances(market.objective)

    def excess(limit: int, price: float) -> float:
        nonlocal chances
        if price != prices[limit]:
            prices[limit] = price
            chances = market.chances(market.priced(prices))
        return float((uses[limit] * chances).sum(0).mean() - market.bounds[limit])

    least, most = uses.min(1).mean(1), uses.max(1).mean(1)
    rooms = 10 * np.minimum(abs(market.bounds - least), abs(most - market.bounds))
    closes = _CLOSE * np.minimum(most - least, rooms)
    for _ in range(_ROUNDS):
        before = prices.copy()
        # The first limit has the last word.
        for limit in reversed(np.flatnonzero(most > least).tolist()):
            usual = reach / (most[limit] - least[limit])
            _seek(partial(excess, limit), prices[limit], usual, closes[limit])
        if (prices == before).all():
            break
    return prices


def _seek(excess: Callable[[float], float], price: float, usual: float, close: float) -> None:
    """Call `excess` last with a price at which it is just below 0. It falls as the price rises."""
    low = high = None
    stride = 1.1 if price else 2.0
    for _ in range(_MOST_TRIES):
        miss = excess(price) + close
        if abs(miss) <= close or (miss < 0 and not price):
            return
        low, high = ((price, miss), high) if miss > 0 else (low, (price, miss))
        if low and high:
            part = low[1] / (low[1] - high[1])
            price = low[0] + (high[0] - low[0]) * min(0.8, max(0.2, part))
        elif high:
            price = price / stride if stride < 4 else 0.0
        elif (price := stride * price or usual / 4) > _DEAREST * usual:
            return
        stride = min(8.0, stride * stride)
    if high:
        excess(high[0])


class Mix(NamedTuple):
    """A first plan keeps the share `kept`, and `weights` are those of the rest of the traffic."""

    kept: float
    weights: Floats
    prices: Floats
    used: Floats
    binds: Floats


def mix(market: Market, worth: float, used: Floats, weights_by: Callable[[Floats], Floats]) -> Mix:
    """Mend a plan that is worth and uses so much, with weights that go by other scores.

    The market has one context. This is column generation (Dantzig and Wolfe, 1960): the prices of
    the best mixture so far give the next weights to mix in. Limits are taken in turn, and one that
    cannot be kept beside the earlier ones is eased as little as it must be.
    """
    scores = np.concatenate([market.uses, market.objective[None]])
    table, limits = market.worth(scores)[..., 0], len(used)
    spans = np.ptp(table, axis=1)
    spans[spans <= _CRUMB * np.abs(table).max(1)] = np.inf
    spans[-1] = spans[-1] if spans[-1] < np.inf else 1.0
    points, bounds = (np.append(used, worth) / spans)[:, None], market.bounds / spans[:-1]
    columns, shares, prices = [np.zeros(table.shape[1])], np.ones(1), np.zeros(limits)
    if (points[:-1, 0] <= bounds + _CRUMB).all():
        return Mix(1.0, columns[0], prices, used, prices)
    for turn in range(limits + 1):
        sign = 1 if turn == limits else -1
        for left in reversed(range(_MOST_COLUMNS)):
            shares, duals = best_mixture(sign * points[turn], points[:turn], bounds[:turn], shares)
            if turn < limits and points[turn] @ shares <= bounds[turn] + _CRUMB:
                break
            prices = duals * min(spans[turn], 1e100) / spans[:turn]
            columns.append(weights_by(market.priced(prices, sign * scores[turn])))
            points, shares = np.c_[points, table @ columns[-1] / spans], np.append(shares, 0.0)
            net = sign * points[turn] - duals @ points[:turn]
            if net[-1] <= net @ shares + 1e-6 or not left:
                break
        if turn < limits:
            bounds[turn] = max(bounds[turn], points[turn] @ shares)
    # The last weights explore at the right prices, which is worth what it costs.
    points[-1, -1] += max(0.0, net @ shares - net[-1]) + 1e-7
    shares, _ = best_mixture(points[-1], points[:-1], bounds, shares)
    weights = shares @ np.array(columns)
    binds = (points[:-1] @ shares >= bounds - 1e-6) & (spans[:-1] < np.inf)
    return Mix(float(shares[0]), weights, prices, shares[0] * used + table[:-1] @ weights, binds)
