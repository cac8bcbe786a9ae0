"""Every transition of one experiment.

Invariants:

- Step numbers only grow, and each step has one decision.
- Once started, an experiment has exactly one step in force, unless its steps are requested.
- Steps end in order, so they fall due to settle in order.
- Every choice of the policy ends in exactly one `learn` or `abandon`.
- An event that raises Rejected has changed nothing.
- Time comes from the caller as `now` and never goes back.
"""

import zlib
from collections.abc import Set
from typing import Any

from msgspec.structs import replace

from stream_agent.engine.controls import check_arm
from stream_agent.engine.events import (
    Cause,
    Command,
    Decision,
    Effects,
    Outcome,
    Rejected,
    Request,
    RequestId,
    Reward,
    quoted,
)
from stream_agent.engine.shares import Shares
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.state import ArmTally, ExperimentState, Tally
from stream_agent.engine.steps import OpenSteps, Step, same_arm
from stream_agent.policies.base import Choice, Policy
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arm

# Looking a member up on its enum costs more than the count that it is used for.
_ACCEPTED, _LEARNED = Outcome.ACCEPTED, Outcome.LEARNED


class Experiment:
    """One choice, made again and again. `kind` overrides the policy that the spec names."""

    __slots__ = ("_kind", "current", "policy", "spec", "state", "steps")

    def __init__(self, state: ExperimentState, kind: type[Policy[Any, Any]] | None = None) -> None:
        self.spec = state.spec
        self.state = replace(state, policy=None, open_steps=[], answered=[])
        self.steps = OpenSteps(state.open_steps, state.answered)
        self.current = next((step for step in state.open_steps[-1:] if step.ended is None), None)
        self._kind = kind or policy_class(self.spec.policy_name)
        self.policy = self._build_policy(state.policy)

    def snapshot(self) -> ExperimentState:
        """The state, sharing its parts with the experiment: encode it before the next event."""
        return replace(
            self.state,
            policy=self.policy.snapshot(),
            open_steps=list(self.steps),
            answered=list(self.steps.answered.values()),
        )

    # Events

    def start(self, now: int, out: Effects) -> None:
        """Publish the first decision, unless steps are requested."""
        self.state.active_at = now
        self._ensure_step(now, out)

    def reward(self, reward: Reward, now: int, out: Effects) -> None:
        spec, state = self.spec, self.state
        value = reward.value
        if not spec.reward.min <= value <= spec.reward.max:
            value = self._clip(value)
        step = self.current
        if step is None or reward.step != state.step or reward.arm is not None:
            step = self._step_of(reward)

        tally = state.tally
        state.active_at = state.rewarded_at = now
        if reward.id is not None and not state.ids.add(reward.id, spec.remember_ids):
            tally.duplicates += 1
            out.counts[Outcome.DUPLICATE] += 1
            return
        if step is None:
            tally.late += 1
            out.counts[Outcome.LATE] += 1
            return
        if value != reward.value:
            tally.clipped += 1
            out.counts[Outcome.CLIPPED] += 1
        if spec.reward.missing is not None:
            sent = min(now, reward.time)
            state.silence.hear(sent, step, self.steps, spec.step.grace, state.step)
        step.count += 1
        step.total += value
        tally.rewards += 1
        tally.total += value
        out.counts[_ACCEPTED] += 1
        arm = step.decision.arm
        if isinstance(arm, str) and (arm_tally := tally.arms.get(arm)):
            arm_tally.add(value)

        if step.count >= spec.step.quota:
            if step.decision.request_id is not None:
                self._settle(step, out)
            elif step is self.current and not (spec.guard.min_seconds and now < self._held_until()):
                self._end(step, now, out)
                self.current = self._begin(now, out, None, None)

    def request(self, request: Request, now: int, out: Effects) -> None:
        if not self.spec.step.on_request:
            raise Rejected(
                Cause.NOT_ON_REQUEST,
                f"{quoted(self.state.name)} takes no requests; set step.on_request = true",
            )
        if earlier := self.steps.answer_to(request.request_id):
            out.repeats.append((len(out.decisions), earlier))
        else:
            eligible = self._checked_eligible(request.eligible)
            self._begin(now, out, eligible, request.request_id).ended = now
        self.state.active_at = now

    def command(self, command: Command, now: int, out: Effects) -> None:
        controls = self.state.controls
        pin = controls.pin
        controls.obey(self.spec, command, now)
        if command.action == "reset":
            self._forget(self.spec)
        self.state.active_at = now
        step = self.current
        paused = step and command.action == "pause" and command.arm == step.decision.arm
        if paused or controls.pin is not pin:
            self._interrupt(now, out)
        self._ensure_step(now, out)

    def tick(self, now: int, watermark: int, out: Effects) -> None:
        """Do what is due. Steps end by the clock, but settle only once the watermark has passed."""
        if self.state.controls.expire_pin(now):
            self._interrupt(now, out)
        elif self.current and (due := self._ends_at(self.current)) is not None and due <= now:
            self._end(self.current, now, out)
        while (due := self.settles_at()) is not None and due <= watermark:
            self._settle(next(iter(self.steps)), out)
        self._ensure_step(now, out)

    # Deadlines

    def wakes_at(self) -> int | None:
        """When the clock next ends the step in force or a pin."""
        ends = None if self.current is None else self._ends_at(self.current)
        pin = self.state.controls.pin
        if pin is None or pin.until is None:
            return ends
        return pin.until if ends is None else min(ends, pin.until)

    def settles_at(self) -> int | None:
        """The watermark at which the oldest open step settles."""
        step = self.steps.oldest()
        return None if step is None or step.ended is None else step.ended + self.spec.step.grace

    def expires_at(self) -> int | None:
        """The watermark at which it has been idle for too long. A pin or a pause keeps it."""
        controls = self.state.controls
        if self.spec.idle_seconds is None or controls.pin or controls.paused:
            return None
        return self.state.active_at + millis(self.spec.idle_seconds)

    # Changes from outside the stream of events

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        """Go on under another spec. Within one revision it must not conflict with the last."""
        earlier, state = self.spec, self.state
        if spec.revision != earlier.revision:
            self._kind = policy_class(spec.policy_name)
            self._forget(spec)
        elif spec.arms != earlier.arms:
            self._change_arms(spec)
        self.spec = state.spec = spec
        state.controls.fit(spec)
        state.shares = Shares()
        if spec.step.on_request:
            self._interrupt(now, out)
        self._ensure_step(now, out)

    def overrule(self, number: int, arm: Arm) -> None:
        """An open step was published with another arm: keep its rewards from the policy."""
        step = self.steps.by_number[number]
        if step.choice is not None:
            self.policy.abandon(step.choice)
        step.choice = None
        step.decision = self.state.newest = replace(step.decision, arm=arm)
        self.steps.forget_index()
        if isinstance(arm, str):
            self.state.tally.arms.setdefault(arm, ArmTally())

    def skip_past(self, number: int, now: int, out: Effects) -> None:
        """Abandon every open step, and go on with step numbers above `number`."""
        for step in list(self.steps):
            self._abandon(step)
        self.state.step = max(self.state.step, number)
        self._ensure_step(now, out)

    def settle_answered(self, out: Effects) -> None:
        """No more rewards will come: settle each ended step that has some."""
        for step in [step for step in self.steps if step.ended is not None and step.count]:
            self._settle(step, out)

    # Checks, which change nothing

    def _clip(self, value: float) -> float:
        bounds = self.spec.reward
        if bounds.out_of_range == "reject":
            raise Rejected(
                Cause.OUT_OF_RANGE,
                f"the reward {value:.15g} is outside the range [{bounds.min:g}, {bounds.max:g}]",
            )
        return min(bounds.max, max(bounds.min, value))

    def _step_of(self, reward: Reward) -> Step | None:
        """The open step that a reward belongs to, or None if it is late."""
        if reward.arm is not None:
            check_arm(self.spec, reward.arm)
        if reward.step is not None:
            if reward.step > self.state.step:
                raise Rejected(
                    Cause.FUTURE_STEP,
                    f"step {reward.step} has not started; the newest is {self.state.step}",
                )
            step = self.steps.by_number.get(reward.step)
        elif reward.request_id is not None and self.spec.step.on_request:
            step = self.steps.by_request.get(str(reward.request_id))
        elif reward.arm is not None:
            return self.steps.newest_playing(reward.arm)
        else:
            return self.steps.in_force_at(reward.time, self.state.step)
        if step and reward.arm is not None and not same_arm(reward.arm, step.decision.arm):
            raise Rejected(
                Cause.WRONG_ARM,
                f"step {step.decision.step} played {quoted(step.decision.arm)}, "
                f"not {quoted(reward.arm)}",
            )
        return step

    def _checked_eligible(self, names: list[str] | None) -> Set[str] | None:
        if names is None:
            return None
        if self.spec.arms is None:
            raise Rejected(Cause.INVALID, "`eligible` needs named arms")
        for name in names:
            check_arm(self.spec, name)
        eligible = frozenset(names)
        if not self.state.controls.playable(self.spec, eligible):
            raise Rejected(Cause.NO_ELIGIBLE_ARM, "`eligible` names no arm that is not paused")
        return eligible

    def _ends_at(self, step: Step) -> int | None:
        rule = self.spec.step
        if step.count >= rule.quota:
            return self._held_until()
        if rule.seconds is None:
            return None
        return max(self._held_until(), step.decision.time + millis(rule.seconds))

    def _held_until(self) -> int:
        """The first step on a new arm lasts at least `guard.min_seconds`."""
        newest = self.state.newest
        if newest is None or newest.arm == self.state.previous_arm:
            return 0
        return newest.time + millis(self.spec.guard.min_seconds)

    # A step's life: begin, end, then settle or abandon

    def _ensure_step(self, now: int, out: Effects) -> None:
        if self.current is None and not self.spec.step.on_request:
            self.current = self._begin(now, out, None, None)

    def _begin(
        self, now: int, out: Effects, eligible: Set[str] | None, request_id: RequestId | None
    ) -> Step:
        spec, state = self.spec, self.state
        while len(self.steps.by_number) >= spec.step.max_open:
            self._evict(out)
        controls = state.controls
        if controls.pin is not None:
            controls.expire_pin(now)
        if controls.pin is not None and (eligible is None or controls.pin.arm in eligible):
            choice, pick = None, Choice(controls.pin.arm, "pinned")
        elif controls.paused or spec.guard.bounds_shares:
            choice = pick = self._choose_within_bounds(controls.playable(spec, eligible))
        else:
            choice = pick = self.policy.choose(eligible)
        arm, reason = pick.arm, pick.reason

        state.previous_arm = state.newest.arm if state.newest else None
        state.step += 1
        state.newest = decision = Decision(
            state.name,
            state.step,
            arm,
            reason,
            self.policy.best(),
            pick.probability,
            now,
            request_id,
        )
        tally = state.tally
        tally.reasons[reason] = tally.reasons.get(reason, 0) + 1
        if isinstance(arm, str):
            if arm not in tally.arms:
                tally.arms[arm] = ArmTally()
            tally.arms[arm].decisions += 1
        step = Step(decision, choice)
        self.steps.add(step)
        out.decisions.append(decision)
        return step

    def _choose_within_bounds(self, eligible: Set[str] | None) -> Choice:
        if not self.spec.guard.bounds_shares:
            return self.policy.choose(eligible)
        choice = self.policy.choose(self.state.shares.narrow(self.spec, eligible))
        self.state.shares.charge(str(choice.arm))
        return choice

    def _end(self, step: Step, now: int, out: Effects) -> None:
        step.ended = now
        self.current = None
        rule = self.spec.step
        # One that time has ended waits for the watermark, even with no grace.
        if not rule.grace and (rule.seconds is None or step.count >= rule.quota):
            self._settle(step, out)

    def _interrupt(self, now: int, out: Effects) -> None:
        if self.current is not None:
            self.current.excused = True
            self._end(self.current, now, out)

    def _evict(self, out: Effects) -> None:
        """At the cap, the oldest step settles early with the rewards that it has."""
        step = next(iter(self.steps))
        step.excused = True
        self.state.tally.evicted += 1
        out.counts[Outcome.EVICTED] += 1
        self._settle(step, out)

    def _settle(self, step: Step, out: Effects) -> None:
        if step.count:
            mean, outcome = step.total / step.count, _LEARNED
        elif (missing := self.spec.reward.missing) is not None and self._is_blamed(step):
            mean, outcome = missing, Outcome.MISSING
            self.state.tally.missing += 1
        else:
            out.counts[Outcome.EMPTY] += 1
            self._abandon(step)
            return
        out.counts[outcome] += 1
        self.steps.remove(step, self.spec.remember_ids)
        if step.choice is not None:
            self.policy.learn(step.choice, self.spec.reward.to_unit(mean))

    def _is_blamed(self, step: Step) -> bool:
        return self.state.silence.blames_arm(step, self.spec.step.grace, self.state.step)

    def _abandon(self, step: Step) -> None:
        self.steps.remove(step, self.spec.remember_ids)
        if step is self.current:
            self.current = None
        if step.choice is not None:
            self.policy.abandon(step.choice)

    # The policy's life

    def _build_policy(self, snapshot: bytes | None) -> Policy[Any, Any]:
        spec = self.spec
        # The experiments of one pattern share a seed, and should not explore in lockstep.
        seed = spec.seed ^ zlib.crc32(self.state.name.encode()) << 32
        return build_policy(self._kind, spec.space, spec.options, seed, snapshot)

    def _forget(self, spec: Spec) -> None:
        """Start learning afresh. Step numbers, remembered ids, pins and pauses stay."""
        for step in list(self.steps):
            self._abandon(step)
        self.spec = spec
        self.policy = self._build_policy(None)
        self.state.tally, self.state.shares = Tally(), Shares()

    def _change_arms(self, spec: Spec) -> None:
        for step in [step for step in self.steps if step.decision.arm not in spec.arm_names]:
            self._abandon(step)
        answered = [each for each in self.steps.answered.values() if each.arm in spec.arm_names]
        self.steps = OpenSteps(list(self.steps), answered)
        snapshot = self.policy.snapshot()
        self.spec = spec
        self.policy = self._build_policy(snapshot)
        tally = self.state.tally
        tally.arms = {arm: counts for arm, counts in tally.arms.items() if arm in spec.arm_names}
