"""Plays one policy in one world, through the engine that the worker runs."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine import limits
from stream_agent.engine.events import Effects, Reward
from stream_agent.engine.kinds import new_experiment
from stream_agent.engine.spec import RewardSpec, Spec, StepSpec, millis
from stream_agent.errors import UserError
from stream_agent.offline.contenders import Contender
from stream_agent.offline.scenarios.base import Environment
from stream_agent.policies.base import ArmsReport, TreeReport
from stream_agent.policies.spaces import Arm, Arms

Series: TypeAlias = NDArray[np.float64]
Progress: TypeAlias = Callable[[float], None]
"""Is told what share of the work is done."""

MAX_DELAY = limits.OPEN_STEPS - 1
_CHECKPOINTS = 200
_NAME = "offline"


class Run(Struct, frozen=True):
    """What happened at each step, in the user's units. A lost reward is nan."""

    contender: Contender
    arms: list[Arm]
    picks: NDArray[np.int32]
    """Indices into `arms`."""
    rewards: Series
    best: Arm
    reports: list[ArmsReport | TreeReport]
    """One for each checkpoint. The last is taken when every reward is in."""

    @property
    def mean_reward(self) -> float:
        """The mean of the rewards that came; nan if none did."""
        received = self.rewards[~np.isnan(self.rewards)]
        return float(received.mean()) if received.size else math.nan

    @property
    def pulls(self) -> list[int]:
        """How often each of `arms` was played."""
        return list(map(int, np.bincount(self.picks, minlength=len(self.arms))))


def checkpoints(steps: int) -> list[int]:
    """Evenly spaced step numbers, the last of them `steps`."""
    count = min(steps, _CHECKPOINTS)
    return [steps * (index + 1) // count for index in range(count)]


def part_of(progress: Progress, index: int, count: int) -> Progress:
    """The progress of one of `count` equal jobs."""
    return lambda share: progress((index + share) / count)


def play(
    contender: Contender,
    world: Environment,
    reward: RewardSpec,
    *,
    steps: int,
    delay: int,
    seed: int,
    progress: Progress,
) -> Run:
    """Each step lasts a second of the engine's time, and settles `delay` steps after it ends."""
    if delay > MAX_DELAY:
        raise UserError(f"--delay is at most {MAX_DELAY:,}, as an experiment caps its open steps")
    space, second = world.space, millis(1)
    spec = Spec(
        arms=space.names if isinstance(space, Arms) else None,
        parameters=None if isinstance(space, Arms) else space.parameters,
        options=contender.options_in(world),
        reward=reward,
        step=StepSpec(seconds=1, grace_seconds=delay, max_open=delay + 1),
        seed=seed,
    )
    experiment, out = new_experiment(_NAME, spec, contender.kind), Effects()
    arms: list[Arm] = list(spec.arms or ())
    places = {str(arm): place for place, arm in enumerate(arms)}
    picks, rewards, reports = np.empty(steps, np.int32), np.empty(steps), []

    experiment.start(0, out)
    done, arm, place = 0, None, 0
    for checkpoint in checkpoints(steps):
        for index in range(done, checkpoint):
            decision = out.decisions.pop()
            if decision.arm is not arm:
                arm = decision.arm
                place = places.setdefault(str(arm), len(arms))
                if place == len(arms):
                    arms.append(arm)
            picks[index] = place
            rewards[index] = value = world.pull(index, decision.arm)
            now = decision.time
            if not math.isnan(value):
                experiment.reward(Reward(_NAME, value, now, decision.step), now, out)
            experiment.tick(now + second, now + second, out)
        done = checkpoint
        if done == steps:
            experiment.settle_answered(out)
        reports.append(experiment.policy.report())
        progress(done / steps)
    return Run(contender, arms, picks, rewards, experiment.policy.best(), reports)
