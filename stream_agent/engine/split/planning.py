"""What a split step publishes: the policy's proposal, under the limits, the rollout and a pin."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from stream_agent.engine.metrics.goal import Goal
from stream_agent.engine.split import allocation
from stream_agent.engine.split.allocation import Weights
from stream_agent.engine.split.limiting import Limiting
from stream_agent.engine.split.prices import Mix
from stream_agent.engine.split.ranks import chances_among, check_standings, published_ranking
from stream_agent.engine.split.steering import Steering, checked_model
from stream_agent.policies.spaces import Arm
from stream_agent.policies.split.context.bulk import Tables
from stream_agent.policies.weights import Split

_SHARED_BY = 20
"""A model's prices take milliseconds to find, so requested steps share them for a few requests."""


class StepPlan(NamedTuple):
    """`proposed` and `full` are for a full rollout with no pin. Shadow mode plays no model."""

    proposal: Split
    proposed: Weights
    weights: Weights
    full: Tables | None
    played: Tables | None
    best: Arm
    ranking: bytes | None = None


class Planning(Limiting):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._shared: tuple[Tables | None, Tables | None, Mix | None] = None, None, None
        self._shared_for: tuple[object, ...] = ()
        self._shared_by = 0

    def best(self) -> Arm:
        """Under limits, the arm that deserves the most traffic."""
        goal, newest = self.spec.goal, self.state.newest
        if goal and goal.steers and newest and newest.best in self.spec.arm_names:
            return newest.best
        return super().best()

    def _plan(
        self, arms: Sequence[str], pinned: str | None, now: int, *, wants_model: bool
    ) -> StepPlan:
        spec = self.spec
        if spec.goal and spec.goal.steers:
            return self._plan_within_limits(spec.goal, arms, pinned, now, wants_model)
        proposal, rollout = self._first_proposal(arms), self.rollout

        def propose(some: Sequence[str]) -> Weights:
            return (proposal if some is arms else self._proposal(some)).weights

        proposed = weights = proposal.weights
        if spec.guard.bounds_shares:
            proposed = weights = allocation.within(spec.guard, propose, arms)
        if pinned:
            weights = {pinned: 1.0}
        elif rollout < 1:
            blended = allocation.blend(propose, spec.baseline_weights, rollout)
            weights = allocation.within(spec.guard, blended, arms)
        full = played = None
        if proposal.tables is not None and wants_model:
            every = self._every_arm() or arms
            steering = self._steering(proposal if every == arms else self._proposal(every), now)
            full, played, _ = self._models_of(steering, 0.0 if pinned else rollout)
        return StepPlan(proposal, proposed, weights, full, played, self.best())

    def _plan_within_limits(
        self, goal: Goal, arms: Sequence[str], pinned: str | None, now: int, wants_model: bool
    ) -> StepPlan:
        """Limits hold over all traffic, so it plans for every arm, whatever a request can use."""
        spec, rollout = self.spec, 0.0 if pinned else self.rollout
        proposal = self._first_proposal(every := self._every_arm() or arms)
        steering = self._steering(proposal, now)
        proposed, mix = steering.weights(1.0)
        weights, best = proposed, max(proposed, key=proposed.__getitem__)
        standings = steering.standings(mix.prices)
        if pinned:
            weights = {pinned: 1.0}
        elif rollout < 1:
            weights, part = steering.weights(rollout)
            mix = part if rollout else mix
        full, played, by_context = (
            self._models_of(steering, rollout) if wants_model else (None, None, None)
        )
        self._note_plan(goal, steering.limits, by_context or mix, now)
        expected = proposal.expected
        if not self.meters.is_whole(goal):
            is_known = all(map(self._has_arrived, goal.terms))
            terms = steering.expected() if is_known and not self.learner.fault else {}
            expected = {arm: each + goal.sign * goal.constant for arm, each in terms.items()}
        proposal = Split(proposed, expected, standings=standings)
        capped = {each.arm for each in goal.budgets if each.text in self.meters.binding}
        ranking = published_ranking(spec, proposal, weights, self.rollout, pinned, capped)
        if every != arms:
            own, shares = chances_among(ranking, arms, proposed, weights)
            proposed, weights = dict(own), weights if pinned else dict(shares)
        return StepPlan(proposal, proposed, weights, full, played, best, ranking)

    def _every_arm(self) -> tuple[str, ...]:
        """Those that may have traffic."""
        spec, paused = self.spec, self.state.controls.paused
        return tuple(a for a in spec.arms or () if a not in paused and spec.guard.shares(a)[1])

    def _first_proposal(self, arms: Sequence[str]) -> Split:
        proposal = self._proposal(arms)
        if self.learner.fault is None:
            self._judge_load(proposal)
        return proposal

    def _proposal(self, arms: Sequence[str]) -> Split:
        """The policy's weights for these arms. While it is set aside, its last ones stand."""
        eligible = None if len(arms) == len(self.spec.arm_names) else frozenset(arms)
        if proposal := self.learner.ask(lambda policy: _checked(policy.split(eligible), arms)):
            return proposal
        return Split(allocation.scaled(self._behind(self.state.step)[0], arms))

    def _models_of(
        self, steering: Steering, rollout: float
    ) -> tuple[Tables | None, Tables | None, Mix | None]:
        """The model at full rollout and at this one, and how the played one keeps the limits."""
        if not steering.has_model:
            return None, None, None
        spec, limits = self.spec, [each.text for each in steering.limits]
        purpose = steering.arms, limits, spec.guard, spec.baseline_weights, rollout
        is_costly = spec.step.on_request and (
            spec.guard.bounds_shares or limits or steering.ceilings
        )
        self._shared_by += 1
        if not (is_costly and purpose == self._shared_for and self._shared_by < _SHARED_BY):
            full, mix = self.learner.ask(lambda _: steering.model(1.0)) or (None, None)
            played = full if rollout == 1 else None
            if full and 0 < rollout < 1:
                played, mix = self.learner.ask(lambda _: steering.model(rollout)) or (None, None)
            self._shared, self._shared_for, self._shared_by = (full, played, mix), purpose, 0
        return self._shared


def _checked(proposal: Split, arms: Sequence[str]) -> Split:
    """With plain numbers that add up to 1. Raises ValueError, which sets the policy aside."""
    given, tables = proposal.weights, proposal.tables
    shares = [float(given.get(arm, 0.0)) for arm in arms]
    total = math.fsum(shares) if min(shares) >= 0 else 0.0
    if not abs(total - 1) <= 1e-6:
        raise ValueError(f"{given!r} are not shares of the eligible arms that add up to 1")
    if total != 1:
        shares = [share / total for share in shares]
    if proposal.model is not None and tables is None:
        tables = checked_model(proposal.model, arms)
    weights, expected = dict(zip(arms, shares, strict=True)), proposal.expected
    if not math.isfinite(sum(map(float, expected.values()))):
        expected = {arm: value for arm, value in expected.items() if math.isfinite(value)}
    check_standings(proposal, arms)
    slopes = {arm: abs(float(s)) for arm, s in proposal.slopes.items() if math.isfinite(s)}
    return replace(proposal, weights=weights, expected=expected, tables=tables, slopes=slopes)
