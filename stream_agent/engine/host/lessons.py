"""Each call that changes a policy, as data that can be stored and taught again.

A release that would choose differently still learns every reward: a step whose choice it does not
make again becomes *foreign*, and its arm is imposed on the policy when its reward is taught.
"""

from collections.abc import Set
from typing import Any, TypeAlias, cast

from msgspec import Struct

from stream_agent.policies.base import (
    Choice,
    Measured,
    Policy,
    Preview,
    SearchesSafely,
    TakesAnyArm,
    TakesPreviews,
    WeighsRewards,
)
from stream_agent.policies.panel import Panel
from stream_agent.policies.spaces import Arm
from stream_agent.policies.weights import SplitPolicy, Trials

OneArmPolicy: TypeAlias = Policy[Any, Any]


class _Lesson(Struct, frozen=True, array_like=True, gc=False):
    pass


class Chose(_Lesson, frozen=True, tag=0):
    step: int
    eligible: Set[str] | None
    choice: Choice

    def teach(self, policy: OneArmPolicy, foreign: set[int]) -> None:
        again = policy.choose(self.eligible)
        if (again.arm, again.ticket) != (self.choice.arm, self.choice.ticket):
            policy.abandon(again)
            foreign.add(self.step)


class Closed(_Lesson, frozen=True, tag=1):
    """A choice has ended with the mean of `count` rewards, or with none."""

    step: int
    choice: Choice
    mean: float = 0.0
    count: int = 0
    beside: Measured | None = None
    """The rewards of the best setting, if the choice was played beside that."""

    def teach(self, policy: OneArmPolicy, foreign: set[int]) -> None:
        if self.step in foreign:
            foreign.remove(self.step)
            if self.count:
                Imposed(self.choice.arm, self.mean, self.count).teach(policy, foreign)
        elif self.beside is not None:
            probe = Measured(self.mean, self.count)
            cast(SearchesSafely, policy).learn_pair(self.choice, probe, self.beside)
        elif self.count:
            _learn(policy, self.choice, self.mean, self.count)
        else:
            policy.abandon(self.choice)


class Imposed(_Lesson, frozen=True, tag=2):
    """Rewards of an arm that the policy did not choose."""

    arm: Arm
    mean: float
    count: int

    def teach(self, policy: OneArmPolicy | SplitPolicy[Any], foreign: set[int]) -> None:
        if isinstance(policy, SplitPolicy | Panel):
            total = self.mean * self.count
            policy.observe([Trials(str(self.arm), self.count, total, total, age=None)])
        elif isinstance(self.arm, str):
            _learn(policy, policy.choose({self.arm}), self.mean, self.count)
        elif isinstance(policy, TakesAnyArm):
            _learn(policy, policy.impose(self.arm), self.mean, self.count)


class Observed(_Lesson, frozen=True, tag=3):
    trials: list[Trials]

    def teach(self, policy: SplitPolicy[Any], foreign: set[int]) -> None:
        policy.observe(self.trials)


class Advanced(_Lesson, frozen=True, tag=4):
    elapsed: float

    def teach(self, policy: SplitPolicy[Any], foreign: set[int]) -> None:
        policy.advance(self.elapsed)


class Paired(_Lesson, frozen=True, tag=5):
    """From now on probes are played beside the best setting, or no longer."""

    is_paired: bool

    def teach(self, policy: SearchesSafely, foreign: set[int]) -> None:
        policy.pair(self.is_paired)


class Forecast(_Lesson, frozen=True, tag=6):
    """Trials for one of a panel's other policies."""

    name: str
    trials: list[Trials]

    def teach(self, policy: object, foreign: set[int]) -> None:
        if isinstance(policy, Panel) and self.name in policy.others:
            policy.others[self.name].observe(self.trials)


class Previewed(_Lesson, frozen=True, tag=7):
    by_step: dict[int, Preview]

    def teach(self, policy: TakesPreviews, foreign: set[int]) -> None:
        policy.preview([each for step, each in self.by_step.items() if step not in foreign])


Lesson: TypeAlias = Paired | Chose | Closed | Previewed | Imposed | Observed | Advanced | Forecast


def fold(lesson: Paired | Imposed | Observed | Advanced | Forecast, sums: list[Imposed]) -> None:
    """Add a lesson's rewards to one sum for each arm, which takes no more room as more come."""
    if isinstance(lesson, Observed):
        for each in lesson.trials:
            _add(sums, each.arm, each.total, each.count)
    elif isinstance(lesson, Imposed):
        _add(sums, lesson.arm, lesson.mean * lesson.count, lesson.count)


def _add(sums: list[Imposed], arm: Arm, total: float, count: int) -> None:
    for place, earlier in enumerate(sums):
        if earlier.arm == arm:
            count += earlier.count
            mean = (total + earlier.mean * earlier.count) / count
            # Only an amendment, of a named arm, can take a mean out of its range.
            mean = min(1.0, max(0.0, mean)) if isinstance(arm, str) else mean
            sums[place] = Imposed(arm, mean, count)
            return
    if count:
        sums.append(Imposed(arm, total / count, count))


def _learn(policy: OneArmPolicy, choice: Choice, mean: float, count: int) -> None:
    # Not isinstance, which is slow for an abstract class.
    if WeighsRewards in type(policy).__mro__:
        cast(WeighsRewards, policy).learn_many(choice, mean, count)
    else:
        policy.learn(choice, mean)
