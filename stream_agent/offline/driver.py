"""One experiment in the embedded core, stepped through simulated time as servers would see it."""

from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
from msgspec import json
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.config.file import LimitsConfig
from stream_agent.embedded.core import Core
from stream_agent.engine.events import Cause, Rejected, Reward
from stream_agent.engine.kinds import new_experiment
from stream_agent.engine.spec import Spec, StepSpec, millis
from stream_agent.errors import UserError
from stream_agent.ingest.wire.output import Output
from stream_agent.policies.base import BasePolicy
from stream_agent.policies.spaces import Arm, Context
from stream_agent.protocol import limits
from stream_agent.protocol.draw import among
from stream_agent.protocol.ranking import Ranking
from stream_agent.protocol.rule import Model

HOUR = 3600.0
_NAME = "offline"
_SHORTEST_STEP_MILLIS = 20
"""The engine may end a step after a twentieth of its length, which must still take some time."""


class Driver:
    """Steps last `seconds`, and what is reported in one reaches the agent `delay` steps later.

    `kind` is the policy, which need not be installed. Its faults are raised, not set aside.
    """

    def __init__(
        self, spec: Spec, kind: type[BasePolicy[Any, Any]], seconds: float, delay: int = 0
    ) -> None:
        if delay >= limits.OPEN_STEPS:
            most = limits.OPEN_STEPS - 1
            raise UserError(f"--delay is at most {most:,}, as an experiment caps its open steps")
        self._length, self._delay = max(_SHORTEST_STEP_MILLIS, millis(seconds)), delay
        seconds = self._length / 1000
        step = StepSpec(seconds=seconds, grace_seconds=delay * seconds, max_open=delay + 1)
        self._experiment = new_experiment(_NAME, replace(spec, step=step), kind)
        self._core = Core(LimitsConfig())
        self._core.roster.put(self._experiment)
        self._unsent: deque[list[Reward]] = deque()
        out = self._core.begin(0)
        self._experiment.start(0, out)
        out.changed[_NAME] = None
        self._open_step(out)

    def chances(
        self, context: Context | None = None, eligible: Collection[str] | None = None
    ) -> dict[str, float]:
        """What a client would draw one request's arm from. Empty if the step plays one arm."""
        weights = self.decision.weights or {}
        if context and self._model:
            return self._model.probabilities(context, eligible)
        if eligible is None:
            return weights
        ranking = (
            json.decode(self.decision.ranking, type=Ranking) if self.decision.ranking else None
        )
        chances = ranking.chances(weights, ranking.playable(eligible)) if ranking else {}
        arms = among(weights, eligible)
        return {arm: chances.get(arm, 0.0) if chances else 1 / len(arms) for arm in arms}

    def report(self, arm: Arm, count: int, total: float, **fields: Any) -> None:
        """A tally of trials that were played in this step. `fields` are those of a Reward."""
        time, step = self.decision.time, self.decision.step
        self._unsent[-1].append(Reward(_NAME, total, time, step, arm, count=count, **fields))

    def next_step(self) -> None:
        self._send(self._delay)
        self._open_step(self._core.begin(self._core.now + self._length))

    def end(self) -> None:
        """End the last step, and have the agent learn all that is on its way."""
        self.next_step()
        self._send(0)
        self._core.end()

    def summary(self) -> dict[str, Any]:
        return self._core.summaries()[_NAME]

    def _open_step(self, out: Output) -> None:
        _raise_faults(out)
        self._out, self.decision = out, out.decisions[-1]
        self._model = Model(self.decision.model) if self.decision.model else None
        self._unsent.append([])

    def _send(self, held_back: int) -> None:
        while len(self._unsent) > held_back:
            for tally in self._unsent.popleft():
                try:
                    self._accept(tally)
                except Rejected as error:
                    # A worker too goes on without a correction that no trials could explain.
                    if tally.count or error.cause is not Cause.IMPOSSIBLE:
                        raise UserError(f"the agent rejects a trial: {error}") from error
        self._core.finish(self._out)
        _raise_faults(self._out)

    def _accept(self, tally: Reward) -> None:
        if self.decision.weights:
            self._core.roster.accept(tally, self._out)
            return
        # A step of one arm takes no tallies, and a reward for each trial would take far too long.
        count, number = tally.count or 1, tally.step or 0
        self._core.roster.accept(Reward(_NAME, tally.value / count, tally.time, number), self._out)
        if count > 1:
            step = self._experiment.steps.by_number[number]
            step.count, step.total = count, count * step.total


def seconds_a_step(times: NDArray[np.float64] | None, rows_per_step: int) -> float:
    """How long so many rows usually take by their sorted dates, or an hour if they have none.

    The median keeps one stray date from making an afternoon's data pass for years.

    >>> seconds_a_step(np.array([0.0, 1e9, 1e9 + 60, 1e9 + 120]), 1), seconds_a_step(None, 5)
    (60.0, 3600.0)
    """
    if times is None or len(times) <= rows_per_step:
        return HOUR
    gaps = np.diff(times[::rows_per_step])
    return float(np.median(gaps) or gaps.mean())


def _raise_faults(out: Output) -> None:
    for incident in out.incidents:
        if not incident.is_alarm:
            raise incident.error or UserError(str(incident))
