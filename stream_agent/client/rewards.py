"""What the client sends of each reward: a message of its own, a share of a tally, or nothing."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Hashable
from functools import partial
from typing import Any

from stream_agent.client.cache import DecisionCache
from stream_agent.client.decision import Decision, encode
from stream_agent.client.link import Link
from stream_agent.client.outbox import Message, Outbox
from stream_agent.protocol.messages import RewardMessage

_MOST_STARTERS = 1000
_STARTER_SECONDS = 1


class Rewards:
    """Any thread may call it. A `reward` of None is a discard."""

    def __init__(self, outbox: Outbox, cache: DecisionCache, reading: Link, capacity: int) -> None:
        self._outbox = outbox
        self._cache, self._reading, self._capacity = cache, reading, capacity
        self._lock = threading.Lock()
        self._starters: dict[str, float] = {}
        self._held: dict[str, deque[Message]] = {}
        """Defaults' rewards, until a first decision shows whether their experiment takes them."""
        self._held_count = 0

    def report(self, decision: Decision[Any], reward: float | None, name: str | None) -> None:
        if not decision.is_of_step:
            if reward is not None:
                self._report_default(decision, reward, name)
        elif decision.weights is None:
            self._outbox.put(Message(decision.experiment, one_arm_value(decision, reward, name)))
        elif reward is None or name is not None:
            self._outbox.put(Message(decision.experiment, split_value(decision, reward, name)))
        elif not self._outbox.fold(likeness := _likeness(decision, reward)):
            value = partial(split_value, decision, reward, None)
            self._outbox.put(Message(decision.experiment, value, likeness=likeness))

    def release(self, experiment: str) -> None:
        """Send or drop what was held, if the experiment has a decision by now."""
        if experiment in self._held and (published := self._cache.peek(experiment)):
            with self._lock:
                held = self._held.pop(experiment, ())
                self._held_count -= len(held)
            for message in held if published.weights is not None else ():
                self._outbox.put(message)

    def _report_default(self, decision: Decision[Any], reward: float, name: str | None) -> None:
        """Any arm teaches a split experiment. Any other takes only the arm of its step."""
        experiment = decision.experiment
        self._cache.get(experiment)  # A process that has only a token has yet to look for it.
        if self._is_one_arm(experiment):
            return
        if decision.request_id is None and self._needs_starter(experiment):
            value = split_value(decision, reward, name or new_id())
            self._outbox.put(Message(experiment, value, partial(self._is_one_arm, experiment)))
            return
        # With no step, it is the record's time that says when the arm was played.
        now = time.time_ns() // 1_000_000
        message = Message(experiment, split_value(decision, reward, name), timestamp=now)
        with self._lock:
            self._held.setdefault(experiment, deque()).append(message)
            self._held_count += 1
            if self._held_count > self._capacity:
                longest_held = next(iter(self._held))
                self._held[longest_held].popleft()
                self._held_count -= 1
                if not self._held[longest_held]:
                    del self._held[longest_held]
        self.release(experiment)

    def _is_one_arm(self, experiment: str) -> bool:
        published = self._cache.peek(experiment)
        return published is not None and published.weights is None

    def _needs_starter(self, experiment: str) -> bool:
        """Whether to send a default's reward at once.

        A pattern experiment exists only from its first event on, so one a second goes out until
        there is a decision. It names the arm that was played, and so can count for no other.
        """
        # While the topic cannot be read, the experiment may well exist, and one is enough.
        is_enough = not self._reading.is_up and experiment in self._starters
        if is_enough or self._cache.peek(experiment) is not None:
            return False
        now = time.monotonic()
        with self._lock:
            if len(self._starters) >= _MOST_STARTERS:
                self._starters.clear()
            if is_due := now >= self._starters.get(experiment, now):
                self._starters[experiment] = now + _STARTER_SECONDS
        return is_due


def new_id() -> str:
    return secrets.token_hex(12)


def one_arm_value(decision: Decision[Any], reward: float | None, name: str | None) -> bytes:
    """It always has an id, by which a worker that knows no sender's number tells a repeat."""
    played = decision.experiment, decision.step, decision.arm
    return encode(RewardMessage(reward, *played, name or new_id(), discard=reward is None))


def split_value(
    decision: Decision[Any], reward: float | None, name: str | None, count: int = 1
) -> bytes:
    """One reward, or a tally of `count` equal ones."""
    value = RewardMessage(reward, decision.experiment, decision.step, decision.arm, name)
    value.probability, value.context = decision.probability, decision.context or None
    value.eligible = None if decision.eligible is None else sorted(set(decision.eligible))
    if reward is None:
        value.discard = True
    elif count > 1:
        value.reward, value.count = None, count
        value.sum, value.sum_of_squares = count * reward, count * reward * reward
    return encode(value)


def _likeness(decision: Decision[Any], reward: float) -> Hashable:
    """Only equal rewards are folded, so one that is out of range takes no other with it."""
    # As JSON, in which true and 1 differ.
    context = encode(decision.context) if decision.context else None
    drawn = decision.arm, decision.probability, decision.eligible, context
    return decision.experiment, decision.step, reward, drawn
