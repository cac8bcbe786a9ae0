"""The effects are fitted to rewards of about 0 to 1. Rewards with no range are mapped there."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.policies.split.model.scale import Reading
from stream_agent.policies.weights import Trials

_LEAST_MISFITS = 10


class Frame(Struct, array_like=True, gc=False):
    """A reward is `low` + `width` × what the effects take. It need only be roughly right."""

    low: float = 0.0
    width: float = 1.0
    is_set: bool = False
    misfits: float = 0.0
    """By how many the recent trials that lay far outside it outnumber those that did not."""

    def refitted(self, trials: Sequence[Trials]) -> "Frame | None":
        """Another frame, if these are the first rewards other than 0 or this one is outgrown."""
        # Of a tally of rare amounts, this is the amount and not the mean.
        sizes = [t.squares / t.total for t in trials if t.count and t.total**2 > 0.01 * t.squares]
        far = sum(not -1 <= (each - self.low) / self.width <= 2 for each in sizes)
        self.misfits = max(0.0, self.misfits + 2 * far - len(sizes))
        if not sizes or (self.is_set and self.misfits < _LEAST_MISFITS):
            return None
        low = min(0.0, *sizes)
        return Frame(low, max(0.0, *sizes) - low or 1.0, is_set=True)

    def inward(self, trials: Sequence[Trials]) -> Sequence[Trials]:
        return _mapped(trials, -self.low / self.width, 1 / self.width) if self.is_set else trials

    def outward(self, trials: Sequence[Trials]) -> Sequence[Trials]:
        return _mapped(trials, self.low, self.width) if self.is_set else trials

    def at(self, level: float) -> float:
        return self.low + self.width * level


def _mapped(trials: Sequence[Trials], start: float, factor: float) -> list[Trials]:
    mapped = []
    for each in trials:
        sums = Reading(each.count, each.total, each.squares).mapped(start, factor)
        mapped.append(replace(each, total=sums.total, squares=sums.squares))
    return mapped
