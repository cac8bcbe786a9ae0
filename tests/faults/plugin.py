"""A plug-in policy that can be slow, or broken for a while. It keeps exact sums of its rewards."""

import time
from pathlib import Path

from msgspec import Struct, msgpack

from stream_agent.policies import ArmEstimate, Arms, ArmsReport, Choice, Policy


class Options(Struct, frozen=True):
    seconds: float = 0.0
    """How long each reward holds up the worker."""
    broken_by: str | None = None
    """While this file exists, it raises halfway through learning."""


class Troubled(Policy):
    space_type = Arms
    options_type = Options

    def __init__(self, space, options, seed, state):
        self._options = options
        self._sums = msgpack.decode(state) if state else {arm: [0, 0.0] for arm in space.names}

    def choose(self, eligible=None):
        arms = [arm for arm in self._sums if eligible is None or arm in eligible]
        return Choice(min(arms, key=lambda arm: self._sums[arm][0]), "explore")

    def learn(self, choice, reward):
        time.sleep(self._options.seconds)
        self._sums[choice.arm][0] += 1
        if self._options.broken_by and Path(self._options.broken_by).exists():
            raise ZeroDivisionError("the plug-in is broken")
        self._sums[choice.arm][1] += reward

    def abandon(self, choice):
        """Nothing is kept for an open choice."""

    def best(self):
        return max(self._sums, key=lambda arm: self._sums[arm][1])

    def report(self):
        return ArmsReport(
            arms={
                arm: ArmEstimate(pulls=pulls, mean=total / pulls if pulls else None)
                for arm, (pulls, total) in self._sums.items()
            }
        )

    def snapshot(self):
        return msgpack.encode(self._sums)
