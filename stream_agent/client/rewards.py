"""What the client sends of each reward: a message of its own, a share of a tally, or nothing."""

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from stream_agent.client.arguments import message_value
from stream_agent.client.buffer import Buffer, Message
from stream_agent.client.cache import DecisionCache
from stream_agent.client.decision import Decision, encode
from stream_agent.protocol.messages import RewardMessage

# Longer than the pause between two tries to read the decisions, and shorter than `close` waits.
_LOOK_UP_SECONDS = 3


class Rewards:
    """Any thread may report. A `reward` of None is a discard."""

    def __init__(self, buffer: Buffer, cache: DecisionCache) -> None:
        self._buffer, self._cache = buffer, cache

    def report(self, decision: Decision[Any], reward: float | None, name: str | None) -> None:
        buffer, experiment = self._buffer, decision.experiment
        if not decision.is_of_step:
            self._report_stepless(decision, reward, name)
        elif decision.weights is None:
            buffer.put(Message(experiment, one_arm_value(decision, reward, name)))
        elif reward is None or name is not None:
            buffer.put(Message(experiment, split_value(decision, reward, name)))
        elif not buffer.fold(likeness := _likeness(decision, reward)):
            tally = partial(split_value, decision, reward, None)
            buffer.put(Message(experiment, tally(1), likeness=likeness, tally=tally))

    async def look_up(self, batch: list[Message], connected_for: float) -> None:
        """Give the search for their experiments a moment to show which of these are moot.

        If it finds no decision they must go: a pattern's experiment begins with its first event.
        """
        cache = self._cache
        times = {each.experiment: each.timestamp for each in batch if each.timestamp}
        if not times:
            return
        waited = min(connected_for, max(0, time.time() - max(times.values()) / 1000))
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_UP_SECONDS - waited):
                for experiment in times:
                    while not (cache.peek(experiment) or cache.knows(experiment)):
                        await cache.change(experiment)

    def _report_stepless(
        self, decision: Decision[Any], reward: float | None, name: str | None
    ) -> None:
        """Any arm teaches a split experiment. Any other takes only the arm of its step."""
        experiment = decision.experiment
        self._cache.get(experiment)  # A process that has only a token has yet to look for it.
        is_moot = partial(self._is_one_arm, experiment)
        if reward is None or is_moot():
            self._buffer.leave_out()
            return
        # Should it prove to be a one-arm experiment, this keeps it from another request's step.
        request_id = None if self._cache.peek(experiment) else decision.request_id
        value = split_value(decision, reward, name, request_id=request_id)
        # With no step, it is the record's time that says when the arm was played.
        self._buffer.put(Message(experiment, value, is_moot, time.time_ns() // 1_000_000))

    def _is_one_arm(self, experiment: str) -> bool:
        published = self._cache.peek(experiment)
        return published is not None and published.weights is None


def one_arm_value(decision: Decision[Any], reward: float | None, name: str | None) -> bytes:
    played = decision.experiment, decision.step, decision.arm
    return message_value(RewardMessage(reward, *played, name, discard=reward is None), "the reward")


def split_value(
    decision: Decision[Any],
    reward: float | None,
    name: str | None,
    count: int = 1,
    request_id: str | None = None,
) -> bytes:
    """One reward, or a tally of `count` equal ones."""
    value = RewardMessage(
        reward, decision.experiment, decision.step, decision.arm, name, request_id
    )
    value.probability, value.context = decision.probability, decision.context or None
    value.eligible = None if decision.eligible is None else sorted(set(decision.eligible))
    if reward is None:
        value.discard = True
    elif count > 1:
        value.reward, value.count = None, count
        value.sum, value.sum_of_squares = count * reward, count * reward * reward
    return encode(value) if count > 1 else message_value(value, "the reward")


def _likeness(decision: Decision[Any], reward: float) -> Hashable:
    """Only equal rewards are folded, so one that is out of range takes no other with it."""
    # As JSON, in which true and 1 differ.
    context = encode(decision.context) if decision.context else None
    drawn = decision.arm, decision.probability, decision.eligible, context
    return decision.experiment, decision.step, reward, drawn
