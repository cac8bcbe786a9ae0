"""The conformance checks for a policy that publishes weights, and the rig that plays it."""

import math
from collections.abc import Set
from typing import Any

import numpy as np

from stream_agent.policies.base import ArmEstimate, ArmsReport
from stream_agent.policies.conformance.rig import Check, ConformanceError, Subject, require
from stream_agent.policies.registry import build_policy
from stream_agent.policies.spaces import Arms
from stream_agent.policies.weights import SplitPolicy, Trials

SPLIT_CHECKS: list[Check] = []


class _Rig:
    """One policy in a seeded world, where each arm succeeds with its chance."""

    def __init__(self, subject: Subject, **chances: float) -> None:
        self.subject, self.luck = subject, np.random.default_rng(2015)
        self.chances = chances or {"a": 0.3, "b": 0.9, "c": 0.1}
        self.policy = self._build(None)
        self.pending: list[list[Trials]] = []

    def restore(self, **chances: float) -> None:
        """Go on from a snapshot, with other arms if any are given."""
        self.chances = chances or self.chances
        self.policy = self._build(self.policy.snapshot())

    def weights(self, eligible: Set[str] | None = None) -> dict[str, float]:
        split, allowed = self.policy.split(eligible), eligible or self.chances.keys()
        weights = split.weights
        strays = sorted(arm for arm, weight in weights.items() if weight and arm not in allowed)
        require(not strays, f"split() gave traffic to {strays}, which it may not")
        sound = min(weights.values()) >= 0 and math.isclose(sum(weights.values()), 1, abs_tol=1e-6)
        require(sound, f"the weights {weights} are not shares that add up to 1")
        require(all(map(math.isfinite, split.expected.values())), f"it expects {split.expected}")
        return {arm: weights.get(arm, 0.0) for arm in self.chances}

    def play(
        self,
        steps: int,
        count: int = 50,
        delay: int = 0,
        eligible: Set[str] | None = None,
        imposed: dict[str, float] | None = None,
    ) -> list[dict[str, float]]:
        """Play steps of `count` trials, by the weights or else by `imposed`. Gives the weights."""
        proposals = []
        for _ in range(steps):
            proposals.append(self.weights(eligible))
            played, trials = imposed or proposals[-1], []
            shares = np.array([*played.values()]) / sum(played.values())
            for arm, each in zip(played, self.luck.multinomial(count, shares), strict=True):
                if each:
                    total = float(self.luck.binomial(each, self.chances[arm]))
                    chance = None if imposed else played[arm]
                    stratum = tuple(sorted(eligible)) if eligible else None
                    trials.append(Trials(arm, int(each), total, total, chance, delay, stratum))
            self.pending.append(trials)
            if len(self.pending) > delay and (due := self.pending.pop(0)):
                self.policy.observe(due)
            self.policy.advance(1.0)
        return proposals

    def arms(self) -> dict[str, ArmEstimate]:
        report = self.policy.report()
        if not isinstance(report, ArmsReport):
            raise ConformanceError("a policy for named arms must give an ArmsReport")
        require(report.arms.keys() == self.chances.keys(), f"report() lists {[*report.arms]}")
        for each in report.arms.values():
            numbers = each.low, each.high, each.mean, each.current, each.effective_samples
            sound = all(math.isfinite(number or 0) for number in numbers) and each.low <= each.high
            require(sound, f"report() has impossible numbers: {each}")
        return report.arms

    def require_leader(self, arm: str) -> None:
        best, weights = self.policy.best(), self.weights()
        require(best == arm, f"best() is {best}, not {arm}, where the chances are {self.chances}")
        require(weights[arm] == max(weights.values()), f"{arm} is the best, but gets {weights}")
        self.arms()

    def _build(self, state: bytes | None) -> SplitPolicy[Any]:
        kind, space = self.subject.kind, Arms(tuple(self.chances))
        policy: SplitPolicy[Any] = build_policy(kind, space, self.subject.options, 7, state)
        return policy


def _check(check: Check) -> Check:
    SPLIT_CHECKS.append(check)
    return check


@_check
def _same_seed_gives_same_weights(subject: Subject) -> None:
    first, second = _Rig(subject), _Rig(subject)
    require(first.play(40, delay=2) == second.play(40, delay=2), "the weights differ")
    require(first.policy.snapshot() == second.policy.snapshot(), "the snapshots differ")


@_check
def _looking_changes_no_weight(subject: Subject) -> None:
    watched, alone = _Rig(subject), _Rig(subject)
    for _ in range(15):
        policy = watched.policy
        for look in (policy.split, policy.best, policy.report, policy.snapshot, policy.describe):
            look()
        policy.jumped("b", 20, 0.0)
        require(
            watched.play(3) == alone.play(3), "a call that should only look changed the weights"
        )


@_check
def _restore_changes_no_weight(subject: Subject) -> None:
    restored, steady = _Rig(subject), _Rig(subject)
    for steps in (0, 1, 2, 34, 63, 20):
        require(restored.play(steps) == steady.play(steps), "the weights differ after a restore")
        # A snapshot may be taken in the middle of a step.
        for rig in (restored, steady):
            rig.policy.observe([Trials("a", 30, 12.0, 12.0, 0.5)])
        restored.restore()
        require(restored.policy.report() == steady.policy.report(), "report() differs")


@_check
def _cold_start_tries_every_arm(subject: Subject) -> None:
    rig = _Rig(subject)
    require(rig.policy.best() in rig.chances, "best() is no arm")
    rig.arms()
    weights = rig.play(3, count=0)[-1]
    require(min(weights.values()) > 0, f"before any reward, the weights are {weights}")


@_check
def _learns_from_few_trials_many_and_late(subject: Subject) -> None:
    for steps, count, delay in ((300, 1, 0), (30, 2_000_000, 0), (100, 50, 30)):
        rig = _Rig(subject)
        rig.play(steps, count, delay)
        rig.require_leader("b")


@_check
def _learns_from_traffic_that_ignores_it(subject: Subject) -> None:
    rig = _Rig(subject)
    rig.play(60, imposed={"a": 0.7, "b": 0.1, "c": 0.2})
    rig.require_leader("b")
    pulls = sum(each.pulls for each in rig.arms().values())
    require(pulls == 3000, f"report() counts {pulls} pulls for 3,000 trials")


@_check
def _history_and_corrections_teach(subject: Subject) -> None:
    rig = _Rig(subject)
    past = (Trials(arm, 1000, 1000 * p, 1000 * p, age=None) for arm, p in rig.chances.items())
    rig.policy.observe(list(past))
    rig.policy.advance(1.0)
    rig.require_leader("b")
    rig = _Rig(subject)
    for _ in range(40):
        rig.policy.observe([Trials(arm, 100, 0.0, 0.0, 1 / 3) for arm in rig.chances])
        clicks = (Trials(arm, 0, 100 * p, 100 * p, 1 / 3) for arm, p in rig.chances.items())
        rig.policy.observe(list(clicks))
        rig.policy.advance(1.0)
    rig.require_leader("b")


@_check
def _empty_short_and_long_steps_are_harmless(subject: Subject) -> None:
    rig = _Rig(subject)
    rig.play(60)
    before = rig.arms()["b"]
    for elapsed in (1e-4, 0.05, 1.0, 3600.0, 1e7):
        rig.policy.advance(elapsed)
        rig.weights()
    after = rig.arms()["b"]
    kept = before.pulls == after.pulls and abs((before.mean or 0) - (after.mean or 0)) < 0.05
    require(kept, f"steps without trials took b from {before} to {after}")
    rig.play(60)
    rig.require_leader("b")


@_check
def _only_eligible_arms_get_traffic(subject: Subject) -> None:
    rig = _Rig(subject)
    for eligible in [{"c"}, {"a", "c"}, {"b", "c"}, None, {"a"}, {"a", "b"}] * 15:
        rig.play(1, eligible=eligible)
    rig.play(30)
    rig.require_leader("b")


@_check
def _arms_may_come_go_and_move(subject: Subject) -> None:
    rig = _Rig(subject, a=0.3, b=0.6, c=0.1)
    rig.play(60)
    before = rig.arms()["b"].pulls
    rig.restore(new=0.95, c=0.1, b=0.6)
    require(rig.arms()["b"].pulls == before, "an arm that stayed lost its pulls")
    rig.play(150)
    rig.require_leader("new")
    rig.restore(c=0.1)
    rig.play(3)
    rig.require_leader("c")


@_check
def _narrow_and_constant_rewards_are_harmless(subject: Subject) -> None:
    # Costs of 10, 20 and 30 ms in a range of 30 s; and rewards that never differ.
    narrow = {"a": 1 - 0.02 / 30, "b": 1 - 0.01 / 30, "c": 1 - 0.03 / 30}
    for rewards in (narrow, *(dict.fromkeys("abc", each) for each in (0.0, 0.5, 1.0))):
        rig = _Rig(subject, **rewards)
        for _ in range(50):
            for arm, weight in rig.weights().items():
                if count := math.ceil(50 * weight):
                    total = count * rewards[arm]
                    rig.policy.observe([Trials(arm, count, total, total * rewards[arm], weight)])
            rig.policy.advance(1.0)
        rig.arms()
        if rewards is narrow:
            rig.require_leader("b")


@_check
def _snapshot_stays_bounded(subject: Subject) -> None:
    rig = _Rig(subject)
    rig.play(200)
    early = len(rig.policy.snapshot())
    rig.play(600)
    late = len(rig.policy.snapshot())
    # A history would make it four times as large.
    bounded = late <= min(65_536, 2 * early + 1024)
    require(bounded, f"the snapshot has {early} bytes at step 200 and {late} at 800")
