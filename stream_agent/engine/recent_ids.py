"""The newest reward ids of an experiment, at eight bytes each."""

from collections.abc import Sequence

import numpy as np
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

    def add(self, digests: Sequence[bytes], capacity: int) -> list[int]:
        """Remember ids among at least the last `capacity`. Returns the places of known ones."""
        buckets, known = self.buckets, []
        if len(digests) > 64 + 2 * len(buckets) and self._add_if_all_new(digests, capacity):
            return []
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
        self.add([digests[at : at + _DIGEST_BYTES] for at in starts], capacity)

    def _add_if_all_new(self, digests: Sequence[bytes], capacity: int) -> bool:
        """One pass over all that is remembered, which for many ids beats a search for each."""
        buckets, new = self.buckets, np.frombuffer(b"".join(digests), "<u8")
        if len(buckets) * _SURE_IDS < capacity:
            return False
        old, sieve = np.frombuffer(b"".join(buckets), "<u8"), np.zeros(2**16, bool)
        sieve[new.view("<u2")[3::4]] = True
        suspects = np.sort(np.concatenate([new, old[sieve.take(old.view("<u2")[3::4])]]))
        if (suspects[1:] == suspects[:-1]).any():
            return False
        homes = (new.view(">u2")[::4].astype(np.intp) % len(buckets)).astype(np.uint16)
        ordered, start = new[homes.argsort(kind="stable")].tobytes(), 0
        ends = _DIGEST_BYTES * np.bincount(homes, minlength=len(buckets)).cumsum()
        for bucket, end in zip(buckets, ends.tolist(), strict=True):
            bucket += ordered[start:end]
            del bucket[:-_BUCKET_BYTES]
            start = end
        return True

    def _spread(self, width: int) -> None:
        """`width` is a multiple of the last, so each new bucket draws on one old one, in order."""
        wider = [bytearray() for _ in range(width)]
        for bucket in self.buckets:
            for at in range(0, len(bucket), _DIGEST_BYTES):
                wider[(bucket[at] << 8 | bucket[at + 1]) % width] += bucket[at : at + _DIGEST_BYTES]
        self.buckets = wider
