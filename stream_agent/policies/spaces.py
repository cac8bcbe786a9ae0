"""What a policy chooses from: named arms, or a box of numeric parameters."""

import math
import sys
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

Setting: TypeAlias = dict[str, int | float]
"""A value for each parameter, in the user's units. Never changed once it is made."""

Arm: TypeAlias = str | Setting
FeatureKind: TypeAlias = Literal["category", "number"]
Context: TypeAlias = dict[str, str | float]
"""A request's value of each feature that it has."""


_LARGEST_POWER = math.log(sys.float_info.max)


class Arms(Struct, frozen=True):
    """Named arms, in the order of the configuration, and the features of a request."""

    names: tuple[str, ...]
    features: tuple[tuple[str, FeatureKind], ...] = ()
    zero: float = 0.0
    """Where a reward of 0 in the user's units lies on the policy's scale, maybe outside [0, 1]."""
    step_seconds: float | None = None
    """The length of a timed step. It may have changed since a snapshot."""
    bounded: bool = True
    """Whether rewards lie in [0, 1]. If not, they come in their own units, which `split` learns."""


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    """A numeric range. With `step`, its values are min, min + step, ... up to max.

    A search begins at `start`, and plays no value further than `max_change` from the best so far.
    """

    min: float
    max: float
    scale: Literal["linear", "log"] = "linear"
    step: float | None = None
    start: float | None = None
    max_change: float | None = None

    def __post_init__(self) -> None:
        if not (self.min < self.max and math.isfinite(self.max - self.min)):
            raise ValueError("`min` must be below `max`, and both finite")
        if self.scale == "log" and self.min <= 0:
            raise ValueError('`min` must be above 0 with scale = "log"')
        if self.step is not None and not 0 < self.step <= (self.max - self.min) * (1 + 1e-9):
            raise ValueError("`step` must be above 0 and at most `max` - `min`")
        if self.step is not None and not math.isfinite((self.max - self.min) / self.step):
            raise ValueError("`step` is too small for this range: raise it, or leave it out")
        if self.start is not None:
            if not self.min <= self.start <= self.max:
                raise ValueError("`start` must lie between `min` and `max`")
            nearest = self.at(self.position(self.start))
            if self.step is not None and abs(nearest - self.start) > 1e-6 * self.step:
                raise ValueError(f"`start` must lie on a step; the nearest is {nearest}")
        if self.max_change is not None and not 0 < self.max_change < math.inf:
            raise ValueError("`max_change` must be above 0, and finite")
        if self.max_change is not None and self.max_change < (self.step or 0):
            raise ValueError("`max_change` must be at least `step`, or the search could not move")

    def at(self, position: float) -> float:
        """The value at a position in [0, 1]. It is always in range, and on a step.

        >>> Parameter(min=1, max=100, scale="log", step=1).at(0.5)
        10
        """
        if self.step is None and self.start is not None and position == self.position(self.start):
            return self.start
        value = self.value(position)
        if self.step is not None:
            last = math.floor((self.max - self.min) / self.step + 1e-9)
            value = self.min + self.step * min(last, round((value - self.min) / self.step))
            # Rounding to digits would keep what is left of -0.3 + 3 * 0.1, which is 5.6e-17.
            if self.min < 0 and abs(value) < -self.min * 1e-14:
                value = 0.0
        # Twelve digits survive any JSON library, so a reward can name its setting exactly.
        value = min(self.max, max(self.min, float(f"{value:.12g}")))
        return math.floor(value) if self.is_whole else value

    def value(self, position: float) -> float:
        """The value at any position, neither rounded nor held to the range."""
        if self.scale == "linear":
            return self.min + position * (self.max - self.min)
        power = (1 - position) * math.log(self.min) + position * math.log(self.max)
        return math.exp(min(power, _LARGEST_POWER))

    def position(self, value: float) -> float:
        """Where a value lies: the inverse of `value`. It is outside [0, 1] for one out of range."""
        low, high = self.min, self.max
        if self.scale == "log" and math.log(low) < math.log(high):
            low, high, value = math.log(low), math.log(high), math.log(max(value, math.ulp(0)))
        return (value - low) / (high - low)

    def reach(self, position: float) -> tuple[float, float]:
        """The lowest and highest positions whose values are within `max_change` of this one's.

        >>> Parameter(min=0, max=100, step=10, max_change=25).reach(0.1)
        (0.0, 0.3)
        """
        if self.max_change is None:
            return 0.0, 1.0
        value = self.at(position)
        if self.step is None:
            # Less what `at` may add by rounding.
            change = max(0.0, self.max_change - 2e-11 * (abs(value) + self.max_change))
        else:
            change = self.step * math.floor(
                min(self.max_change, self.max - self.min) / self.step + 1e-9
            )
        ends = max(self.min, value - change), min(self.max, value + change)
        low, high = (self.position(self.at(self.position(end))) for end in ends)
        return min(low, position), max(high, position)

    @property
    def is_whole(self) -> bool:
        """Whether its values are integers, and are written so: a batch size is 32, not 32.0."""
        on_integers = self.step is not None and self.step % 1 == 0 and self.min % 1 == 0
        return on_integers and max(abs(self.min), abs(self.max)) < 2**53


class Box(Struct, frozen=True):
    """One to five parameters. A policy searches the unit cube, which `at` maps onto them."""

    parameters: dict[str, Parameter]
    bounded: bool = True
    """Whether rewards lie in [0, 1]. If not, they come in their own units."""

    def at(self, point: Sequence[float]) -> Setting:
        """The setting at a point of the unit cube."""
        axes = zip(self.parameters.items(), point, strict=True)
        return {name: parameter.at(position) for (name, parameter), position in axes}

    def locate(self, setting: Setting) -> tuple[float, ...]:
        """The point of the unit cube that is nearest to a setting: the inverse of `at`."""
        axes = self.parameters.items()
        return tuple(min(1.0, max(0.0, axis.position(setting[name]))) for name, axis in axes)


Space: TypeAlias = Arms | Box
