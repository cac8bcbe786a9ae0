"""The trials of a split experiment that its policy has yet to observe, summed where alike."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Moments, Trials

_LATEST_TRIALS = 20


class Pending(Struct, array_like=True, dict=True):
    of_format_2: list[
        tuple[int, str, float | None, tuple[str, ...] | None, Context | None, int, float, float]
    ] = []
    """Where that format stored `trials`, with their fields in another order."""
    latest: dict[str, tuple[int, float]] = {}
    """The count and the total of each arm's last few trials, in which a jump shows first."""
    has_jumped: bool = False
    trials: list[Trials] = []

    def __post_init__(self) -> None:
        for step, arm, probability, eligible, context, *sums in self.of_format_2:
            count, total, squares = sums
            drawn = probability, 0.0, eligible, context, step
            self.trials.append(Trials(arm, int(count), total, squares, *drawn))
        self.of_format_2 = []

    def add(self, new: Trials, is_recent: bool) -> None:
        trials = self.trials
        place = self._places.setdefault(_likeness(new), len(trials))
        if place == len(trials):
            trials.append(new)
        else:
            old = trials[place]
            trials[place] = replace(
                old,
                count=old.count + new.count,
                total=old.total + new.total,
                squares=old.squares + new.squares,
                measures=_both(old.measures, new.measures),
            )
        if is_recent:
            count, total = self.latest.get(new.arm, (0, 0.0))
            more = _of_objective(new)
            self.latest[new.arm] = count + more[0], total + more[1]

    def take(self) -> list[Trials]:
        trials, self.trials = self.trials, []
        self.__dict__["_places"] = {}
        return trials

    def take_windows(self, after_step: int) -> list[tuple[str, int, float]]:
        """The count and the total of each arm's last few trials, and of all its recent ones."""
        latest = self.latest
        self.latest = {arm: sums for arm, sums in latest.items() if sums[0] < _LATEST_TRIALS}
        recent: dict[str, tuple[int, float]] = {}
        for each in self.trials:
            if each.step > after_step:
                count, total = recent.get(each.arm, (0, 0.0))
                more = _of_objective(each)
                recent[each.arm] = count + more[0], total + more[1]
        windows = latest.items() if latest == recent else latest.items() | recent.items()
        return [(arm, count, total) for arm, (count, total) in windows if count]

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {_likeness(each): place for place, each in enumerate(self.trials)}


def without_buckets(trials: list[Trials]) -> list[Trials]:
    """A policy has no use for them, and would have many times the work."""
    if all(each.bucket is None for each in trials):
        return trials
    merged = Pending()
    for each in trials:
        merged.add(replace(each, bucket=None), is_recent=False)
    return merged.trials


def without_contexts(trials: list[Trials]) -> list[Trials]:
    """One step's, for the evidence. Where no model drew them, thousands become a few."""
    groups: defaultdict[Hashable, list[Trials]] = defaultdict(list)
    for t in trials:
        groups[t.arm, t.probability, t.eligible, t.bucket, t.is_kept].append(t)
    return [
        replace(
            alike[0],
            count=sum([each.count for each in alike]),
            total=sum([each.total for each in alike]),
            squares=sum([each.squares for each in alike]),
            context=None,
        )
        for alike in groups.values()
    ]


def _of_objective(trials: Trials) -> Moments:
    if trials.measures is None:
        return trials.count, trials.total, trials.squares
    return (not trials.is_over_quota and trials.measures.get(OBJECTIVE)) or (0, 0.0, 0.0)


def _both(
    old: dict[str, Moments] | None, new: dict[str, Moments] | None
) -> dict[str, Moments] | None:
    if old is None or new is None:
        return None
    both = old | new
    for name, (count, total, squares) in old.items():
        if more := new.get(name):
            both[name] = count + more[0], total + more[1], squares + more[2]
    return both


def _likeness(trials: Trials) -> Hashable:
    likeness = trials.step, trials.arm, trials.probability, trials.eligible, trials.bucket
    if trials.is_over_quota or trials.is_kept:
        plain = replace(trials, is_over_quota=False, is_kept=False)
        return _likeness(plain), trials.is_over_quota, trials.is_kept
    context = trials.context
    return likeness if context is None else (*likeness, *context, *context.values())
