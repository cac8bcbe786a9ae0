"""Random numbers whose whole state is one integer, so that snapshots stay small and exact."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

_MASK = 2**64 - 1


class Rng(Struct, array_like=True, gc=False):
    """SplitMix64 (Steele, Lea and Flood, 2014). The seed is any integer in [0, 2**64)."""

    state: int

    def uniform(self) -> float:
        """The next number in [0, 1)."""
        self.state = z = (self.state + 0x9E3779B97F4A7C15) & _MASK
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
        z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
        return ((z ^ (z >> 31)) >> 11) * 2.0**-53


def shuffled(names: Iterable[str], seed: int, earlier: Sequence[str] = ()) -> tuple[str, ...]:
    """The names in a random order that owes nothing to the order in which they are given.

    Those that are also in `earlier` come first, in that order.
    """
    places = {name: place for place, name in enumerate(earlier)}

    def key(name: str) -> tuple[int, int]:
        return places.get(name, len(places)), xxh3_64_intdigest(name.encode(), seed)

    return tuple(sorted(names, key=key))
