"""The life of a step: it begins, ends, and then settles, which is when its policy learns.

Invariants:

- Step numbers only grow, and each step has one decision.
- Once started, an experiment has exactly one step in force, unless its steps are requested.
- Steps end in order, so they fall due to settle in order.
- Each step is taught once: with its rewards, with `reward.missing`, or with nothing.
- An event that raises Rejected has changed nothing.
- Time comes from the caller as `now`, and goes back only through `Experiment.rewind`.

one_arm/ and split/ say how a step is decided and what it teaches.
"""

from abc import ABC, abstractmethod
from collections.abc import Set

from msgspec.structs import replace

from stream_agent.engine.events import Effects, HasTime, Outcome, Request, always
from stream_agent.engine.memory import Memory
from stream_agent.engine.spec import millis
from stream_agent.engine.steps import Step

# Looking a member up on its enum costs more than the count that it is used for.
_LEARNED = Outcome.LEARNED
_QUIET_MILLIS = 1000


class Transitions(Memory, ABC):
    @abstractmethod
    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        """The step after the newest."""

    @abstractmethod
    def _teach(self, step: Step, missing: float | None) -> None:
        """A step closes with its rewards, with `missing` in their place, or with nothing."""

    def start(self, now: int, out: Effects) -> None:
        """Publish the first decision, unless steps are requested."""
        self.state.active_at = now
        self._ensure_step(now, out)

    def tick(self, now: int, watermark: int, out: Effects, has_time: HasTime = always) -> None:
        """Do what is due. Steps end by the clock, but settle only once the watermark has passed."""
        if self.state.controls.expire(now):
            self._interrupt(now, out)
        elif self.current and (due := self._ends_at(self.current)) is not None and due <= now:
            self._end(self.current, now, out)
        while (due := self.settles_at()) is not None and due <= watermark:
            self._settle(next(iter(self.steps)), out)
            if not has_time():
                break
        self._ensure_step(now, out)

    def settle_answered(self, out: Effects) -> None:
        """No more rewards will come: settle each ended step that has some."""
        for step in [step for step in self.steps if step.ended is not None and step.count]:
            self._settle(step, out)

    def judge_unheard(self, out: Effects) -> None:
        """Wait for no later step: an empty one counts if any reward has come since it ended."""
        for step in self.steps.take_unheard():
            self._judge([step], out, is_missing=(self.state.rewarded_at or 0) >= (step.ended or 0))

    # Deadlines

    @property
    def is_quiet(self) -> bool:
        """It may rest when idle, and its step in force has had one reward at most."""
        rule, step = self.spec.step, self.current
        return bool(rule.rest_when_idle and rule.seconds and step and step.count <= 1)

    def sleeps_at(self) -> int | None:
        """When a quiet experiment's policy is put away. So that happens twice a step at most."""
        is_awake = self.is_quiet and self.learner.is_awake
        return (self.state.rewarded_at or 0) + _QUIET_MILLIS if is_awake else None

    def wakes_at(self) -> int | None:
        """When the clock next ends the step in force, a pin or a pause."""
        ends = None if self.current is None else self._ends_at(self.current)
        if (until := self.state.controls.expires_at()) is None:
            return ends
        return until if ends is None else min(ends, until)

    def settles_at(self) -> int | None:
        """The watermark at which the oldest open step settles."""
        step = self.steps.oldest()
        return None if step is None or step.ended is None else step.ended + self.spec.step.grace

    def must_settle_at(self) -> int | None:
        """The watermark at which that cannot wait for a tick that has another cause."""
        return self.settles_at()

    def expires_at(self) -> int | None:
        """The watermark at which it has been idle for too long. An order or a fault keeps it."""
        if self.spec.idle_seconds is None or self.state.controls.has_own or self.learner.fault:
            return None
        return self.state.active_at + millis(self.spec.idle_seconds)

    def _ends_at(self, step: Step) -> int | None:
        rule = self.spec.step
        if step.count >= rule.quota:
            return step.decision.time
        if rule.seconds is None or (rule.rest_when_idle and not step.count):
            return None
        return step.decision.time + rule.length

    # Begin

    def _ensure_step(self, now: int, out: Effects) -> None:
        if self.current is None and not self.spec.step.on_request:
            self.current = self._begin(now, out, None, None)

    def _begin(
        self, now: int, out: Effects, eligible: Set[str] | None, request: Request | None
    ) -> Step:
        state = self.state
        while len(self.steps.by_number) >= self.spec.step.max_open:
            self._evict(out)
        if state.controls.pin or state.controls.paused:
            state.controls.expire(now)
        if state.silence.suspect is not None and self._may_probe():
            playable = state.controls.playable(self.spec, eligible) or self.spec.arm_names
            eligible = state.silence.probe(state.step + 1, playable) or eligible
        step = self._decide(now, eligible, request)
        decision = step.decision
        if self.own_arms.gained and decision.weights is None:
            # Nothing else in it would tell a sidecar of them.
            step.decision = decision = replace(decision, added=list(self.own_arms.gained))
        out.decisions.append(decision)
        if decision.model is not None:
            # It is large, and only clients read it.
            step.decision = decision = replace(decision, model=None)
        state.previous_arm = state.newest.arm if state.newest else None
        state.step, state.newest = decision.step, decision
        reasons = state.counts.reasons
        reasons[decision.reason] = reasons.get(decision.reason, 0) + 1
        if type(decision.arm) is str:
            self._arm_counts(decision.arm).decisions += 1
        self.steps.add(step)
        return step

    def _may_probe(self) -> bool:
        return self.state.controls.pin is None

    # End

    def _complete(self, step: Step, now: int, out: Effects) -> None:
        """A step has its quota of rewards."""
        if step.decision.request_id is not None:
            self._settle(step, out)
        elif step is self.current:
            self._end(step, now, out)
            self.current = self._begin(now, out, None, None)
        else:
            self.steps.touch(step)

    def _end(self, step: Step, now: int, out: Effects) -> None:
        step.end(now)
        self.current = None
        rule = self.spec.step
        # One that time has ended waits for the watermark, even with no grace.
        if not rule.grace and (rule.seconds is None or step.count >= rule.quota):
            self._settle(step, out)
        else:
            self.steps.touch(step)

    def _interrupt(self, now: int, out: Effects) -> None:
        if self.current is not None:
            self.current.is_blameless = True
            self._end(self.current, now, out)

    # Settle

    def _evict(self, out: Effects) -> None:
        """At the cap, the oldest step settles early with the rewards that it has."""
        step = next(iter(self.steps))
        step.is_blameless = True
        self.state.counts.evicted += 1
        out.counts[Outcome.EVICTED] += 1
        self._settle(step, out)

    def _settle(self, step: Step, out: Effects) -> None:
        if step.count:
            out.counts[_LEARNED] += 1
            self._teach(step, None)
            self.steps.remove(step, self.spec.remember_ids)
            return
        silence, steps = self.state.silence, self.steps
        steps.remove(step, self.spec.remember_ids)
        if step.is_blameless or not self._can_be_missing(step):
            self._judge([step], out, is_missing=False)
        elif silence.has_witness(step):
            self._judge([step], out, is_missing=True)
        elif silence.is_broken(step) or len(steps.unheard) >= self.spec.step.max_open:
            self._judge([*steps.take_unheard(), step], out, is_missing=False)
        else:
            steps.unheard.append(step)
            silence.consider_probes(steps.unheard, self.state.step, len(self.spec.arm_names))

    def _can_be_missing(self, step: Step) -> bool:
        return self.spec.reward.missing is not None and self.spec.step.grace > 0

    def _hear(self, step: Step, out: Effects) -> None:
        """A step has its first reward, which decides what the empty ones before it count for."""
        fell_in_a_break = self.state.silence.break_before(step, self.steps, self.spec.step.grace)
        self.state.silence.hear(step.decision)
        self._judge(self.steps.take_unheard(), out, is_missing=fell_in_a_break is None)
        for other in fell_in_a_break or ():
            other.is_blameless = True
            self.steps.touch(other)

    def _judge(self, empty: list[Step], out: Effects, *, is_missing: bool) -> None:
        missing = self.spec.reward.missing if is_missing else None
        for step in empty:
            if missing is not None:
                self.state.counts.missing += 1
                self.state.silence.missed += 1
            out.counts[Outcome.EMPTY if missing is None else Outcome.MISSING] += 1
            self._teach(step, missing)

    def _close(self, step: Step) -> None:
        self._teach(step, None)
        self.steps.remove(step, self.spec.remember_ids)
        if step is self.current:
            self.current = None
