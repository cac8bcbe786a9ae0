"""The newest reward ids of an experiment, at eight bytes each."""

from collections.abc import Iterable

from msgspec import Struct, field
from xxhash import xxh3_64_digest

_DIGEST_BYTES = 8
_BUCKET_BYTES = 256 * _DIGEST_BYTES
# Ids spread unevenly. When this many per bucket have come, 256 is seven standard deviations away.
_SURE_IDS = 160


digest_of = xxh3_64_digest


class RecentIds(Struct, array_like=True, gc=False):
    """Hashes of ids, in first-in-first-out buckets that are short enough to search as bytes.

    A set of strings would take ten times the memory. At the default capacity, a new id is mistaken
    for an old one about once in 10^15 rewards.
    """

    buckets: list[bytearray] = field(default_factory=lambda: [bytearray()])

    def add(self, digests: Iterable[bytes], capacity: int) -> list[int]:
        """Remember ids among at least the last `capacity`. Returns the places of known ones."""
        buckets, known = self.buckets, []
        for place, digest in enumerate(digests):
            bucket = buckets[(digest[0] << 8 | digest[1]) % len(buckets)]
            if bucket.rfind(digest) >= 0:
                known.append(place)
                continue
            bucket += digest
            if len(bucket) > _BUCKET_BYTES:
                if (sure := len(buckets) * _SURE_IDS) < capacity:
                    self._spread(len(buckets) * min(8, -(-capacity // sure)))
                    buckets = self.buckets
                else:
                    del bucket[:_DIGEST_BYTES]
        return known

    def extend(self, digests: bytes, capacity: int) -> None:
        starts = range(0, len(digests), _DIGEST_BYTES)
        self.add((digests[at : at + _DIGEST_BYTES] for at in starts), capacity)

    def _spread(self, width: int) -> None:
        """`width` is a multiple of the last, so each new bucket draws on one old one, in order."""
        wider = [bytearray() for _ in range(width)]
        for bucket in self.buckets:
            for at in range(0, len(bucket), _DIGEST_BYTES):
                wider[(bucket[at] << 8 | bucket[at + 1]) % width] += bucket[at : at + _DIGEST_BYTES]
        self.buckets = wider
