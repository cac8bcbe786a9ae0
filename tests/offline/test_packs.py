"""A dump of the rewards topic gives the same result however its rewards were packed."""

import json
import random
from itertools import cycle, islice

import pytest
from msgspec import msgpack

from stream_agent.client.buffer import Message
from stream_agent.client.parcels import Parcel
from stream_agent.errors import UserError
from stream_agent.offline.read import formats
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.log import read_log
from tests.offline.support import figures


def rewards(count=600):
    luck = random.Random(0)
    for n in range(count):
        arm = luck.choice("ab")
        drawn = {"experiment": "e", "step": 1 + n // 20, "arm": arm, "probability": 0.5}
        result = {"reward": int(luck.random() < 0.4 + 0.2 * (arm == "b")), "id": n % 590}
        yield drawn | (result if n % 50 else {"count": 5, "sum": 2}) | {"context": {"in": "],["}}


def dump(path, sizes):
    """The values of the records that the client writes for so many rewards at a time."""
    left, sizes, lines = iter(rewards()), cycle(sizes), []
    while some := list(islice(left, next(sizes))):
        messages = [Message("e", json.dumps(each).encode()) for each in some]
        lines.append(Parcel(0, messages, len(some) > 1).record(b"web").value)
    path.write_bytes(b"\n".join(lines))
    return path


@pytest.mark.parametrize("sizes", [[600], [70], [1, 33, 2], [9, 1, 1]], ids=str)
def test_evaluate_and_learn_read_packs_as_single_rewards(tmp_path, monkeypatch, sizes):
    monkeypatch.setattr(formats, "_BATCH_ROWS", 100)
    paths = dump(tmp_path / "single", [1]), dump(tmp_path / "packed", sizes)

    single, packed = (figures("evaluate", path) for path in paths)
    assert packed == single
    assert (packed["rows"], packed["leader"]) == (639, "b")

    # `learn` reads a log so, and knows its rows again by their ids and places.
    single, packed = (read_log(path, LogLayout(context=["in"]), traced=True) for path in paths)
    as_bytes = msgpack.Encoder(enc_hook=lambda array: array.tobytes()).encode
    assert as_bytes(packed) == as_bytes(single)


GOOD = '{"arm": "a", "reward": 1}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'[{GOOD},{GOOD}]\n[{GOOD},{{"arm": "a", "reward": "x"}}]', "line 2, column 'reward'"),
        (f"[{GOOD},{GOOD}]\n\n[{GOOD},3]", "line 3 is not a JSON object or a pack"),
        (f"{GOOD}\n[[{GOOD}]]", "line 2 is not a JSON object or a pack"),
        (f"{GOOD}\n[{GOOD},{GOOD[:9]}", "line 2 .* does not end as one"),
        (f"{GOOD}\n[{','.join([GOOD] * 1001)}]", "line 2 .* at most 1000 rewards"),
        (f"[{','.join([GOOD] * 1001)}]", "one JSON array; write an object a line"),
    ],
    ids=["cell", "number", "nested", "cut off", "too many", "an array"],
)
def test_a_fault_in_a_pack_is_named_by_its_line(tmp_path, text, message):
    (path := tmp_path / "dump").write_text(text)
    with pytest.raises(UserError, match=message):
        read_log(path, LogLayout())
