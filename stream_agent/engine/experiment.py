"""The transitions that every experiment shares. one_arm.py and split.py add their own steps.

Invariants:

- Step numbers only grow, and each step has one decision.
- Once started, an experiment has exactly one step in force, unless its steps are requested.
- Steps end in order, so they fall due to settle in order.
- An event that raises Rejected has changed nothing.
- Time comes from the caller as `now`, and goes back only through `rewind`.
- An image, with every change taken after it merged in, equals the experiment.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any

from msgspec.structs import replace

from stream_agent.engine.events import (
    Cause,
    Effects,
    HasTime,
    Order,
    Outcome,
    Rejected,
    Request,
    Reward,
    always,
)
from stream_agent.engine.host.learner import Learner, PolicyState
from stream_agent.engine.one_arm.shares import Shares
from stream_agent.engine.orders.controls import can_play, check_arm
from stream_agent.engine.recent_ids import digest_of
from stream_agent.engine.runs import LONGEST, Single
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.state import ArmCounts, Change, Counts, Image
from stream_agent.engine.steps import OpenSteps, Step
from stream_agent.policies.base import BasePolicy
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.protocol.names import quoted

# Looking a member up on its enum costs more than the count that it is used for.
_LEARNED = Outcome.LEARNED
_PATIENCE_MILLIS = 1000
"""Whoever has waited longer for an answer may have given up, and so never plays it."""
_QUIET_MILLIS = 1000


class Experiment(ABC):
    """One choice, made again and again. `version` and `kind` are as for Learner."""

    def __init__(
        self,
        spec: Spec,
        image: Image,
        version: int | None = None,
        kind: type[BasePolicy[Any, Any]] | None = None,
    ) -> None:
        self.spec, self.state, self.arms = spec, image.state, image.arms
        self.steps = OpenSteps(image.steps, image.answered, image.unheard)
        self.learner = Learner(image.state.name, spec, image.policy, version, kind)
        self.current = self._step_in_force()
        self._kind = kind
        self._ids, self._new_ids = image.ids, bytearray()
        self._changed_arms: dict[str, None] = {}
        self._stored_step, self._stored_version = image.state.step, version
        self._is_restated = version is None
        """It is new, or has changed in a way that only a whole image can hold."""

    @property
    def policy(self) -> Any:
        """None while it is set aside."""
        return self.learner.policy

    @property
    def id_digests(self) -> bytes:
        """Of the rewards' ids that it remembers, one after another."""
        return b"".join(self._ids.buckets)

    @property
    def footprint(self) -> int:
        """About how many bytes of memory it takes, before any ids and requests."""
        return 4096 + 512 * len(self.spec.arm_names)

    def best(self) -> Arm:
        """The policy's best arm. While that is set aside, the last one that it named."""
        if (arm := self.learner.best()) is not None:
            return arm
        newest, space = self.state.newest, self.spec.space
        if newest is not None and can_play(self.spec, newest.best):
            return newest.best
        return (
            space.names[0] if isinstance(space, Arms) else space.at([0.5] * len(space.parameters))
        )

    # What each kind of step does in its own way

    @abstractmethod
    def reward(self, reward: Reward, now: int, out: Effects) -> None: ...

    @abstractmethod
    def reward_run(self, run: Sequence[Single], times: list[int], now: int, out: Effects) -> bool:
        """Apply a run that `room_for_a_run` has allowed. False if it declines."""

    @abstractmethod
    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        """The step after the newest."""

    @abstractmethod
    def _teach(self, step: Step, missing: float | None) -> None:
        """A step closes with its rewards, with `missing` in their place, or with nothing."""

    @abstractmethod
    def _is_overtaken_by(self, order: Order, step: Step) -> bool:
        """Whether a command other than a pin or an unpin ends this step."""

    def end_batch(self, now: int, out: Effects) -> None:  # noqa: B027
        """No more events will come before the next commit."""

    # Events

    def start(self, now: int, out: Effects) -> None:
        """Publish the first decision, unless steps are requested."""
        self.state.active_at = now
        self._ensure_step(now, out)

    def room_for_a_run(self) -> int:
        """How many more single rewards can neither end the step in force nor be its first."""
        if (step := self.current) is None or not step.count:
            return 0
        return int(max(0, min(LONGEST, self.spec.step.quota - step.count - 1)))

    def request(self, request: Request, now: int, out: Effects) -> None:
        if not self.spec.step.on_request:
            raise Rejected(
                Cause.NOT_ON_REQUEST,
                f"{quoted(self.state.name)} takes no requests; set step.on_request = true",
            )
        if earlier := self.steps.answer_to(request.request_id):
            out.repeats.append((len(out.decisions), earlier))
        else:
            step = self._begin(now, out, self._checked_eligible(request.eligible), request)
            step.ended = now
            step.is_blameless = request.time is not None and now - request.time > _PATIENCE_MILLIS
        self.state.active_at = now

    def obey(self, order: Order, now: int, out: Effects, since: int | None = None) -> None:
        """`since` is when a standing order was given. Such an order is no sign of activity."""
        controls = self.state.controls
        pin = controls.pin
        controls.obey(self.spec, order, now if since is None else since)
        if order.action == "reset":
            self._forget()
        if since is None:
            self.state.active_at = now
        if self.current and (controls.pin is not pin or self._is_overtaken_by(order, self.current)):
            self._interrupt(now, out)
        self._ensure_step(now, out)

    def count_duplicate(self, reward: Reward, out: Effects) -> None:
        self.state.counts.duplicates += reward.count or 1
        out.counts[Outcome.DUPLICATE] += reward.count or 1

    def tick(self, now: int, watermark: int, out: Effects, has_time: HasTime = always) -> None:
        """Do what is due. Steps end by the clock, but settle only once the watermark has passed."""
        if self.state.controls.expire_pin(now):
            self._interrupt(now, out)
        elif self.current and (due := self._ends_at(self.current)) is not None and due <= now:
            self._end(self.current, now, out)
        while (due := self.settles_at()) is not None and due <= watermark:
            self._settle(next(iter(self.steps)), out)
            if not has_time():
                break
        self._ensure_step(now, out)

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

    def must_settle_at(self) -> int | None:
        """The watermark at which that cannot wait for a tick that has another cause."""
        return self.settles_at()

    def expires_at(self) -> int | None:
        """The watermark at which it has been idle for too long. An order or a fault keeps it."""
        if self.spec.idle_seconds is None or self.state.controls.has_own or self.learner.fault:
            return None
        return self.state.active_at + millis(self.spec.idle_seconds)

    # Changes from outside the stream of events

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        """Go on under another spec of the same revision, which does not conflict with the last."""
        earlier, self.spec = self.spec, spec
        if not spec.offers_the_same(earlier):
            for step in [step for step in self.steps if not self._may_stay_open(step)]:
                self._close(step)
            self._judge(self.steps.take_unheard(), out, is_missing=False)
            self.arms = {arm: tally for arm, tally in self.arms.items() if arm in spec.arm_names}
        if spec.space != earlier.space:
            self.learner.respace(spec)
        if spec.rollout != earlier.rollout:
            self.state.controls.rollout = None
        if spec.step.on_request or self.state.split is not None:
            self._interrupt(now, out)
        self.fit(now, out)

    def fit(self, now: int, out: Effects) -> None:
        """Drop the orders and answers that the spec leaves without meaning, and go on."""
        self.state.controls.fit(self.spec)
        self.state.shares = Shares()
        self.steps.keep_answers(lambda decision: can_play(self.spec, decision.arm))
        self._is_restated = True
        self._ensure_step(now, out)

    def remains(self) -> Image:
        """What a new revision keeps: step numbers, remembered ids and requests, pins and pauses."""
        self._forget()
        self.state.split = self.state.pending = self.state.controls.rollout = None
        return Image(self.state, answered=self.steps.answered, ids=self._ids)

    def skip_past(self, number: int, now: int) -> None:
        """Go on above this step number, after a gap that is no idleness and no arm's fault."""
        self.state.step, self.state.active_at = max(self.state.step, number), now
        for step in self.steps:
            step.is_blameless = True
            step.ended = now if step.ended is None else step.ended
        self.current, self._is_restated = None, True

    def forget_requests(self) -> None:
        self.steps.keep_answers(lambda _: False)
        self._is_restated = True

    def rewind(self, now: int) -> bool:
        """The clock has gone back: bring every later time back to now. False if there was none."""
        state = self.state
        if max(state.active_at, state.newest.time if state.newest else 0) <= now:
            return False
        for step in self.steps:
            self.steps.restate(step, replace(step.decision, time=min(now, step.decision.time)))
            step.ended = step.ended and min(now, step.ended)
        state.newest = state.newest and replace(state.newest, time=min(now, state.newest.time))
        state.active_at = min(now, state.active_at)
        state.rewarded_at = state.rewarded_at and min(now, state.rewarded_at)
        state.silence.rewind(now)
        state.controls.rewind(now)
        self._is_restated = True
        return True

    def settle_answered(self, out: Effects) -> None:
        """No more rewards will come: settle each ended step that has some."""
        for step in [step for step in self.steps if step.ended is not None and step.count]:
            self._settle(step, out)

    def judge_unheard(self, out: Effects) -> None:
        """Wait for no later step: an empty one counts if any reward has come since it ended."""
        for step in self.steps.take_unheard():
            self._judge([step], out, is_missing=(self.state.rewarded_at or 0) >= (step.ended or 0))

    # Storing. The results share their parts with the experiment: encode them before it goes on.

    def take_image(self) -> Image:
        """All of it. The next change starts from here."""
        image = self.image(self.learner.image())
        self.steps.mark_stored()
        self._mark_stored()
        self._stored_version, self._is_restated = self.learner.version, False
        return image

    def image(self, policy: PolicyState) -> Image:
        return Image(
            self.state,
            policy,
            self.arms,
            list(self.steps),
            self.steps.answered,
            self._ids,
            self.steps.unheard,
        )

    def take_change(self) -> Change | None:
        """None if only an image can hold what has changed."""
        policy, state = self.learner.take_change(), self.state
        if self._is_restated or self.learner.version != self._stored_version:
            return None
        is_known = state.step == self._stored_step or state.step in self.steps.by_number
        change = Change(
            replace(state, newest=None if is_known else state.newest),
            policy,
            {arm: self.arms[arm] for arm in self._changed_arms},
            self.steps.take_change(),
            bytes(self._new_ids),
        )
        self._mark_stored()
        return change

    def merge(self, change: Change) -> None:
        """Take in a change that was stored after the image which this was made from."""
        earlier = self.state.newest
        self.state, self._stored_step = change.state, change.state.step
        self.learner.merge(change.policy)
        self.arms |= change.arms
        self.steps.merge(change.steps, self.spec.remember_ids)
        self._ids.extend(change.ids, self.spec.remember_ids)
        step = self.steps.by_number.get(self.state.step)
        self.state.newest = self.state.newest or (step.decision if step else earlier)
        self.current = self._step_in_force()

    def _mark_stored(self) -> None:
        self._stored_step = self.state.step
        self._changed_arms.clear()
        self._new_ids.clear()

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
        """The open step that a reward's number, request or else its time names."""
        if reward.step is not None:
            if reward.step > self.state.step:
                raise Rejected(
                    Cause.FUTURE_STEP,
                    f"step {reward.step} has not started; the newest is {self.state.step}",
                )
            return self.steps.by_number.get(reward.step)
        if self._names_a_step(reward):
            return self.steps.by_request.get(str(reward.request_id))
        return self.steps.in_force_at(reward.time, self.state.step)

    def _names_a_step(self, reward: Reward) -> bool:
        return reward.step is not None or (
            reward.request_id is not None and self.spec.step.on_request
        )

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

    def _may_stay_open(self, step: Step) -> bool:
        """Whether a step still means something now that the arms or ranges have changed."""
        return self.spec.arms is None or step.decision.arm in self.spec.arm_names

    def _step_in_force(self) -> Step | None:
        step = self.steps.by_number.get(self.state.step)
        return step if step and step.ended is None else None

    def _ends_at(self, step: Step) -> int | None:
        rule = self.spec.step
        if step.count >= rule.quota:
            return step.decision.time
        if rule.seconds is None or (rule.rest_when_idle and not step.count):
            return None
        return step.decision.time + millis(rule.seconds)

    # A reward's way in

    def _is_new(self, reward: Reward, now: int, out: Effects) -> bool:
        """Note that a valid reward has come. False if it is a duplicate."""
        self.state.active_at = self.state.rewarded_at = now
        if reward.id is None:
            return True
        digest = digest_of(reward.id.encode())
        if not self._ids.add((digest,), self.spec.remember_ids):
            self._new_ids += digest
            return True
        self.count_duplicate(reward, out)
        return False

    def _new_in(self, run: Sequence[Single], now: int, out: Effects) -> list[bool] | None:
        """`_is_new` for each reward of a run. None if they all are."""
        self.state.active_at = self.state.rewarded_at = now
        digests = [digest_of(str(each.id).encode()) for each in run if each.id is not None]
        if not (known := self._ids.add(digests, self.spec.remember_ids)):
            self._new_ids += b"".join(digests)
            return None
        self.state.counts.duplicates += len(known)
        out.counts[Outcome.DUPLICATE] += len(known)
        is_new = [True] * len(run)
        named = [place for place, each in enumerate(run) if each.id is not None]
        for place in known:
            is_new[named[place]], digests[place] = False, b""
        self._new_ids += b"".join(digests)
        return is_new

    def _in_range(self, run: Sequence[Single]) -> bool:
        values = [each.reward for each in run]
        return bool(self.spec.reward.min <= min(values) and max(values) <= self.spec.reward.max)

    def _count_run(self, step: Step, by_arm: Mapping[str, list[float]], out: Effects) -> None:
        """Count a run's new rewards, in the step in force."""
        for arm, values in by_arm.items():
            count, total = len(values), sum(values)
            self.state.counts.rewards += count
            self.state.counts.total += total
            out.counts[Outcome.ACCEPTED] += count
            step.count += count
            step.total += total
            self.steps.touch(step)
            self._arm_counts(arm).add_each(values)

    def _discard(self, step: Step | None, out: Effects) -> None:
        """The caller's own fault: no arm is blamed for it, nor for the silence that it leaves."""
        self.state.counts.discarded += 1
        out.counts[Outcome.DISCARDED] += 1
        if step is not None:
            step.is_blameless = True
            self.steps.touch(step)
            if step.decision.request_id is not None and self.spec.step.quota == 1:
                self._settle(step, out)

    def _arm_counts(self, arm: str) -> ArmCounts:
        """An arm's counts, for the caller to change."""
        self._changed_arms[arm] = None
        return self.arms.get(arm) or self.arms.setdefault(arm, ArmCounts())

    def _complete(self, step: Step, now: int, out: Effects) -> None:
        """A step has its quota of rewards."""
        if step.decision.request_id is not None:
            self._settle(step, out)
        elif step is self.current:
            self._end(step, now, out)
            self.current = self._begin(now, out, None, None)
        else:
            self.steps.touch(step)

    # A step's life: begin, end, then settle

    def _ensure_step(self, now: int, out: Effects) -> None:
        if self.current is None and not self.spec.step.on_request:
            self.current = self._begin(now, out, None, None)

    def _begin(
        self, now: int, out: Effects, eligible: Set[str] | None, request: Request | None
    ) -> Step:
        state = self.state
        while len(self.steps.by_number) >= self.spec.step.max_open:
            self._evict(out)
        if state.controls.pin is not None:
            state.controls.expire_pin(now)
        if state.silence.suspect is not None and self._may_probe():
            playable = state.controls.playable(self.spec, eligible) or self.spec.arm_names
            eligible = state.silence.probe(state.step + 1, playable) or eligible
        step = self._decide(now, eligible, request)
        decision = step.decision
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

    def _end(self, step: Step, now: int, out: Effects) -> None:
        step.ended = now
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

    def _forget(self) -> None:
        """Start learning afresh. Step numbers, remembered ids and orders stay."""
        for step in list(self.steps):
            self.steps.remove(step, self.spec.remember_ids)
        self.steps.take_unheard()
        self.learner = Learner(self.state.name, self.spec, PolicyState(), None, self._kind)
        self.state.counts, self.state.shares = Counts(), Shares()
        self.arms, self.current, self._is_restated = {}, None, True
