"""Takes in a log of trials from before the experiment, once however often it is sent.

A log comes in numbered parts. How many of them were learned is kept for as long as what they
taught, so a part that comes again changes nothing, and a run that was cut short can go on.

Only the sender has the rows, so it is the one to leave out those that the experiment has already.
It says what it saw, and its log is refused if that is no longer all. Rewards that are read only
afterwards, from a backlog or a new source, are told by their times.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.engine.metrics.values import checked_squares, checked_values
from stream_agent.engine.orders.controls import check_arm
from stream_agent.engine.spec import Spec
from stream_agent.engine.split.features import checked_context
from stream_agent.engine.split.state import LearnedLog
from stream_agent.engine.split.tallies import tally_sums
from stream_agent.engine.state import EventCounts
from stream_agent.policies.weights import Trials
from stream_agent.protocol import limits
from stream_agent.protocol.history import History, PastTally
from stream_agent.protocol.names import quoted


class Experience(Struct, frozen=True):
    """What an experiment has learned from, for a sender to compare a log with.

    Its live `rewards` came from `since`, if that is known, `until` another Unix time in
    milliseconds. `ids` has the digests of the ids that it remembers.
    """

    logs: dict[str, LearnedLog] = {}
    rewards: int = 0
    since: int | None = None
    until: int = 0
    ids: bytes = b""


def take_part(
    spec: Spec, learned: dict[str, LearnedLog], live: EventCounts, part: History | None, now: int
) -> list[Trials]:
    """What the policy is to observe, which is nothing if it has done so. Raises Rejected."""
    if part is None:
        raise _refused("learn needs a `history`")
    known = learned.get(part.log) or LearnedLog(part.rows, part.parts, outline=part.outline)
    if known.is_whole or (part.parts == known.parts and part.part <= known.done):
        return []
    if part.parts != known.parts:
        raise _refused(
            f"this log was begun in {known.parts} parts, not {part.parts}; "
            "send it with the same columns as then"
        )
    if part.part != known.done + 1:
        raise _refused(f"part {part.part} of this log has come before part {known.done + 1}")
    if part.log not in learned:
        _check_new(part, len(learned), live.since)
    trials = [_trials(spec, tally) for tally in part.tallies]
    if not known.done and (period := part.period):
        # Times with no zone may seem to lie ahead, but a log holds nothing that is yet to happen.
        known.period = replace(period, until=min(period.until, now - 1))
    known.done += 1
    known.trials += sum(each.count for each in trials)
    learned[part.log] = known
    return trials


def log_holding(learned: dict[str, LearnedLog], time: int, trials: int) -> LearnedLog | None:
    """The log that has taught live trials of this time already, if it has enough left for them."""
    for log in learned.values():
        if (p := log.period) and p.since <= time <= p.until and max(1, trials) <= p.trials:
            return log
    return None


def _check_new(part: History, logs: int, live_since: int | None) -> None:
    if logs >= limits.LOGS:
        raise _refused(f"it has learned {limits.LOGS} logs, which is the limit")
    if (seen := part.seen) is None:
        return
    if seen.logs != logs:
        raise _refused("its logs have changed since this one was compared with them; run it again")
    if seen.live_since != live_since:
        ends = part.outline.samples[-1][0] if part.outline and part.outline.is_dated else math.inf
        if live_since is None or live_since // 1000 <= ends:
            raise _refused("live rewards that this log may hold have just come; run it again")


def _trials(spec: Spec, tally: PastTally) -> Trials:
    check_arm(spec, tally.arm)
    drawn = tally.probability, None, None, checked_context(spec.context, tally.context)
    count, name, goal = tally.count, tally.metric, spec.goal
    if name is None and spec.objective is None:
        _, total, squares = tally_sums(count, tally.sum, tally.sum_of_squares, spec.reward, 0)
        return Trials(tally.arm, count, total, squares, *drawn)
    if goal is None or (name is not None and name not in goal.measures):
        raise Rejected(Cause.UNKNOWN_METRIC, f"the experiment has no metric {quoted(name)}")
    if name in goal.metrics:
        checked_values(spec, None, {name: tally.sum}, count)
    squares = checked_squares(name or "the objective", count, tally.sum, tally.sum_of_squares)
    moments = {name or OBJECTIVE: (count, tally.sum if name else goal.sign * tally.sum, squares)}
    # Each trial comes once for each measure, and is counted with the objective's first term.
    counted = count if spec.objective and name == next(iter(goal.terms)) else 0
    return Trials(tally.arm, counted, 0.0, 0.0, *drawn, measures=moments)


def _refused(message: str) -> Rejected:
    return Rejected(Cause.REFUSED, message)
