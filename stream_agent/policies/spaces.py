"""What a policy chooses from: named arms, or a box of numeric parameters."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

Setting: TypeAlias = dict[str, int | float]
"""A value for each parameter, in the user's units. Never changed once it is made."""

Arm: TypeAlias = str | Setting
FeatureKind: TypeAlias = Literal["category", "number"]
Context: TypeAlias = dict[str, str | float]
"""A request's value of each feature that it has."""


class Arms(Struct, frozen=True):
    """Named arms, in the order of the configuration, and the features of a request."""

    names: tuple[str, ...]
    features: tuple[tuple[str, FeatureKind], ...] = ()


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    """A numeric range. With `step`, its values are min, min + step, ... up to max."""

    min: float
    max: float
    scale: Literal["linear", "log"] = "linear"
    step: float | None = None

    def __post_init__(self) -> None:
        if not (self.min < self.max and math.isfinite(self.max - self.min)):
            raise ValueError("`min` must be below `max`, and both finite")
        if self.scale == "log" and self.min <= 0:
            raise ValueError('`min` must be above 0 with scale = "log"')
        if self.step is not None and not 0 < self.step <= self.max - self.min:
            raise ValueError("`step` must be above 0 and at most `max` - `min`")
        if self.step is not None and not math.isfinite((self.max - self.min) / self.step):
            raise ValueError("`step` is too small for this range: raise it, or leave it out")

    def at(self, position: float) -> float:
        """The value at a position in [0, 1]. It is always in range, and on a step.

        >>> Parameter(min=1, max=100, scale="log", step=1).at(0.5)
        10
        """
        if self.scale == "log":
            value = math.exp((1 - position) * math.log(self.min) + position * math.log(self.max))
        else:
            value = self.min + position * (self.max - self.min)
        if self.step is not None:
            last = math.floor((self.max - self.min) / self.step + 1e-9)
            value = self.min + self.step * min(last, round((value - self.min) / self.step))
            # Rounding to digits would keep what is left of -0.3 + 3 * 0.1, which is 5.6e-17.
            if self.min < 0 and abs(value) < -self.min * 1e-14:
                value = 0.0
        # Twelve digits survive any JSON library, so a reward can name its setting exactly.
        value = min(self.max, max(self.min, float(f"{value:.12g}")))
        return math.floor(value) if self.is_whole else value

    def position(self, value: float) -> float:
        """Where a value lies: the inverse of `at`. It is outside [0, 1] for one out of range."""
        low, high = self.min, self.max
        if self.scale == "log" and math.log(low) < math.log(high):
            low, high, value = math.log(low), math.log(high), math.log(max(value, math.ulp(0)))
        return (value - low) / (high - low)

    @property
    def is_whole(self) -> bool:
        """Whether its values are integers, and are written so: a batch size is 32, not 32.0."""
        on_integers = self.step is not None and self.step % 1 == 0 and self.min % 1 == 0
        return on_integers and max(abs(self.min), abs(self.max)) < 2**53


class Box(Struct, frozen=True):
    """One to five parameters. A policy searches the unit cube, which `at` maps onto them."""

    parameters: dict[str, Parameter]

    def at(self, point: Sequence[float]) -> Setting:
        """The setting at a point of the unit cube."""
        axes = zip(self.parameters.items(), point, strict=True)
        return {name: parameter.at(position) for (name, parameter), position in axes}

    def locate(self, setting: Setting) -> tuple[float, ...]:
        """The point of the unit cube that is nearest to a setting: the inverse of `at`."""
        axes = self.parameters.items()
        return tuple(min(1.0, max(0.0, axis.position(setting[name]))) for name, axis in axes)


Space: TypeAlias = Arms | Box
