"""Plays a policy as the engine would, for the conformance checks, and vets each of its answers."""

import math
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeAlias, get_args

from msgspec import Struct, msgpack

from stream_agent.policies.base import ArmEstimate, ArmsReport, Choice, Estimate, Policy
from stream_agent.policies.registry import build_policy
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm, Arms, Space
from stream_agent.protocol.messages import Reason

Means: TypeAlias = Callable[[Any], float]
"""The mean reward of an arm's name, or of a setting."""

_REASONS = frozenset(get_args(Reason))


class ConformanceError(AssertionError):
    """A policy broke the contract."""


def require(condition: object, complaint: str) -> None:
    """Like `assert`, but it also holds under `python -O`."""
    if not condition:
        raise ConformanceError(complaint)


class Subject(Struct, frozen=True):
    """The policy under test, with its options."""

    kind: type[Any]
    options: Mapping[str, Any]


Check: TypeAlias = Callable[[Subject], None]


class Rig:
    """One policy in a seeded world. Rewards are 0 or 1, or with `noisy=False` the mean itself."""

    def __init__(self, subject: Subject, space: Space, means: Means, noisy: bool = True) -> None:
        self.subject, self.space, self.means, self.noisy = subject, space, means, noisy
        self.policy: Policy[Any, Any] = build_policy(subject.kind, space, subject.options, seed=7)
        self.luck = Rng(2015)
        self.open: list[Choice] = []

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        choice = self.policy.choose(eligible)
        self._vet(choice.arm, "choose()")
        if eligible is not None:
            require(choice.arm in eligible, f"chose {choice.arm}, which is not eligible")
        if choice.reason not in _REASONS or not 0 < choice.probability <= 1:
            raise ConformanceError(f"{choice} has an impossible reason or probability")
        self.open.append(choice)
        return choice

    def settle(self, keep: int = 0, lost: float = 0.0) -> int:
        """Close open choices in random order until `keep` are left. Returns how many it learned."""
        learned = 0
        while len(self.open) > keep:
            choice = self.open.pop(int(self.luck.uniform() * len(self.open)))
            if lost and self.luck.uniform() < lost:
                self.policy.abandon(choice)
                continue
            mean = self.means(choice.arm)
            self.policy.learn(choice, float(self.luck.uniform() < mean) if self.noisy else mean)
            learned += 1
        return learned

    def play(
        self, steps: int, delay: int = 0, lost: float = 0.0, eligible: Set[str] | None = None
    ) -> list[Choice]:
        """Make choices, leaving `delay` of them open."""
        choices = []
        for _ in range(steps):
            choices.append(self.choose(eligible))
            self.settle(keep=delay, lost=lost)
        return choices

    def restore(self, space: Space | None = None) -> None:
        """Go on from a snapshot, with the open choices stored and read back as well."""
        self.space = space or self.space
        kind, options = self.subject.kind, self.subject.options
        self.policy = build_policy(kind, self.space, options, seed=7, state=self.policy.snapshot())
        self.open = msgpack.decode(msgpack.encode(self.open), type=list[Choice])
        if isinstance(self.space, Arms):
            self.open = [choice for choice in self.open if choice.arm in self.space.names]

    def best(self) -> Any:
        arm = self.policy.best()
        self._vet(arm, "best()")
        return arm

    def estimates(self) -> list[Estimate]:
        """Every arm's or leaf's estimate."""
        report = self.policy.report()
        found: list[Estimate]
        found = list(report.arms.values()) if isinstance(report, ArmsReport) else [*report.leaves]
        for estimate in found:
            numbers = [estimate.low, estimate.high, estimate.mean or 0.0]
            if isinstance(estimate, ArmEstimate):
                numbers.append(estimate.effective_samples or 0.0)
            sound = all(map(math.isfinite, numbers)) and estimate.low <= estimate.high
            require(sound, f"report() has impossible numbers: {estimate}")
        return found

    def arms(self) -> dict[str, ArmEstimate]:
        """The estimates of named arms."""
        report = self.policy.report()
        if not (isinstance(report, ArmsReport) and isinstance(self.space, Arms)):
            raise ConformanceError("a policy for named arms must give an ArmsReport")
        require(report.arms.keys() == set(self.space.names), f"report() lists {[*report.arms]}")
        self.estimates()
        return report.arms

    def _vet(self, arm: Arm, source: str) -> None:
        if isinstance(self.space, Arms):
            valid = arm in self.space.names
        else:
            ranges = self.space.parameters
            valid = (
                isinstance(arm, dict)
                and arm.keys() == ranges.keys()
                and all(axis.min <= arm[name] <= axis.max for name, axis in ranges.items())
            )
        if not valid:
            raise ConformanceError(f"{source} gave {arm!r}, which is not in {self.space}")
