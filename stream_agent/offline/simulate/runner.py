"""Plays one policy in one world, through the engine that the worker runs."""

import math
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.events import Effects, Reward, StepDecision
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.kinds import new_experiment
from stream_agent.engine.spec import RewardSpec, Spec, StepSpec, millis
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.errors import UserError
from stream_agent.offline.simulate.contenders import Contender
from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.offline.simulate.traffic import Traffic
from stream_agent.policies.base import ArmsReport, TreeReport
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.protocol import limits
from stream_agent.stats.estimates import Interval

Series: TypeAlias = NDArray[np.float64]
Progress: TypeAlias = Callable[[float], None]
"""Is told what share of the work is done."""

MAX_DELAY = limits.OPEN_STEPS - 1
_CHECKPOINTS = 200
_NAME = "offline"


class SplitRecord(Struct, frozen=True):
    """What a policy that publishes weights did between each checkpoint and the next."""

    weights: Series
    """Their means, with a row for each checkpoint and a column for each arm."""
    trials: NDArray[np.int64]
    """Likewise."""
    last_weights: dict[str, float]
    gains: list[Interval | None]
    """The engine's own estimate of its gain over an even split so far."""


class Run(Struct, frozen=True):
    """What happened at each step, in the user's units. A lost reward is nan."""

    contender: Contender
    arms: list[Arm]
    picks: NDArray[np.int32]
    """Each decision's arm, as an index into `arms`."""
    rewards: Series
    """The mean of what the step's trials were worth."""
    best: Arm
    reports: list[ArmsReport | TreeReport]
    """One for each checkpoint. The last is taken when every reward is in."""
    trials: int = 1
    """In each step."""
    split: SplitRecord | None = None
    lost: int = 0
    """The trials that had no reward."""

    @property
    def mean_reward(self) -> float:
        """The mean of the rewards that came; nan if none did."""
        received = self.rewards[~np.isnan(self.rewards)]
        return float(received.mean()) if received.size else math.nan

    @property
    def pulls(self) -> list[int]:
        """How many trials each of `arms` got."""
        if self.split:
            return list(map(int, self.split.trials.sum(axis=0)))
        return list(map(int, self.trials * np.bincount(self.picks, minlength=len(self.arms))))

    @property
    def winner(self) -> str | None:
        """The policy's verdict at the end."""
        report = self.reports[-1]
        return report.winner if isinstance(report, ArmsReport) else None

    def running_total(self, values: Series) -> Series:
        """At each checkpoint, the sum over the steps so far of the played arms' `values`."""
        if self.split:
            return np.asarray((self.split.trials @ values).cumsum() / self.trials)
        marks = np.array(checkpoints(len(self.picks))) - 1
        return np.asarray(values[self.picks].cumsum()[marks])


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
    trials: int = 1,
) -> Run:
    """Each step lasts a second of the engine's time, and is learned `delay` steps after it ends."""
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
    traffic = Traffic(world, trials, seed)
    servers: _OneArmServers | _SplitServers = (
        _SplitServers(experiment, traffic, delay)
        if isinstance(experiment, SplitExperiment)
        else _OneArmServers(experiment, traffic)
    )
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
            rewards[index] = servers.serve(index, decision, out)
            experiment.tick(decision.time + second, decision.time + second, out)
        servers.close_stretch(checkpoint - done, checkpoint == steps, out)
        done = checkpoint
        reports.append(experiment.policy.report())
        progress(done / steps)
    best = experiment.policy.best()
    return Run(
        contender, arms, picks, rewards, best, reports, trials, servers.record(), traffic.lost
    )


class _OneArmServers:
    """Give all of a step's trials to its arm."""

    def __init__(self, experiment: Experiment, traffic: Traffic) -> None:
        self._experiment, self._traffic = experiment, traffic

    def serve(self, index: int, decision: StepDecision, out: Effects) -> float:
        experiment, count = self._experiment, self._traffic.trials
        worth, mean, _ = self._traffic.results(index, decision.arm, count)
        if not math.isnan(worth):
            experiment.reward(Reward(_NAME, mean, decision.time, decision.step), decision.time, out)
            if count > 1 and (step := experiment.current):
                # The same as sending that reward for each trial, which would take far longer.
                step.count, step.total = count, count * step.total
        return worth

    def close_stretch(self, steps: int, is_last: bool, out: Effects) -> None:
        if is_last:
            self._experiment.settle_answered(out)

    def record(self) -> None:
        return None


class _SplitServers:
    """Draw each trial's arm from the weights, and report a tally for each arm."""

    def __init__(self, experiment: SplitExperiment, traffic: Traffic, delay: int) -> None:
        self._experiment, self._traffic, self._delay = experiment, traffic, delay
        self._on_their_way: deque[list[Reward]] = deque()
        self._now, self._last_weights = 0, dict[str, float]()
        self._sums = np.zeros((2, len(experiment.spec.arm_names)))
        self._stretches: list[tuple[Series, Series, Interval | None]] = []

    def serve(self, index: int, decision: StepDecision, out: Effects) -> float:
        self._now, self._last_weights = decision.time, decision.weights or {}
        shares = list(self._last_weights.values())
        counts = self._traffic.divide(shares)
        self._sums += shares, counts
        tallies, total, known = [], 0.0, 0
        for arm, share, count in zip(self._last_weights, shares, counts, strict=True):
            if not count:
                continue
            worth, mean, square = self._traffic.results(index, arm, count)
            if not math.isnan(worth):
                total, known = total + count * worth, known + count
                tallies.append(
                    Reward(
                        _NAME,
                        count * mean,
                        decision.time,
                        decision.step,
                        arm,
                        count=count,
                        squares=count * square,
                        probability=min(1.0, share),
                    )
                )
        self._on_their_way.append(tallies)
        self._deliver(self._delay, out)
        return total / known if known else math.nan

    def close_stretch(self, steps: int, is_last: bool, out: Effects) -> None:
        experiment = self._experiment
        if is_last:
            self._deliver(0, out)
            experiment.settle_answered(out)
        gain, units = experiment.split.gain.earned(), experiment.spec.reward
        found = Interval(*((units.max - units.min) * end for end in gain)) if gain else None
        self._stretches.append((self._sums[0] / steps, self._sums[1], found))
        self._sums = np.zeros_like(self._sums)

    def record(self) -> SplitRecord:
        weights, trials, gains = zip(*self._stretches, strict=True)
        return SplitRecord(np.array(weights), np.array(trials, int), self._last_weights, [*gains])

    def _deliver(self, waiting: int, out: Effects) -> None:
        while len(self._on_their_way) > waiting:
            for tally in self._on_their_way.popleft():
                self._experiment.reward(tally, self._now, out)
