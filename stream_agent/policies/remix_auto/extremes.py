"""The few highest and lowest rewards, so that a wild one can be told from the rest."""

from collections.abc import Iterator

from msgspec import Struct

KEPT = 3
"""On each side. A wild value is believed once it has come this many times."""
WILD = 3.0
"""A reward is wild if it lies beyond the rest by this many times their range."""
_LEAST_PULLS = 12


class Extreme(Struct, array_like=True, gc=False):
    """One step. It has no `arm` if that arm is gone, or if only its reward is known."""

    reward: float
    arm: int | None = None
    ticket: int = 0
    weight: float = 1.0


class Extremes(Struct, array_like=True):
    """Each list starts with its most extreme reward."""

    lows: list[Extreme] = []
    highs: list[Extreme] = []

    @property
    def core(self) -> tuple[float, float]:
        """The range of all but the most extreme rewards. One that is outside it must be noted."""
        if len(self.lows) < KEPT:
            return 1.0, 0.0
        return self.lows[-1].reward, self.highs[-1].reward

    def note(self, step: Extreme) -> None:
        self.lows = sorted([*self.lows, step], key=lambda each: each.reward)[:KEPT]
        self.highs = sorted([*self.highs, step], key=lambda each: -each.reward)[:KEPT]

    def wild(self, pulls: int) -> Iterator[tuple[Extreme, float]]:
        """Each wild step, and the nearest reward within the core."""
        low, high = self.core
        if pulls >= _LEAST_PULLS and high - low > 1e-15:
            margin = WILD * (high - low)
            yield from ((each, low) for each in self.lows if each.reward < low - margin)
            yield from ((each, high) for each in self.highs if each.reward > high + margin)
