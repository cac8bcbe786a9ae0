"""What the client sends of each reward: a message of its own, a share of a tally, or nothing."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

from stream_agent.client.arguments import Keyed, Metrics, Tally, message_value
from stream_agent.client.buffer import Buffer, Message
from stream_agent.client.decision import Decision, encode
from stream_agent.client.published import Published
from stream_agent.errors import UserError
from stream_agent.protocol.messages import RewardMessage

Result: TypeAlias = float | Tally | Metrics | Keyed | None
"""None is a discard."""


class Rewards:
    """Any thread may report. `now` gives milliseconds since 1970."""

    def __init__(
        self, buffer: Buffer, peek: Callable[[str], Published | None], now: Callable[[], int]
    ) -> None:
        self._buffer, self._peek, self._now = buffer, peek, now

    def report(self, decision: Decision[Any], result: Result, name: str | None) -> None:
        buffer, experiment = self._buffer, decision.experiment
        if type(result) is Keyed:
            # A window goes by this time, however long the message waits for Kafka.
            value = split_value(decision, result, name)
            buffer.put(Message(experiment, value, timestamp=self._now(), may_wait=True))
        elif not decision.is_of_step:
            self._report_stepless(decision, result, name)
        elif decision.weights is None:
            buffer.put(Message(experiment, one_arm_value(decision, result, name)))
        elif type(result) is not float or name is not None:
            value, may_wait = split_value(decision, result, name), decision.request_id is None
            buffer.put(Message(experiment, value, count=count_of(result), may_wait=may_wait))
        elif not buffer.fold(likeness := _likeness(decision, result)):
            tally = partial(split_value, decision, result, None)
            buffer.put(Message(experiment, tally(1), likeness=likeness, tally=tally, may_wait=True))

    def _report_stepless(self, decision: Decision[Any], result: Result, name: str | None) -> None:
        """Any arm teaches a split experiment. Any other takes only the arm of its step."""
        experiment, count = decision.experiment, count_of(result)
        is_moot = partial(self._is_one_arm, experiment)
        if result is None or is_moot():
            self._buffer.leave_out(count)
            return
        # Should it prove to be a one-arm experiment, this keeps it from another request's step.
        request_id = None if self._peek(experiment) else decision.request_id
        value = split_value(decision, result, name, request_id=request_id)
        # With no step, it is the record's time that says when the arm was played.
        self._buffer.put(Message(experiment, value, is_moot, self._now(), count=count))

    def _is_one_arm(self, experiment: str) -> bool:
        published = self._peek(experiment)
        return published is not None and published.weights is None


def count_of(result: Result) -> int:
    """How many rewards it is in `health`. A tally that only adds to earlier trials is one."""
    return 1 if not isinstance(result, Tally | Metrics) else result.count or 1


def one_arm_value(decision: Decision[Any], result: Result, name: str | None) -> bytes:
    if isinstance(result, Metrics) and not isinstance(decision.arm, str):
        return split_value(decision, result, name)
    if not (result is None or isinstance(result, float)):
        what = "a tally" if isinstance(result, Tally) else "metrics"
        raise UserError(f"only an experiment that splits its traffic takes {what}")
    played = decision.experiment, decision.step, decision.arm
    return message_value(RewardMessage(result, *played, name, discard=result is None), "the reward")


def split_value(
    decision: Decision[Any],
    result: Result,
    name: str | None,
    count: int = 1,
    request_id: str | None = None,
) -> bytes:
    """One result, or a tally of `count` equal rewards."""
    step = decision.step if decision.is_of_step else None
    value = RewardMessage(None, decision.experiment, step, decision.arm, name, request_id)
    value.probability, value.context = decision.probability, decision.context or None
    value.bucket, value.kept = decision.bucket, decision.reason == "kept" or None
    value.eligible = None if decision.eligible is None else sorted(set(decision.eligible))
    if type(result) is float and count == 1:
        value.reward = result
    elif result is None:
        value.discard = True
    elif isinstance(result, Keyed):
        value.key_digest, value.metrics = f"{result.digest:016x}", result.values
        value.expose, value.bucket = result.values is None or None, None
        value.arm = decision.arm or None
    elif isinstance(result, Tally):
        value.count, value.sum, value.sum_of_squares = result.count, result.sum, result.squares
    elif isinstance(result, Metrics):
        value.count, value.metrics = result.count, result.values
        value.metric_squares = result.squares
    else:
        value.count, value.sum = count, count * result
        value.sum_of_squares = count * result * result
    return encode(value) if count > 1 else message_value(value, "the reward")


def _likeness(decision: Decision[Any], reward: float) -> Hashable:
    """Only equal rewards are folded, so one that is out of range takes no other with it."""
    # As JSON, in which true and 1 differ.
    context = encode(decision.context) if decision.context else None
    drawn = decision.arm, decision.probability, decision.eligible, context, decision.bucket
    return decision.experiment, decision.step, reward, drawn, decision.reason == "kept"
