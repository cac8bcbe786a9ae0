"""An experiment as its callers see it: it takes requests, orders and changes of configuration.

It stands on memory.py, on transitions.py, which opens with the invariants, on intake.py and on
join/joining.py.
"""

from abc import abstractmethod
from collections.abc import Collection, Set

from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, Order, Rejected, Request
from stream_agent.engine.join.joining import Joining
from stream_agent.engine.one_arm.shares import Shares
from stream_agent.engine.orders.controls import can_play, check_arm
from stream_agent.engine.spec import Spec
from stream_agent.engine.state import Image
from stream_agent.engine.steps import Step
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.protocol.names import quoted

_PATIENCE_MILLIS = 1000
"""Whoever has waited longer for an answer may have given up, and so never plays it."""


class Experiment(Joining):
    """One choice, made again and again."""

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

    # Requests and orders

    def request(self, request: Request, now: int, out: Effects) -> None:
        if not self.spec.step.on_request:
            raise Rejected(
                Cause.NOT_ON_REQUEST,
                f"{quoted(self.state.name)} takes no requests; set step.on_request = true",
            )
        if earlier := self.steps.answer_to(request.request_id):
            out.repeats.append((len(out.decisions), earlier))
        else:
            step = self._begin(now, out, self._checked_eligible(request.eligible, now), request)
            step.ended = now
            step.is_blameless = request.time is not None and now - request.time > _PATIENCE_MILLIS
        self.state.active_at = now

    def obey(self, order: Order, now: int, out: Effects, since: int | None = None) -> None:
        """`since` is when a standing order was given. Such an order is no sign of activity."""
        controls = self.state.controls
        pin = controls.pin
        self.note_order(order, now if since is None else since)
        if order.action == "reset":
            self._forget()
        if since is None:
            self.state.active_at = now
        if self.current and (controls.pin is not pin or self._is_overtaken_by(order, self.current)):
            self._interrupt(now, out)
        self._ensure_step(now, out)

    def note_order(self, order: Order, time: int) -> None:
        """Change the controls or the arms, but no step. Raises Rejected."""
        self.state.controls.obey(self.spec, order, time)
        if order.action == "add" and (arm := str(order.arm)) not in self.spec.arm_names:
            if self.learner.fault:
                raise Rejected(Cause.REFUSED, "no arm can be added while the policy is set aside")
            self._change_arms([arm], (), time, is_ordered=True)

    def _change_arms(
        self, new: Collection[str], leaving: Collection[str], now: int, *, is_ordered: bool = False
    ) -> None:
        """Open steps stay as they are. The next one has these arms."""
        staying = [arm for arm in self.spec.arms or () if arm not in leaving]
        earlier, self.spec = self.spec, replace(self.spec, arms=(*staying, *new))
        self._follow_spec(earlier)
        for arm in leaving:
            self.own_arms.lose(arm)
        for arm in new:
            self.own_arms.gained[arm] = is_ordered
            self._arm_counts(arm).offered = now
        self.state.shares, self._is_restated = Shares(), True

    def _follow_spec(self, earlier: Spec) -> None:
        """Carry the counts and the policy over from the earlier spec to the present one."""
        spec = self.spec
        self._fit_join()
        self.arms = {arm: tally for arm, tally in self.arms.items() if arm in spec.arm_names}
        if spec.space != earlier.space or spec.forecasters != earlier.forecasters:
            self.learner.respace(spec)

    @abstractmethod
    def _is_overtaken_by(self, order: Order, step: Step) -> bool:
        """Whether a command other than a pin or an unpin ends this step."""

    def _checked_eligible(self, names: list[str] | None, now: int) -> Set[str] | None:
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

    # Changes from outside the stream of events

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        """Go on under another spec of the same revision, which does not conflict with the last."""
        earlier, self.spec = self.spec, spec
        if not spec.offers_the_same(earlier):
            for step in [step for step in self.steps if not self._may_stay_open(step)]:
                self._close(step)
            self._judge(self.steps.take_unheard(), out, is_missing=False)
        self._follow_spec(earlier)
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

    def remains(self, spec: Spec) -> Image:
        """What a new revision keeps: step numbers, remembered ids and requests, and orders."""
        self._forget()
        self.state.split = self.state.pending = None
        if spec.rollout != self.spec.rollout or not spec.splits:
            self.state.controls.rollout = None
        return Image(
            self.state, answered=self.steps.answered, ids=self._ids, own_arms=self.own_arms
        )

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
        times = state.active_at, state.newest and state.newest.time, *(s.ended for s in self.steps)
        if not (state.controls.rewind(now) or self.join or max(t or 0 for t in times) > now):
            return False
        for step in (*self.steps, *self.steps.unheard):
            self.steps.restate(step, replace(step.decision, time=min(now, step.decision.time)))
            step.ended = step.ended and min(now, step.ended)
        state.newest = state.newest and replace(state.newest, time=min(now, state.newest.time))
        state.active_at = min(now, state.active_at)
        state.rewarded_at = state.rewarded_at and min(now, state.rewarded_at)
        state.counts.since = state.counts.since and min(now, state.counts.since)
        for counts in self.arms.values():
            counts.offered = min(now, counts.offered)
        state.silence.rewind(now)
        if self.join:
            self.join.rewind(now)
        self._is_restated = True
        return True

    def _may_stay_open(self, step: Step) -> bool:
        """Whether a step still means something now that the arms or ranges have changed."""
        return self.spec.arms is None or step.decision.arm in self.spec.arm_names
