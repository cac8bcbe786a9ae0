"""Which rows of a log an experiment has had already, from another log or live."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from stream_agent.engine.split.history import Experience
from stream_agent.engine.split.state import LearnedLog
from stream_agent.errors import UserError
from stream_agent.offline.learn.identity import Finder, Rows
from stream_agent.offline.read.ordering import grain
from stream_agent.offline.read.rows import Log
from stream_agent.protocol.messages import iso_time

IfUnsure: TypeAlias = Literal["skip", "learn"] | None

LEARNED_BEFORE = "learned before"
_LAST_MILLIS = 253_402_300_799_000


class _Overlap(NamedTuple):
    rows: Rows
    is_sure: bool
    cause: str
    """Why the rows are left out, or else what they may be among."""


def new_rows(
    log: Log, finder: Finder, had: Experience, if_unsure: IfUnsure
) -> tuple[Rows, Counter[str]]:
    """The rows to learn, and how many are left out for each cause. Raises UserError."""
    new, left_out, doubts = np.ones(len(log), np.bool_), Counter[str](), []
    for overlap in _overlaps(log, finder, had):
        if overlap.is_sure:
            left_out[overlap.cause] += int((new & overlap.rows).sum())
            new &= ~overlap.rows
        elif if_unsure != "learn":
            doubts.append(overlap)
        if not new.any():
            break
    doubts = [each for each in doubts if (new & each.rows).any()]
    if doubts and if_unsure is None:
        named = (f"{(new & each.rows).sum():,} may be among {each.cause}" for each in doubts[:3])
        hint = "Give --time if the log has times. Otherwise say" if log.times is None else "Say"
        raise UserError(
            f"nothing was learned, as trials might count twice. Of the log's {len(log):,} rows, "
            f"{'; '.join(named)}{'; and so on' * (len(doubts) > 3)}. {hint} `--overlap skip` to "
            "leave those rows out, or `--overlap learn` if they are other trials"
        )
    for doubt in doubts:
        left_out["--overlap skip"] += int((new & doubt.rows).sum())
        new &= ~doubt.rows
    return new, +left_out


def _overlaps(log: Log, finder: Finder, had: Experience) -> Iterator[_Overlap]:
    # The newest is the likeliest to leave nothing to look for.
    for name, learned in reversed(had.logs.items()):
        if (rows := finder.whole(name, learned)) is not None:
            yield _Overlap(rows, True, LEARNED_BEFORE)
            continue
        rows, is_sure = finder.shared(name, learned)
        if is_sure and learned.is_whole:
            yield _Overlap(rows, True, "from a time that was learned before")
        elif rows.any():
            yield _Overlap(rows, False, _described(learned))
    if had.rewards:
        yield from _live(log, had)


def _live(log: Log, had: Experience) -> Iterator[_Overlap]:
    """Rows are surely live ones only if there were enough live rewards to account for them."""
    suspects, unfound = np.ones(len(log), np.bool_), had.rewards
    if log.ids is not None:
        remembered = np.frombuffer(had.ids, ">u8").astype(np.uint64)
        found = np.isin(log.ids, remembered)
        # Ids outlast a reset, so more than that are no sign of rewards that still count.
        if (trials := _trials(log, found)) <= had.rewards:
            yield _Overlap(found, True, "came live, by their ids")
            unfound -= trials
            suspects = log.ids == 0 if len(remembered) >= had.rewards else ~found
    if not unfound:
        return
    is_sure, until = False, had.until / 1000
    if log.times is not None and log.is_dated:
        if had.since is None:
            suspects &= log.times <= until
        else:
            # Later rows than the last reward may be on their way, or may have been lost.
            size = grain(log.times)
            suspects &= log.times >= had.since // (1000 * size) * size
            is_sure = _trials(log, suspects) <= unfound and not any(
                log.times[suspects][-1:] > until
            )
    start = "at unknown times up" if had.since is None else f"from {_moment(had.since / 1000)}"
    among = f"the {had.rewards:,} rewards that came live {start} to {_moment(until)}"
    yield _Overlap(suspects, is_sure, "came live, by their times" if is_sure else among)


def _trials(log: Log, rows: Rows) -> int:
    return round(float(log.counts[rows].sum(dtype=np.float64)))


def _described(learned: LearnedLog) -> str:
    state = "learned" if learned.is_whole else "partly learned"
    if (outline := learned.outline) is None:
        return f"the {learned.rows:,} rows of a log that was {state} without its times"
    spell = _moment if outline.is_dated else "{:.15g}".format
    first, last = spell(outline.samples[0][0]), spell(outline.samples[-1][0])
    return f"the {learned.rows:,} rows from {first} to {last} of a log that was {state}"


def _moment(seconds: float) -> str:
    return iso_time(round(min(max(0, seconds * 1000), _LAST_MILLIS)))
