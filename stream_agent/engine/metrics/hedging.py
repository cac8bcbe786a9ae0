"""The pace of a budget for which nobody knows how many requests are still to come.

Money that is left over earns nothing, and running short may cost much or hardly anything,
depending on the arms. So this takes the pace that earns the most over a spread of futures. It saves
where the last dollar buys little, and spends early where every dollar buys as much.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_agent.stats.arrays import Floats

_FUTURES = np.array([NormalDist().inv_cdf((at + 0.5) / 21) for at in range(21)])
_FALL, _RISE = 2.0, 0.8
"""Standard deviations of the logarithm of unseen traffic. It may stop soon, but rises in a day."""
_SURE_PART, _MOST_HASTE = 0.9, 3.0
_DEBT = 4.0
"""Money spent past the budget costs so many times what the most useful money earns."""


class Menu(NamedTuple):
    """What a request of each arm takes from a budget, and what it earns."""

    uses: Floats
    worths: Floats

    def frontier(self) -> "Menu":
        """The arms that the best mixes have, from the cheapest to the best."""
        uses, worths = self
        places = [np.lexsort((-worths, uses))[0]]
        while (better := np.flatnonzero(worths > worths[last := places[-1]])).size:
            slopes = (worths[better] - worths[last]) / np.maximum(uses[better] - uses[last], 1e-200)
            places.append(better[slopes.argmax()])
        return Menu(uses[places], worths[places])


def hedged_pace(left: float, sure: float, unsure: float, hours: int, menu: Menu) -> float:
    """What a request may spend. The `unsure` requests are a guess for so many unseen `hours`."""
    even = left / (sure + unsure)
    if not unsure:
        return even
    uses, worths = menu.frontier()
    if len(uses) < 2 or uses[1] <= uses[0]:
        return even
    spread = np.where(_FUTURES < 0, _FALL, _RISE * (hours / 24) ** 0.5)
    futures = sure + unsure * np.exp(_FUTURES * spread)
    paces = left / futures
    paces = np.minimum(np.append(paces, uses.clip(paces[-1], paces[0])), _MOST_HASTE * even)
    # Of those that earn alike, the most even comes first.
    paces = paces[np.abs(paces - even).argsort()]

    def earned(pace: Floats) -> Floats:
        debt = _DEBT * np.maximum(0.0, uses[0] - pace) / (uses[1] - uses[0])
        return np.asarray(np.interp(pace, uses, worths - worths[0]) - debt * np.ptp(worths[:2]))

    # The pace holds for the requests that come in every future, and the rest share what is left.
    first = _SURE_PART * futures[0]
    later = futures - first
    sums = first * earned(paces) + (later * earned((left - first * paces[:, None]) / later)).mean(1)
    return float(paces[np.argmax(sums >= sums.max() - 1e-9 * abs(sums.max()))])
