"""Steps that split traffic among the arms by weights. intake.py takes their results.

A step stays open only so that its weights can give a reward its probability.
"""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from stream_agent.engine.events import Effects, Order, Request, StepDecision
from stream_agent.engine.metrics.values import by_measure
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.split.features import checked_context
from stream_agent.engine.split.history import take_part
from stream_agent.engine.split.models import StepModels
from stream_agent.engine.split.planning import Planning
from stream_agent.engine.split.ranks import published_ranking
from stream_agent.engine.steps import Draw, Step
from stream_agent.protocol.draw import draw
from stream_agent.protocol.messages import Reason
from stream_agent.protocol.rule import Model

_MOST_ENDED_STEPS = 100
_SHORTEST_STEP_SHARE = 0.05


class SplitExperiment(Planning):
    @property
    def footprint(self) -> int:
        rule, arms = self.spec.step, len(self.spec.arm_names)
        # Features fill up with values, so they reserve room for a hundred or so each.
        size = 4096 + 1024 * arms + 4096 * (arms + 8) * len(self.spec.context)
        size *= 1 + (len(self.spec.goal.measures) if self.spec.goal else 0)
        if rule.rest_when_idle:
            return size
        steps = min(_MOST_ENDED_STEPS, rule.grace // rule.length) if rule.length else 0
        return size + 6144 * arms + steps * (400 + 150 * arms)

    def obey(self, order: Order, now: int, out: Effects, since: int | None = None) -> None:
        if order.action != "learn":
            super().obey(order, now, out, since)
            return
        self._has_new_logs = True
        if trials := take_part(self.spec, self.split.logs, self.state.counts, order.history, now):
            for measure, some in by_measure(trials).items():
                for each in some:
                    self._see_tally(each, measure)
                self._evidence_of(measure).add_history(some)
            self._observe(trials)
            self.state.active_at = now
            self._interrupt(now, out)
            self._ensure_step(now, out)

    def request(self, request: Request, now: int, out: Effects) -> None:
        context = checked_context(self.spec.context, request.context)
        super().request(replace(request, context=context), now, out)

    def _checked_eligible(self, names: list[str] | None, now: int) -> Set[str] | None:
        if self.spec.new_arms:
            if new := [arm for arm in dict.fromkeys(names or ()) if arm not in self.spec.arm_names]:
                leaving = self._making_room(new, offered := set(names or ()))
                self._change_arms(new, leaving, now)
                names = sorted(offered.difference(leaving))
            eligible = super()._checked_eligible(names, now)
            self._note_offer(eligible, now)
            return eligible
        return super()._checked_eligible(names, now)

    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        if self.spec.new_arms:
            self._drop_idle(now)
        spec, state = self.spec, self.state
        context = request.context if request else None
        if state.newest is not None:
            length = spec.step.length
            self._advance(max(1, now - state.newest.time) / length if length else 1.0)
            if spec.goal:
                self._end_metered_step(spec.goal, state.newest, now)
        playable, arms = state.controls.playable(spec, eligible), spec.arms or ()
        if playable is not None:
            arms = tuple(arm for arm in arms if arm in playable)
        pin = state.controls.pin
        pinned = str(pin.arm) if pin is not None and pin.arm in arms else None
        plan = self._plan(arms, pinned, now, wants_model=bool(context or not request))
        proposal, proposed, weights, full, played, best, ranking = plan
        if context and full:
            proposed = Model(full.model).probabilities(context, arms) or proposed
            if played is full:
                weights = proposed
            elif played:
                weights = Model(played.model).probabilities(context, arms) or weights
        if spec.context and not request:
            self._models.add(state.step + 1, StepModels(full, played, weights) if full else None)
        behind = None
        if weights is not proposed or playable or context:
            stratum = self._stratum(playable)
            behind = Draw(None if weights is proposed else proposed, stratum, context)

        arm, probability = draw(weights, self.split.rng.uniform()) or (arms[0], 1.0)
        reason: Reason = "pinned" if pinned else "waiting" if arm == best else "explore"
        decision = StepDecision(
            state.name,
            state.step + 1,
            arm,
            reason,
            best,
            probability,
            now,
            request.request_id if request else None,
            spec.step.planned_seconds,
            weights
            if len(weights) == len(spec.arm_names)
            else dict.fromkeys(spec.arms or (), 0.0) | weights,
            _in_users_units(spec, proposal.expected),
            played.model if played and not request else None,
            paused=list(state.controls.paused) or None,
            ranking=None
            if request
            else ranking or published_ranking(spec, proposal, weights, self.rollout, pinned),
        )
        return Step(decision, None, draw=behind)

    def _ends_at(self, step: Step) -> int | None:
        if self._pending.has_jumped and (seconds := self.spec.step.seconds):
            return step.decision.time + millis(seconds * _SHORTEST_STEP_SHARE)
        return super()._ends_at(step)

    def must_settle_at(self) -> int | None:
        """An old timed step only holds weights, so it goes when a later one ends."""
        due, rule = self.settles_at(), self.spec.step
        return due + 2 * rule.length if due is not None and rule.planned_seconds else due

    def _end(self, step: Step, now: int, out: Effects) -> None:
        super()._end(step, now, out)
        # A step that is dropped loses no reward, so this is no eviction.
        if len(self.steps.by_number) >= min(_MOST_ENDED_STEPS, self.spec.step.max_open):
            self._settle(next(iter(self.steps)), out)

    def _is_overtaken_by(self, order: Order, step: Step) -> bool:
        return order.action in ("pause", "resume", "rollout", "add")

    def _may_stay_open(self, step: Step) -> bool:
        return step.decision.request_id is None or super()._may_stay_open(step)

    def _can_be_missing(self, step: Step) -> bool:
        return step.decision.request_id is not None and super()._can_be_missing(step)

    def _may_probe(self) -> bool:
        return self.rollout > 0 and super()._may_probe()


def _in_users_units(spec: Spec, expected: Mapping[str, float]) -> dict[str, float] | None:
    if not (units := spec.units).is_unit:
        expected = {arm: units.from_unit(float(value)) for arm, value in expected.items()}
    return {
        arm: float(f"{expected[arm]:.6g}") for arm in spec.arms or () if arm in expected
    } or None
