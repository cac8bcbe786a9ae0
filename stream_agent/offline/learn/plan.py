"""What `learn` sends so that an experiment has each trial of a log once."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.engine.spec import RewardSpec, Spec
from stream_agent.engine.split.history import Experience
from stream_agent.engine.split.state import LearnedLog
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.weighting import Weighting, weigh
from stream_agent.offline.learn.identity import Finder, fingerprint
from stream_agent.offline.learn.overlap import IfUnsure, new_rows
from stream_agent.offline.learn.tallies import summarize, within_range
from stream_agent.offline.read.measures import measure_logs
from stream_agent.offline.read.rows import Log
from stream_agent.protocol import limits
from stream_agent.protocol.history import History, PastTally, Period, Seen

_PART_BYTES = limits.RECORD_BYTES * 3 // 4


class Plan(Struct):
    """`parts` teach the `new` rows, and `unsent` ones finish runs that were cut short."""

    new: Log
    left_out: Counter[str]
    parts: list[History] = []
    warnings: list[str] = []
    unsent: list[History] = []


def plan_for(log: Log, spec: Spec, had: Experience, if_unsure: IfUnsure = None) -> Plan:
    """Raises UserError."""
    finder = Finder(log)
    plan = _plan(log, finder, spec, had, if_unsure)
    earlier: dict[str, LearnedLog] = {}
    for name, begun in had.logs.items():
        if not begun.is_whole and (rows := finder.whole(name, begun)) is not None:
            # The file and the experiment as they were then give the same parts again.
            then = log.part(rows)
            parts = _plan(then, Finder(then), spec, replace(had, logs=earlier), if_unsure).parts
            if len(parts) == begun.parts and parts[0].log.startswith(name):
                plan.unsent += [replace(part, log=name) for part in parts[begun.done :]]
            elif if_unsure != "skip":
                raise UserError(
                    f"{begun.rows:,} of the log's rows are from a run that was cut short after "
                    f"{begun.done} of {begun.parts} parts. Finish it with the same flags and the "
                    "rows in the same order, or say `--overlap skip` to do without the other parts"
                )
            else:
                plan.warnings.append("The run that was cut short stays unfinished.")
        earlier[name] = begun
    return plan


def _plan(log: Log, finder: Finder, spec: Spec, had: Experience, if_unsure: IfUnsure) -> Plan:
    rows, left_out = new_rows(log, finder, had, if_unsure)
    plan = Plan(log if rows.all() else log.part(rows), left_out)
    if not plan.new.trials:
        return plan
    if not log.metrics:
        plan.new = within_range(plan.new, spec.reward)
    weighting = weigh(timed := plan.new.timed())
    pieces = _cut(list(_tallies(timed, weighting, spec)))
    outline, seen = finder.outline(), Seen(len(had.logs), had.since)
    # Only runs that send the very same parts share a name, so none can finish another's wrongly.
    content = hashlib.sha256(msgspec.json.encode([outline, pieces])).hexdigest()[:16]
    name = fingerprint(log) + content
    period = None if if_unsure == "learn" else _period(plan.new)
    plan.parts = [
        History(name, len(log), number, len(pieces), piece, outline, seen, period)
        for number, piece in enumerate(pieces, 1)
    ]
    plan.warnings = list(weighting.warnings)
    return plan


def _tallies(log: Log, weighting: Weighting, spec: Spec) -> Iterator[PastTally]:
    if not (spec.goal and log.metrics):
        yield from summarize(log, weighting, spec.reward, spec.arm_names)
        return
    for name, part, weights in measure_logs(
        log, weighting.weights, spec.goal, spec.baseline_weights
    ):
        low, high = part.reward_range()
        bounds = RewardSpec(low, high if high > low else low + abs(low))
        if name == OBJECTIVE and spec.objective is None:
            part, bounds = within_range(part, spec.reward), spec.reward
        for each in summarize(part, replace(weighting, weights=weights), bounds, spec.arm_names):
            yield replace(each, metric=name or None)


def _period(log: Log) -> Period | None:
    if log.times is None or not log.is_dated:
        return None
    since, until = (round(1000 * float(time)) for time in log.times[[0, -1]].clip(0, 2**40))
    return Period(since, until, min(limits.TRIALS, log.trials))


def _cut(tallies: Sequence[PastTally]) -> list[list[PastTally]]:
    """Into pieces that each fit one record."""
    pieces: list[list[PastTally]] = []
    room = 0
    for tally in tallies:
        size = len(msgspec.json.encode(tally)) + 1
        if size > room or len(pieces[-1]) == limits.PAST_TALLIES:
            pieces.append([])
            room = _PART_BYTES
        pieces[-1].append(tally)
        room -= size
    return pieces
