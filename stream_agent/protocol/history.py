"""What a `learn` command carries: a log's trials, added up."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_agent.protocol import limits

SKETCH_SHAPE = 3, 64
"""So many tables of so many sums, each of eight bytes."""
_SKETCH_BYTES = SKETCH_SHAPE[0] * SKETCH_SHAPE[1] * 8
_Hash = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=1, le=limits.TRIALS)]


class PastTally(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Trials of one arm from before the experiment, in the user's units.

    The sums are those of `metric`, or else of what is optimised.
    """

    arm: str
    count: _Count
    sum: float
    sum_of_squares: float | None = None
    probability: Annotated[float, Meta(gt=0, le=1)] | None = None
    context: dict[str, Any] | None = None
    metric: str | None = None


class Outline(Struct, frozen=True, forbid_unknown_fields=True):
    """Enough of a log with times to find its rows again in another file.

    `samples` has some of its times, from the first to the last, each with a hash of the rows of
    that second. The last second has `at_end` rows. `sketch` has sums of the hashes of all rows.
    """

    is_dated: bool
    samples: Annotated[list[tuple[float, _Hash]], Meta(min_length=1, max_length=32)]
    at_end: _Count
    sketch: Annotated[bytes, Meta(min_length=_SKETCH_BYTES, max_length=_SKETCH_BYTES)]


class Seen(Struct, frozen=True, forbid_unknown_fields=True):
    """What the experiment had when the sender left out the trials that it had already.

    That is so many `logs`, and live rewards since a Unix time in milliseconds, if any.
    """

    logs: Annotated[int, Meta(ge=0, le=limits.LOGS)]
    live_since: int | None = None


class Period(Struct, frozen=True, forbid_unknown_fields=True):
    """So many `trials` of a log lie from one Unix time in milliseconds to another."""

    since: int
    until: int
    trials: Annotated[int, Meta(ge=0, le=limits.TRIALS)]


class History(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One of the `parts` of a log with so many `rows`, counted from 1. `log` identifies it.

    Live rewards of its `period` that are yet to be read are the log's own trials.
    """

    log: Annotated[str, Meta(min_length=1, max_length=32)]
    rows: _Count
    part: _Count
    parts: _Count
    tallies: Annotated[list[PastTally], Meta(max_length=limits.PAST_TALLIES)]
    outline: Outline | None = None
    seen: Seen | None = None
    period: Period | None = None
