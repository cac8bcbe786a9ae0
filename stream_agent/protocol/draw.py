"""How one request gets its arm from published weights. Clients in any language do the same."""

from collections.abc import Callable, Collection, Mapping
from math import log2

from xxhash import xxh64_intdigest

from stream_agent.protocol.limits import BUCKETS


def among(weights: Mapping[str, float], eligible: Collection[str]) -> dict[str, float]:
    """The weights of the eligible arms. The draws below scale them to add up to 1."""
    return {arm: weight for arm, weight in weights.items() if arm in eligible}


def draw(weights: Mapping[str, float], luck: float) -> tuple[str, float] | None:
    """The arm at `luck` in [0, 1), and its probability. None if no arm has any weight.

    >>> draw({"a": 0.125, "b": 0.375}, 0.5)
    ('b', 0.75)
    """
    total = sum(weights.values())
    left, drawn = luck * total, None
    for arm, weight in weights.items():
        if weight > 0.0:
            drawn = arm
            if (left := left - weight) < 0.0:
                break
    return None if drawn is None else (drawn, weights[drawn] / total)


def draw_for_key(
    weights: Mapping[str, float], experiment: str, key: str
) -> tuple[str, float] | None:
    """The same by weighted rendezvous hashing, with a probability that is over all keys.

    Each arm runs a race whose time is exponential at the rate of its weight, and the key fixes the
    luck of each. So a key moves only to an arm that has gained weight against its own.

    >>> draw_for_key({"adyen": 0.5, "stripe": 0.5}, "gateway", "customer-7")
    ('adyen', 0.5)
    """
    drawn, lead, total = None, 0.0, 0.0
    for arm, weight in weights.items():
        total += weight
        # Any base gives the same order, and this one is the quickest to call.
        speed = -weight / log2(luck_of(experiment, key, arm))
        if speed > lead:
            drawn, lead = arm, speed
    return None if drawn is None else (drawn, weights[drawn] / total)


def draw_with_probes(
    chances: Mapping[str, float],
    probes: Collection[str],
    luck: Callable[[], float],
    experiment: str,
    key: str,
) -> str | None:
    """The probes get their chances at random, and the key picks among the other arms."""
    if probes:
        if (drawn := draw(chances, luck())) and drawn[0] in probes:
            return drawn[0]
        chances = {arm: chance for arm, chance in chances.items() if arm not in probes}
    drawn = draw_for_key(chances, experiment, key)
    return drawn[0] if drawn else None


def key_at(key: str, place: int) -> str:
    """A fallback's key. With the first choice's luck again, its probability would be wrong."""
    return f"{key}\n{place}" if place else key


def key_digest(experiment: str, key: str) -> int:
    """All that is sent or stored of a key. Messages have it as 16 hexadecimal digits."""
    return xxh64_intdigest(f"{experiment}\n{key}\n".encode())


def bucket_in(digest: int) -> int:
    """It goes with a reward, so that intervals can allow for users who return.

    >>> bucket_in(key_digest("gateway", "customer-7"))
    6
    """
    return digest * BUCKETS >> 64


def luck_of(experiment: str, key: str, arm: str) -> float:
    """A number strictly between 0 and 1: the top 52 bits of a hash, which a double holds whole."""
    return ((xxh64_intdigest(f"{experiment}\n{key}\n{arm}".encode()) >> 12) + 0.5) * 2.0**-52
