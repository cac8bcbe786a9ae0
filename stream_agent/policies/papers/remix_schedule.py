"""The arithmetic of Remix-UCB: when rounds start, how wide bounds are, and when epochs end."""

import math
from collections.abc import Iterator

from msgspec import Struct

EXACT_ROUNDS = 200_000
"""A forecast adds up this many rounds one by one, and later ones in strides of a thousandth."""


def earliest_start(round_number: int, rate: float) -> int:
    """⌈n^(1/a)⌉. A bare `ceil` is off by one where the power is a whole number.

    >>> earliest_start(8, 0.6)
    32
    """
    power = math.pow(round_number, 1 / rate)
    return round(power) if math.isclose(power, round(power), rel_tol=1e-14) else math.ceil(power)


def last_epoch(horizon: int) -> int:
    """Epochs go on while Tθ_s² > e, where θ_s = 2^−s."""
    return math.ceil(math.log(horizon / math.e, 4)) - 1


def radius(dependence: float, samples: int, epoch: int, horizon: int) -> float:
    """√(2Λ²·ln(Tθ_s²)/n), the half-width of an arm's bounds."""
    if samples == 0:
        return math.inf
    return dependence * math.sqrt(2 * math.log(horizon / 4**epoch) / samples)


def completes(dependence: float, samples: int, epoch: int, horizon: int) -> bool:
    """Whether the radius is down to θ_s, which is what an epoch asks of an arm."""
    return radius(dependence, samples, epoch, horizon) <= 0.5**epoch


class EpochEnd(Struct, frozen=True):
    """The last step of an epoch. If it is not `exact`, it is right to about three digits."""

    step: int
    exact: bool


def epoch_ends(
    arms: int, rate: float, alpha: float, phi0: float, horizon: int
) -> Iterator[EpochEnd]:
    """When each epoch ends if no arm is dropped and every reward comes back at once."""
    rounds, start, dependence = 1, 1, 1.0
    for epoch in range(1, last_epoch(horizon) + 1):
        while not completes(dependence, rounds, epoch, horizon):
            stride = 1 if rounds < EXACT_ROUNDS else rounds // 1000
            rounds += stride
            start = max(start + stride * arms, earliest_start(rounds, rate))
            dependence += 2 * stride * phi0 * math.pow(start - 1, -alpha)
        yield EpochEnd(start + arms - 1, exact=rounds <= EXACT_ROUNDS and start < 10**13)
