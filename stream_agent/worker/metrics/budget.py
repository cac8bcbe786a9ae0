"""Which experiments get series, when there are more than limits.metric_series has room for."""

import heapq
from collections.abc import Container, Iterable, Mapping
from itertools import chain

from stream_agent.engine.experiment import Experiment
from stream_agent.worker.metrics.experiments import SERIES_PER_ARM, expects_rewards, most_series

WATCHED = 20
"""How many of the experiments that are left out are named for each kind of trouble."""

_FEWEST_ARMS = 10
_QUIET_MILLIS = 60_000
_NEARLY_FULL = 0.8


def arm_limit(budget: int) -> int:
    """One experiment's arms get a tenth of the budget, so that they cannot crowd out the rest."""
    return max(_FEWEST_ARMS, budget // 10 // SERIES_PER_ARM)


def choose(
    experiments: Mapping[str, Experiment], fixed: Container[str], before: Iterable[str], budget: int
) -> list[str]:
    """Fixed experiments come first, then those that were chosen `before`, then others by name.

    So a new name of a pattern never takes the place of one whose series are being recorded.
    """
    names, limit = sorted(experiments), arm_limit(budget)
    chosen: dict[str, None] = {}
    for name in chain(filter(fixed.__contains__, names), before, names):
        if name in experiments and name not in chosen:
            budget -= most_series(experiments[name].spec, limit)
            if budget < 0:
                break
            chosen[name] = None
    return list(chosen)


class Watch:
    """Looks over experiments that are left out, and keeps the worst for each alert.

    A healthy one is never kept, and the order among the others holds from scrape to scrape, so
    that their series last for as long as an alert has to wait.
    """

    def __init__(self, now: int) -> None:
        self._now = now
        self._pinned: list[tuple[float, str]] = []
        self._silent: list[tuple[float, str]] = []
        self._full: list[tuple[float, str]] = []

    def look_at(self, name: str, experiment: Experiment) -> None:
        state = experiment.state
        if (pin := state.controls.pin) and pin.until is None:
            _keep(self._pinned, pin.since, name)
        heard = state.rewarded_at or 0
        if heard < self._now - _QUIET_MILLIS and expects_rewards(experiment):
            _keep(self._silent, heard, name)
        if len(experiment.steps) > _NEARLY_FULL * experiment.spec.step.max_open:
            _keep(self._full, 0, name)

    def worst(self) -> set[str]:
        return {name for _, name in self._pinned + self._silent + self._full}


def _keep(oldest: list[tuple[float, str]], since: float, name: str) -> None:
    (heapq.heappush if len(oldest) < WATCHED else heapq.heappushpop)(oldest, (-since, name))
