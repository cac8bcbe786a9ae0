"""Which experiments get series, when there are more than limits.metric_series has room for."""

import heapq
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain

from stream_agent.engine.experiment import Experiment
from stream_agent.summary import arms_down
from stream_agent.worker.metrics.experiments import SERIES_PER_ARM, expects_rewards, most_series

WATCHED = 20
"""How many of the experiments that are left out are named for each kind of trouble."""

_PATROLLED = 500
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


class Watchlist:
    """Looks over experiments that are left out, and keeps the worst for each alert.

    A healthy one is never kept, and the order among the others holds from scrape to scrape, so
    that their series last for as long as an alert has to wait.
    """

    def __init__(self, now: int) -> None:
        self._now = now
        self._pinned: list[tuple[float, str]] = []
        self._silent: list[tuple[float, str]] = []
        self._full: list[tuple[float, str]] = []
        self._aside: list[tuple[float, str]] = []
        self._alarmed: list[tuple[float, str]] = []

    def look_at(self, name: str, experiment: Experiment) -> None:
        state = experiment.state
        if (pin := state.controls.pin) and pin.until is None:
            _keep(self._pinned, pin.since, name)
        heard = state.rewarded_at or 0
        if heard < self._now - _QUIET_MILLIS and expects_rewards(experiment):
            _keep(self._silent, heard, name)
        if len(experiment.steps) > _NEARLY_FULL * experiment.spec.step.max_open:
            _keep(self._full, 0, name)
        if experiment.learner.fault is not None:
            _keep(self._aside, 0, name)
        if state.split and state.split.alarms:
            _keep(self._alarmed, 0, name)

    def worst(self) -> set[str]:
        kept = self._pinned + self._silent + self._full + self._aside + self._alarmed
        return {name for _, name in kept}


class Patrol:
    """Finds arms that are down in experiments that are left out.

    Only a policy's report tells, and that is too costly to ask of all. So each scrape asks those
    that had such an arm, and the next few of the others.
    """

    def __init__(self) -> None:
        self.down: dict[str, str] = {}
        """By experiment, the first of its arms that is down and not paused."""
        self._waiting: list[str] = []

    def round(self, experiments: Mapping[str, Experiment], shown: Container[str]) -> Iterator[None]:
        """Yields after each experiment that it asks."""
        self._waiting = self._waiting or list(experiments)
        names, self.down = [*self.down, *self._waiting[-_PATROLLED:]], {}
        del self._waiting[-_PATROLLED:]
        for name in names:
            experiment = experiments.get(name)
            if experiment and name not in shown and len(self.down) < WATCHED:
                paused = experiment.state.controls.paused
                if down := [arm for arm in arms_down(experiment) if arm not in paused]:
                    self.down[name] = down[0]
                yield


def _keep(oldest: list[tuple[float, str]], since: float, name: str) -> None:
    (heapq.heappush if len(oldest) < WATCHED else heapq.heappushpop)(oldest, (-since, name))
