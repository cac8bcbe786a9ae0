"""Steps that play a setting of numeric parameters, where a probe may get a share of the traffic.

With `guard.probe_share`, a decision's `arm` is always the best setting, and its `probe` names
another that is played at the same time. A step counts the rewards of both, and those of the probe
once more by themselves. The policy learns from the difference.
"""

from collections.abc import Set
from itertools import islice

from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, Probe, Rejected, Request, Reward
from stream_agent.engine.host.lessons import Closed, Paired
from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.steps import Step, same_arm
from stream_agent.policies.base import Measured, SearchesSafely
from stream_agent.policies.spaces import Arm

_DUE_REWARDS = 5
"""A side that should have had this many rewards by its share, and has none, is silent."""
_STEPS_SEARCHED = 100
"""A reward that names a probe but no step is looked for in so many of the newest steps."""


class NumericExperiment(OneArmExperiment):
    def reward(self, reward: Reward, now: int, out: Effects) -> None:
        if reward.arm is None and not reward.discard:
            step = self._step_of(reward)
            if step is not None and step.decision.probe is not None:
                raise Rejected(
                    Cause.INVALID,
                    f"step {step.decision.step} played two settings, "
                    "so `arm` must say which this was",
                )
        super().reward(reward, now, out)

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        if spec.space != self.spec.space or spec.guard.probe_share != self.spec.guard.probe_share:
            # What is playing may no longer be allowed.
            self._interrupt(now, out)
        super().reconfigure(spec, now, out)

    def _add(self, step: Step, reward: Reward, count: int, value: float) -> None:
        super()._add(step, reward, count, value)
        if is_probed(step, reward.arm):
            step.probed = step.probed[0] + count, step.probed[1] + value

    def _step_played(self, reward: Reward) -> Step | None:
        if isinstance(arm := reward.arm, dict):
            if self._names_a_step(reward):
                step = self._step_of(reward)
                if step is not None and is_probed(step, arm):
                    return step
            elif self.spec.guard.probe_share is not None:
                for step in islice(reversed(self.steps.by_number.values()), _STEPS_SEARCHED):
                    if is_probed(step, arm) or same_arm(arm, step.decision.arm):
                        return step
        return super()._step_played(reward)

    def _has_enough(self, step: Step) -> bool:
        """A counted step also waits for a reward from each side, but not for a silent one."""
        return step.count >= self.spec.step.quota and (
            0 < step.probed[0] < step.count or _is_silent(step)
        )

    def _complete(self, step: Step, now: int, out: Effects) -> None:
        if step.decision.probe is None or self._has_enough(step):
            super()._complete(step, now, out)
        else:
            self.steps.touch(step)

    def _ends_at(self, step: Step) -> int | None:
        if (
            step.decision.probe is None
            or step.count < self.spec.step.quota
            or self._has_enough(step)
        ):
            return super()._ends_at(step)
        length = self.spec.step.length
        return max(step.decision.time + length, self._held_until()) if length else None

    def _held_until(self) -> int:
        """The first step of a probe is held like that of a new arm."""
        newest = self.state.newest
        if newest is not None and newest.probe is not None and newest.probe.since == newest.step:
            return newest.time + millis(self.spec.guard.min_seconds)
        return super()._held_until()

    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        share = self.spec.guard.probe_share
        is_paired = self.learner.ask(_is_paired)
        if is_paired is not None and is_paired != (share is not None):
            self.learner.teach(Paired(share is not None))
        step = super()._decide(now, eligible, request)
        decision, earlier = step.decision, self.state.newest and self.state.newest.probe
        if share is None or decision.reason == "pinned" or decision.arm == decision.best:
            return step
        assert isinstance(decision.arm, dict)
        since, seconds = decision.step, self.spec.step.planned_seconds
        if earlier and earlier.arm == decision.arm:
            since = earlier.since
        elif seconds is not None:
            seconds = max(seconds, self.spec.guard.min_seconds)
        step.decision = replace(
            decision,
            arm=decision.best,
            probability=1 - share,
            seconds=decision.seconds and seconds,
            probe=Probe(decision.arm, share, since),
        )
        return step

    def _teach(self, step: Step, missing: float | None) -> None:
        if step.decision.probe is None or step.choice is None:
            super()._teach(step, missing)
            return
        units = self.spec.units
        count, total = step.probed
        sides = [(count, total), (step.count - count, step.total - total)]
        if units.missing is not None and not step.is_blameless and _is_silent(step):
            # The other side has been heard, so the pipeline works.
            sides = [side if side[0] else (1, units.missing) for side in sides]
        probe, best = (Measured(units.to_unit(total / (n or 1)), n) for n, total in sides)
        self.learner.teach(Closed(step.decision.step, step.choice, probe.mean, probe.count, best))


def is_probed(step: Step, arm: Arm | None) -> bool:
    probe = step.decision.probe
    return probe is not None and arm is not None and same_arm(arm, probe.arm)


def _is_silent(step: Step) -> bool:
    """Whether one side has had no reward, though several were due to it."""
    probe, probed = step.decision.probe, step.probed[0]
    if probe is None or 0 < probed < step.count:
        return False
    return step.count * (1 - probe.share if probed else probe.share) >= _DUE_REWARDS


def _is_paired(policy: object) -> bool | None:
    return policy.is_paired if isinstance(policy, SearchesSafely) else None
