import random

from stream_agent.store import parts
from stream_agent.store.envelope import seal


def test_a_value_that_an_earlier_release_cut_into_larger_parts_is_read_whole(monkeypatch):
    sealed = seal(random.Random(0).randbytes(1_300_000))
    with monkeypatch.context() as earlier:
        earlier.setattr(parts, "PART_BYTES", 512 * 1024)
        stored = dict(parts.split("e", sealed))
    assert len(stored) == 3
    assert parts.take("e", stored, "it") == sealed
    assert not stored
