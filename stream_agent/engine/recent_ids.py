"""The newest reward ids of an experiment, at ten bytes each."""

from hashlib import blake2b
from math import isqrt

from msgspec import Struct

_DIGEST_BYTES = 8
_IDS_PER_BUCKET = 500


class RecentIds(Struct, array_like=True, gc=False):
    """Hashes of ids, in first-in-first-out buckets that are short enough to search as bytes.

    A set of strings would take ten times the memory. A new id is mistaken for an old one about
    once in 10^15 rewards.
    """

    width: int
    buckets: dict[int, bytearray] = {}

    @classmethod
    def sized_for(cls, capacity: int) -> "RecentIds":
        return cls(width=max(1, capacity // _IDS_PER_BUCKET))

    def add(self, identifier: str, capacity: int) -> bool:
        """Remember an id among at least the last `capacity`. False if it was there already."""
        digest = blake2b(identifier.encode(), digest_size=_DIGEST_BYTES + 2).digest()
        index = (digest[-1] << 8 | digest[-2]) % self.width
        digest = digest[:_DIGEST_BYTES]
        bucket = self.buckets.get(index)
        if bucket is None:
            bucket = self.buckets[index] = bytearray()
        elif digest in bucket:
            return False
        bucket += digest
        # Ids spread unevenly, so each bucket keeps six standard deviations more than its part.
        part = capacity // self.width
        excess = len(bucket) - _DIGEST_BYTES * (part + 6 * isqrt(part))
        if excess > 0:
            del bucket[:excess]
        return True
