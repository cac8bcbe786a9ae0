"""Takes in a log of trials from before the experiment, once however often it is sent.

A log comes in numbered parts. How many of them were learned is kept for as long as what they
taught, so a part that comes again changes nothing, and a run that was cut short can go on.
"""

from stream_agent.engine.controls import check_arm
from stream_agent.engine.events import Cause, Rejected, Reward
from stream_agent.engine.features import checked_context
from stream_agent.engine.results import LearnedLog, tally_sums
from stream_agent.engine.spec import Spec
from stream_agent.policies.weights import Trials
from stream_agent.protocol import limits
from stream_agent.protocol.history import History, PastTally


def take_part(spec: Spec, learned: dict[str, LearnedLog], part: History | None) -> list[Trials]:
    """What the policy is to observe, which is nothing if it has done so. Raises Rejected."""
    if part is None:
        raise _refused("learn needs a `history`")
    known = learned.get(part.log) or LearnedLog(part.rows, part.parts)
    if known.is_whole or (part.parts == known.parts and part.part <= known.done):
        return []
    if part.parts != known.parts:
        raise _refused(
            f"this log was begun in {known.parts} parts, not {part.parts}; "
            "send it with the same columns as then"
        )
    if part.part != known.done + 1:
        raise _refused(f"part {part.part} of this log has come before part {known.done + 1}")
    if part.log not in learned and len(learned) >= limits.LOGS:
        raise _refused(f"it has learned {limits.LOGS} logs, which is the limit")
    trials = [_trials(spec, tally) for tally in part.tallies]
    known.done += 1
    known.trials += sum(each.count for each in trials)
    learned[part.log] = known
    return trials


def _trials(spec: Spec, tally: PastTally) -> Trials:
    check_arm(spec, tally.arm)
    as_reward = Reward("", tally.sum, 0, squares=tally.sum_of_squares)
    sums = tally_sums(as_reward, tally.count, spec.reward, 0)
    context = checked_context(spec.context, tally.context)
    return Trials(
        tally.arm,
        tally.count,
        sums.unit_total,
        sums.unit_squares,
        tally.probability,
        None,
        None,
        context,
    )


def _refused(message: str) -> Rejected:
    return Rejected(Cause.REFUSED, message)
