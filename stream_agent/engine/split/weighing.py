"""How a split experiment's trials enter its evidence, and when that raises an alarm."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from stream_agent.engine import alarms
from stream_agent.engine.alarms import Alarm
from stream_agent.engine.events import StepDecision
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.engine.metrics.values import by_measure
from stream_agent.engine.split.allocation import scaled
from stream_agent.engine.split.models import RecentModels
from stream_agent.engine.split.pending import without_contexts
from stream_agent.engine.split.ranks import chances_among
from stream_agent.engine.split.state import SplitState
from stream_agent.policies.weights import Split, Trials
from stream_agent.stats.claims import Claims, Scale, own_scale
from stream_agent.stats.evidence import LEAST_LATE_CHANCE, Evidence, extremes

Shares: TypeAlias = Mapping[str, float]

_LEAST_PATIENCE_SECONDS = 30.0
_SLOPE_DOUBT = 4.0
"""A slope may be so many times what is expected, as most of the belief lies on none at all."""


class Weighing(Experiment):
    split: SplitState

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._models = RecentModels()
        self._has_weighed = False

    def claims(self) -> Claims:
        """In the policy's units."""
        evidence, spec = self.split.evidence, self.spec
        scale = Scale(zero=spec.reward.zero) if spec.objective is None else own_scale(evidence)
        return Claims(evidence, spec.arms or (), scale)

    def _evidence_of(self, measure: str) -> Evidence:
        return self.split.evidence if measure == OBJECTIVE else self.split.metrics[measure]

    def _see(self, arm: str, low: float, high: float, measure: str = OBJECTIVE) -> None:
        self._has_weighed |= self._evidence_of(measure).see(arm, low, high)

    def _see_measures(self, trials: Trials) -> None:
        for name, moments in (trials.measures or {}).items():
            if moments[0] == 1:
                self._see(trials.arm, moments[1], moments[1], name)
            else:
                self._see_tally(Trials(trials.arm, *moments), name)

    def _see_tally(self, trials: Trials, measure: str = OBJECTIVE) -> None:
        sums = trials.count, trials.total, trials.squares
        if measure == OBJECTIVE and self.spec.objective is None:
            low, high = extremes(*sums, min(1.0, max(0.0, self.spec.reward.zero)))
            self._see(trials.arm, max(0.0, low), min(1.0, high))
        else:
            self._see(trials.arm, *extremes(*sums, 0.0), measure)

    def _weigh(self, number: int, trials: list[Trials], *, is_stated: bool) -> list[Trials]:
        """Take one step's trials, whose probabilities were either stated or filled in.

        Gives trials that stand for those which went missing.
        """
        split, spec, step = self.split, self.spec, self.steps.by_number.get(number)
        if (decision := self._decision_near(number)) is None:
            return []
        played, now = self._times(number, decision)
        for name in OBJECTIVE, *split.metrics:
            if not (spec.goal and name in spec.goal.windowed):
                self._evidence_of(name).pass_time(now, spec.verdict.days)
        proposed, expected = self._behind(number)
        made_up: list[Trials] = []

        def add(evidence: Evidence, alike: Sequence[Trials], own: Shares, shares: Shares) -> None:
            eligible, baseline = alike[0].eligible, spec.baseline_weights
            if eligible:
                baseline = scaled(baseline, eligible)
            forecasts = expected if evidence is split.evidence else {}
            evidence.add(alike, self._offered(alike, shares, decision), forecasts, baseline, own)
            if now > played and evidence is split.evidence:
                evidence.note_age(alike, now - played)

        for measure, some in by_measure(trials).items() if spec.goal else ():
            for group in self._drawn_alike(number, some, decision, proposed):
                add(self._evidence_of(measure), *group)
        for alike, own, shares in self._drawn_alike(number, trials, decision, proposed):
            if spec.goal is None:
                add(split.evidence, alike, own, shares)
            # Who took the traffic of missing arms is known only under the newest ranking, and not
            # if the client may have offered arms that had not joined.
            is_known = not alike[0].eligible or (number == self.state.step and not spec.new_arms)
            # An arm that was kept was drawn by other shares, so it neither owes nor is owed.
            alike = [each for each in alike if not each.is_kept]
            split.losses.add(
                alike, shares if step and is_stated and is_known else None, played, now
            )
            if split.losses.losing and alike:
                made_up += self._made_up(alike, shares)
        split.evidence.seconds = now - split.losses.began
        return made_up

    def _note_lateness(self, amendment: Trials) -> None:
        """Call it as the amendment comes, since it may be merged with late trials of its step."""
        own = self.split.evidence.rewards.get(amendment.arm)
        if own and (decision := self._decision_near(amendment.step)):
            played, now = self._times(amendment.step, decision)
            share = amendment.probability or (decision.weights or {}).get(amendment.arm) or 1
            own.late += amendment.total * (now - played) / max(LEAST_LATE_CHANCE, share)
            self.split.evidence.seconds, self._has_weighed = now - self.split.losses.began, True

    def _times(self, number: int, near: StepDecision) -> tuple[float, float]:
        """When that step began, and when the newest did, in seconds."""
        now = (self.state.newest or near).time / 1000
        if number in self.steps.by_number:
            return near.time / 1000, now
        return now - max(0, self.state.step - number) * (self.spec.step.seconds or 0), now

    def _drawn_alike(
        self, number: int, trials: list[Trials], decision: StepDecision, proposed: Shares
    ) -> Iterator[tuple[Sequence[Trials], Shares, Shares]]:
        """Groups of trials, each with the policy's own shares for it and those that were played."""
        # Only the newest decision keeps its ranking.
        weights, ranking = decision.weights or proposed, (self.state.newest or decision).ranking
        if (models := self._models.nearest(number)) and (some := [t for t in trials if t.context]):
            for pool, own, shares in models.pooled(some):
                yield [pool], own, shares
            trials = [each for each in trials if not each.context]
        elif self.spec.context:
            trials = without_contexts(trials)
        by_eligible: dict[tuple[str, ...] | None, list[Trials]] = {}
        for each in trials:
            by_eligible.setdefault(each.eligible, []).append(each)
        for eligible, alike in by_eligible.items():
            if eligible is None:
                yield alike, proposed, weights
            else:
                yield alike, *chances_among(ranking, eligible, proposed, weights)

    def _offered(
        self, trials: Sequence[Trials], shares: Shares, decision: StepDecision
    ) -> tuple[str, ...]:
        """The arms that had a chance. A router of the user's own may play one that has no share."""
        split, arms = self.split, trials[0].eligible or self.spec.sorted_arms
        if all(map(shares.get, arms)):
            return arms
        if decision.reason == "pinned":
            return tuple(filter(shares.get, arms))
        paused = decision.paused or ()
        for each in trials:
            is_stray = shares.get(each.arm) == 0 and each.arm not in paused
            if is_stray and each.step == decision.step and each.arm not in split.strays:
                split.strays.append(each.arm)
        return tuple(a for a in arms if shares.get(a) or (a in split.strays and a not in paused))

    def _made_up(self, trials: Sequence[Trials], shares: Shares) -> Iterator[Trials]:
        """A missing result counts as the worst that was seen, so no arm profits from silence."""
        evidence, reward = self.split.evidence, self.spec.reward
        worst = evidence.low if evidence.low < evidence.high else 0.0
        if reward.missing is not None:
            worst = reward.to_unit(reward.missing)
        worsts, goal = {OBJECTIVE: worst}, self.spec.goal
        for name in self.state.meters.prompt() if self.state.meters else ():
            if goal and name in goal.forecast:
                seen = self.split.metrics[name]
                if seen.low <= seen.high:
                    worsts[name] = seen.low if goal.forecast[name] > 0 else seen.high
        for arm, count in self.split.losses.missing(sum(t.count for t in trials), shares).items():
            moments = {m: (count, count * each, count * each * each) for m, each in worsts.items()}
            like, (count, total, squares) = trials[0], moments[OBJECTIVE]
            drawn = shares[arm], like.age, like.eligible, like.context, like.step, None
            yield Trials(arm, count, total, squares, *drawn, moments if goal else None)

    def _judge_losses(self) -> None:
        losses, heard = self.split.losses, set(self.split.evidence.rewards)
        for each in self.split.metrics.values():
            heard.update(each.rewards)
        now = self.state.newest.time if self.state.newest else 0
        patience = max(_LEAST_PATIENCE_SECONDS, self.spec.step.grace / 1000)
        if (lost := losses.judge(now / 1000, patience, heard)) is not None:
            for evidence in self.split.all_evidence:
                for arm in lost.keys() & evidence.rewards.keys():
                    evidence.rewards[arm].lost += lost[arm]
            self._sound(
                "lost_results", (alarms.lost_results(a, losses.rate(a)) for a in losses.losing)
            )

    def _judge_load(self, proposal: Split) -> None:
        """Call it as a step ends, while its weights are the newest."""
        split, spec, newest = self.split, self.spec, self.state.newest
        bound = [arm for arm in proposal.load_bound if arm in spec.arm_names]
        if bound or split.alarms:
            self._sound("load_dependent", map(alarms.load_dependent, bound))
        if newest is None or not newest.weights:
            return
        for evidence in split.all_evidence:
            slopes, zero = {}, 0.0
            if evidence is split.evidence:
                slopes = {arm: _SLOPE_DOUBT * each for arm, each in proposal.slopes.items()}
                zero = spec.units.zero
            for arm in bound:
                # All that it pays may be at stake.
                if (own := evidence.rewards.get(arm)) and own.pulls:
                    slopes[arm] = slopes.get(arm, 0.0) + abs(own.total / own.pulls - zero)
            self._has_weighed |= evidence.extrapolate(newest.weights, spec.baseline_weights, slopes)

    def _sound(self, cause: str, standing: Iterable[Alarm]) -> None:
        """These are now the alarms of this cause."""
        others = [each for each in self.split.alarms if each.cause != cause]
        self._replace_alarms(sorted([*others, *standing], key=repr))

    def _replace_alarms(self, after: list[Alarm]) -> None:
        if after != self.split.alarms:
            self.untold += alarms.changes(self.split.alarms, after)
            self.split.alarms, self._has_weighed = after, True

    def _decision_near(self, number: int) -> StepDecision | None:
        step = self.steps.by_number.get(number) or self.steps.oldest()
        return step.decision if step else self.state.newest

    def _behind(self, number: int) -> tuple[Shares, Shares]:
        """The policy's own weights in a step, and the rewards that it expected."""
        # What is forgotten of a step is taken from the oldest that is not.
        step = self.steps.by_number.get(number) or self.steps.oldest()
        decision = step.decision if step else self.state.newest
        proposed = (step and step.draw and step.draw.proposed) or (decision and decision.weights)
        estimates = (decision and decision.estimates) or {}
        return proposed or self.spec.baseline_weights, self.spec.units.to_units(estimates)
