"""What a `learn` command carries: a log's trials, added up."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_agent.protocol import limits

_Count = Annotated[int, Meta(ge=1, le=limits.TRIALS)]


class PastTally(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Trials of one arm from before the experiment, in the user's units."""

    arm: str
    count: _Count
    sum: float
    sum_of_squares: float | None = None
    probability: Annotated[float, Meta(gt=0, le=1)] | None = None
    context: dict[str, Any] | None = None


class History(Struct, frozen=True, forbid_unknown_fields=True):
    """One of the `parts` of a log with so many `rows`, counted from 1. `log` identifies it."""

    log: Annotated[str, Meta(min_length=1, max_length=32)]
    rows: _Count
    part: _Count
    parts: _Count
    tallies: Annotated[list[PastTally], Meta(max_length=limits.PAST_TALLIES)]
