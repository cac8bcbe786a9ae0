"""Steps that play one arm or setting. Each teaches the policy once, when it settles.

Every choice of the policy ends in exactly one `learn` or `abandon`.
"""

from collections.abc import Set

from msgspec.structs import replace

from stream_agent.engine.events import (
    Cause,
    Effects,
    Order,
    Outcome,
    Rejected,
    Request,
    Reward,
    StepDecision,
)
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.host.lessons import Closed, Imposed
from stream_agent.engine.one_arm.lag import Lag
from stream_agent.engine.orders.controls import check_arm
from stream_agent.engine.runs import Run, column
from stream_agent.engine.spec import millis
from stream_agent.engine.steps import Step, same_arm
from stream_agent.policies.base import Choice
from stream_agent.policies.spaces import Arm
from stream_agent.protocol.names import quoted

_STAND_IN = -(2**63)
"""The ticket of a choice that the policy did not make, but is to learn from."""
_ACCEPTED = Outcome.ACCEPTED


class OneArmExperiment(Experiment):
    def reward(self, reward: Reward, now: int, out: Effects) -> None:
        spec, state = self.spec, self.state
        count, value = self._check(reward)
        step = self.current
        if step is None or reward.step != state.step or reward.arm is not None:
            step = self._step_played(reward)

        if not self._is_new(reward, now, out):
            return
        if reward.discard:
            self._discard(step, out)
            return
        if step is None:
            self._count_stray(reward, count or 1, out)
            return
        counts = state.counts
        if value != reward.value:
            counts.clipped += 1
            out.counts[Outcome.CLIPPED] += 1
        if spec.reward.missing is not None and not step.count:
            self._hear(step, out)
        step.count += count
        counts.rewards += count
        out.counts[_ACCEPTED] += count
        self._add(step, reward, count, value)
        if step.count >= spec.step.quota and not (
            spec.guard.min_seconds and now < self._held_until()
        ):
            self._complete(step, now, out)
        else:
            self.steps.touch(step)

    def reward_run(self, run: Run, times: list[int], now: int, out: Effects) -> bool:
        """Only if every reward plainly belongs to the step in force."""
        if (step := self.current) is None or not isinstance(arm := step.decision.arm, str):
            return False
        number = step.decision.step
        for each, time in zip(run, times, strict=True):
            if each.arm is not None and each.arm != arm:
                return False
            if each.step != number and (each.step or not (each.arm or time >= step.decision.time)):
                return False
        if not self._in_range(values := column([each.reward for each in run])):
            return False
        is_new = self._new_in(run, now, out)
        if len(new := values[is_new] if is_new else values):
            self._count_run(arm, new, float(new.sum()), out)
        return True

    def overrule(self, arm: Arm) -> None:
        """The newest step was published with this arm, and not the one that was just chosen."""
        step = self.steps.by_number[self.state.step]
        if isinstance(chosen := step.decision.arm, str) and isinstance(arm, str):
            self._arm_counts(chosen).decisions -= 1
            self._arm_counts(arm).decisions += 1
        # The reason was not stored, but any setting other than the best one is a probe.
        reason, reasons = step.decision.reason, self.state.counts.reasons
        if not isinstance(arm, str) and reason != "pinned":
            reasons[reason] -= 1
            reason = "exploit" if arm == step.decision.best else "explore"
            reasons[reason] = reasons.get(reason, 0) + 1
        if step.choice is not None:
            self._teach(step, None)
            step.choice = Choice(arm, step.choice.reason, ticket=_STAND_IN)
        self.state.newest = replace(step.decision, arm=arm, reason=reason)
        self.steps.restate(step, self.state.newest)
        self.learner.differed += 1
        self._is_restated = True

    def _check(self, reward: Reward) -> tuple[int, float]:
        """Its number of trials, and its value within the range. Raises Rejected."""
        if reward.count is not None:
            raise Rejected(
                Cause.INVALID, 'there is no `reward`, and a tally needs policy = "split"'
            )
        if not reward.has_value:
            raise Rejected(Cause.INVALID, "there is no `reward`, and the table names no metrics")
        bounds, value = self.spec.reward, reward.value
        return 1, value if bounds.min <= value <= bounds.max or reward.discard else self._clip(
            value
        )

    def _add(self, step: Step, reward: Reward, count: int, value: float) -> None:
        """Take the value of a reward whose trials have just been counted."""
        step.total += value
        self.state.counts.total += value
        if isinstance(arm := step.decision.arm, str):
            self._arm_counts(arm).add(value)

    def _step_played(self, reward: Reward) -> Step | None:
        """The open step that a reward belongs to, or None if there is none."""
        if reward.arm is None:
            return self._step_of(reward)
        check_arm(self.spec, reward.arm)
        if not self._names_a_step(reward):
            return self.steps.newest_playing(reward.arm)
        step = self._step_of(reward)
        if step and not same_arm(reward.arm, step.decision.arm):
            raise Rejected(
                Cause.WRONG_ARM,
                f"step {step.decision.step} played {quoted(step.decision.arm)}, "
                f"not {quoted(reward.arm)}",
            )
        return step

    def _count_stray(self, reward: Reward, count: int, out: Effects) -> None:
        """A reward with no open step is late, unless it is fresh and nobody chose its arm."""
        state, oldest = self.state, self.steps.oldest()
        if (
            reward.arm is None
            or self._names_a_step(reward)
            or (oldest is not None and reward.time < oldest.decision.time)
            or (state.previous_arm is not None and same_arm(reward.arm, state.previous_arm))
        ):
            state.counts.late += count
            out.counts[Outcome.LATE] += count
            if self.spec.step.follows_lag:
                state.lag = state.lag or Lag()
                state.lag.note_late(reward.step and state.step - reward.step)
        else:
            state.counts.unplayed += count
            out.counts[Outcome.UNPLAYED] += count

    def _lag(self) -> int:
        lag, rule = self.state.lag, self.spec.step
        return min(int(lag.steps), rule.max_open - 1) if lag and rule.follows_lag else 0

    def _end(self, step: Step, now: int, out: Effects) -> None:
        if self.state.lag is None or not self.spec.step.follows_lag:
            super()._end(step, now, out)
            return
        step.ended, self.current = now, None
        self.steps.touch(step)
        self.state.lag.end_step()
        while len(self.steps) > self._lag():
            self._settle(next(iter(self.steps)), out)

    def settles_at(self) -> int | None:
        is_waiting = self.state.lag and len(self.steps) - (self.current is not None) <= self._lag()
        return None if is_waiting else super().settles_at()

    def _is_overtaken_by(self, order: Order, step: Step) -> bool:
        """Servers learn from the next decision which arms are paused, so it must come soon."""
        if self.spec.step.quota == 1:  # Ending it would make its one reward late.
            return order.action == "pause" and order.arm == step.decision.arm
        return self.state.controls.paused.keys() != set(step.decision.paused or ())

    def _ends_at(self, step: Step) -> int | None:
        due = super()._ends_at(step)
        return max(due, self._held_until()) if due is not None else None

    def _held_until(self) -> int:
        """The first step on a new arm lasts at least `guard.min_seconds`."""
        newest = self.state.newest
        if newest is None or newest.arm == self.state.previous_arm:
            return 0
        return newest.time + millis(self.spec.guard.min_seconds)

    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        spec, state, learner = self.spec, self.state, self.learner
        number, pin = state.step + 1, state.controls.pin
        if pin is not None and (eligible is None or pin.arm in eligible):
            choice, pick = None, Choice(pin.arm, "pinned")
        elif spec.guard.bounds_shares:
            playable = state.controls.playable(spec, eligible)
            eligible = state.shares.narrow(spec, playable)
            choice = learner.choose(number, eligible) or self._stand_in(eligible)
            pick = replace(choice, probability=state.shares.charge(spec, str(choice.arm)))
        else:
            if state.controls.paused:
                eligible = state.controls.playable(spec, eligible)
            choice = pick = learner.choose(number, eligible) or self._stand_in(eligible)
        best = learner.best() or self.best()
        decision = StepDecision(
            state.name,
            number,
            pick.arm,
            pick.reason,
            best,
            pick.probability,
            now,
            request.request_id if request else None,
            None if spec.step.seconds is None else self._seconds_until_overdue(pick, best),
            paused=list(state.controls.paused) or None,
        )
        return Step(decision, choice)

    def _seconds_until_overdue(self, pick: Choice, best: Arm) -> float | None:
        """Clients play `best` once a step is well overdue. None if an order forbids that."""
        seconds, state = self.spec.step.planned_seconds, self.state
        is_paused = isinstance(best, str) and best in state.controls.paused
        if seconds is None or pick.reason == "pinned" or is_paused:
            return None
        is_new = state.newest is None or pick.arm != state.newest.arm
        return max(seconds, self.spec.guard.min_seconds) if is_new else seconds

    def _stand_in(self, eligible: Set[str] | None) -> Choice:
        """While the policy is set aside, its last best arm is played."""
        arm = self.best()
        if eligible is not None and arm not in eligible:
            arm = max(sorted(eligible), key=self._decisions_of)
        return Choice(arm, "exploit", ticket=_STAND_IN)

    def _decisions_of(self, arm: str) -> int:
        return self.arms[arm].decisions if arm in self.arms else 0

    def _teach(self, step: Step, missing: float | None) -> None:
        if (choice := step.choice) is None:
            return
        mean, count = 0.0, step.count
        if count:
            mean = self.spec.units.to_unit(step.total / count)
        elif missing is not None:
            mean, count = self.spec.reward.to_unit(missing), 1
        if choice.ticket != _STAND_IN:
            self.learner.teach(Closed(step.decision.step, choice, mean, count))
        elif count:
            self.learner.teach(Imposed(choice.arm, mean, count))
