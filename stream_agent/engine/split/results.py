"""The results of split steps on their way to the policy: checked, folded, and given a chance."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import mul
from typing import NamedTuple

from msgspec import Struct, field

from stream_agent.engine.events import Cause, Rejected, Reward
from stream_agent.engine.spec import RewardSpec
from stream_agent.engine.split.gain import Gain
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Trials
from stream_agent.protocol.history import Outline, Period

_SLACK = 1e-6
"""A sender's sums may have been kept in 32-bit floats."""
_REMEMBERED_TRIALS = 500
_PLAIN_DEVIATIONS = 4.5


class Cell(Struct, array_like=True, gc=False):
    """Trials that were drawn alike. Its sums are of rewards in [0, 1]."""

    step: int
    arm: str
    probability: float | None
    eligible: tuple[str, ...] | None
    context: Context | None
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def trials(self, age: float) -> Trials:
        return Trials(
            self.arm,
            self.count,
            self.total,
            self.squares,
            self.probability,
            age,
            self.eligible,
            self.context,
        )


class Traffic(Struct, array_like=True):
    """How the last few hundred trials that gave no probability fell, and how they should have."""

    seen: dict[str, float] = {}
    due: dict[str, float] = {}
    lead: float = 0.0
    """The evidence that those with a context were drawn from their steps' models."""

    def follows_models(self, lead: float, count: float) -> bool:
        """Add the logarithm of the likelihood ratio of so many trials, and judge."""
        self.lead = self.lead * _REMEMBERED_TRIALS / (_REMEMBERED_TRIALS + count) + lead
        return self.lead > 0

    def fill_in(
        self, cells: Iterable[Cell], weights_of: Callable[[int], Mapping[str, float] | None]
    ) -> None:
        """Give each its step's weight, or its arm's real share if traffic ignores the weights."""
        if not (cells := [cell for cell in cells if cell.probability is None]):
            return
        self._note(cells, weights_of)
        total = sum(self.seen.values())
        follows = all(
            abs(self.seen.get(arm, 0.0) - due) <= _PLAIN_DEVIATIONS * math.sqrt(due + 1)
            for arm, due in self.due.items()
        )
        for cell in cells:
            if weights := weights_of(cell.step):
                share = weights.get(cell.arm) if follows else self.seen.get(cell.arm, 0.0) / total
                cell.probability = share or None

    def _note(
        self, cells: list[Cell], weights_of: Callable[[int], Mapping[str, float] | None]
    ) -> None:
        cells = [cell for cell in cells if weights_of(cell.step)]
        by_step: defaultdict[int, int] = defaultdict(int)
        for cell in cells:
            by_step[cell.step] += cell.count
        room = max(0, _REMEMBERED_TRIALS - sum(by_step.values()))
        kept = min(1.0, room / (sum(self.seen.values()) or 1))
        self.seen = {arm: count * kept for arm, count in self.seen.items()}
        self.due = {arm: count * kept for arm, count in self.due.items()}
        for cell in cells:
            self.seen[cell.arm] = self.seen.get(cell.arm, 0.0) + cell.count
        for step, count in by_step.items():
            for arm, weight in (weights_of(step) or {}).items():
                self.due[arm] = self.due.get(arm, 0.0) + count * weight


class LearnedLog(Struct, array_like=True, gc=False):
    """How many of a log's parts have been learned, and as how many trials they counted."""

    rows: int
    parts: int
    done: int = 0
    trials: int = 0
    outline: Outline | None = None
    period: Period | None = None
    """Its trials that may still come live."""

    @property
    def is_whole(self) -> bool:
        return self.done >= self.parts


class News(Struct, array_like=True):
    """What has come in a split step that the policy has yet to observe."""

    pending: list[Cell] = []
    latest: dict[str, tuple[int, float]] = {}
    """The count and the total of each arm's last few trials, in which a jump shows first."""
    has_jumped: bool = False


class SplitState(Struct, array_like=True):
    """What an experiment with split steps remembers besides what every one does.

    It changes only when the policy is taught, so most changes of the experiment leave it out.
    """

    rng: Rng
    gain: Gain = field(default_factory=Gain)
    traffic: Traffic = field(default_factory=Traffic)
    logs: dict[str, LearnedLog] = {}


class Sums(NamedTuple):
    """A reward or a tally. `total` is in the user's units, and the last two in the policy's."""

    trials: int
    total: float
    unit_total: float
    unit_squares: float


def summed(values: list[float], bounds: RewardSpec) -> Sums:
    """Single rewards, each within the range."""
    worst, best = bounds.from_unit(0.0), bounds.from_unit(1.0)
    units = values if (worst, best) == (0, 1) else list(map(bounds.to_unit, values))
    return Sums(len(values), sum(values), sum(units), sum(map(mul, units, units)))


def tally_sums(tally: Reward, count: int, bounds: RewardSpec, trials_before: int) -> Sums:
    """Raises Rejected if no rewards within the range could add up to this tally."""
    total, span = tally.value, bounds.max - bounds.min
    if not count:
        # It may overtake the trials that it adds to, so only what is far too much is impossible.
        if abs(total) > span * (trials_before + 1000):
            raise _impossible(f"a `sum` of {total:g} is more than this arm's trials could gain")
        change = total / span if bounds.goal == "maximize" else -total / span
        return Sums(0, total, change, change)
    mean, scale = total / count, max(abs(bounds.min), abs(bounds.max))
    if not bounds.min - _SLACK * scale <= mean <= bounds.max + _SLACK * scale:
        if bounds.out_of_range == "reject":
            raise _impossible(
                f"{count} rewards in [{bounds.min:g}, {bounds.max:g}] cannot have a `sum` of "
                f"{total:.15g}"
            )
        total = count * min(bounds.max, max(bounds.min, mean))
    unit = bounds.to_unit(mean)
    variance = widest = unit * (1 - unit)
    if tally.squares is not None:
        variance = (tally.squares / count - mean * mean) / span**2
        slack = _SLACK * (scale / span) ** 2
        too_wide = variance > widest + slack and bounds.out_of_range == "reject"
        if too_wide or (variance < -slack and total == tally.value):
            raise _impossible(
                f"{count} rewards in [{bounds.min:g}, {bounds.max:g}] with a `sum` of "
                f"{total:.15g} cannot have a `sum_of_squares` of {tally.squares:.15g}"
            )
    return Sums(count, total, count * unit, count * (unit**2 + min(widest, max(0.0, variance))))


def _impossible(message: str) -> Rejected:
    return Rejected(Cause.IMPOSSIBLE, message)
