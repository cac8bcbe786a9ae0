"""Turns constraints and budgets into one decision's limits, corrected by what was really spent."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec.structs import replace

from stream_agent.engine import alarms
from stream_agent.engine.events import StepDecision
from stream_agent.engine.metrics.budgets import allowance
from stream_agent.engine.metrics.expressions import Constraint
from stream_agent.engine.metrics.goal import OBJECTIVE, BudgetSpec, Goal, forecaster
from stream_agent.engine.metrics.hedging import Menu
from stream_agent.engine.split.allocation import scaled
from stream_agent.engine.split.prices import Mix
from stream_agent.engine.split.ranks import check_standings
from stream_agent.engine.split.steering import Limit, Outlook, Steering
from stream_agent.engine.split.windowed import Windowed
from stream_agent.policies.panel import Panel
from stream_agent.policies.weights import Split, Standing
from stream_agent.stats.arrays import Floats
from stream_agent.stats.evidence import Sums

_AWAITED_DOUBT = 0.25
"""About a term that has yet to arrive, so that every arm has trials which it can come for."""
_CAUTION = 1.5
"""In standard deviations of the baseline's forecast."""
_FEW_VALUES = 30
_ROUGH, _YARDSTICK_SHARE = 0.07, 0.1
_SURE, _SUSPECT_SHARE = 0.5, 0.02
"""An arm that passes a guard by so much of its doubt keeps this share, to clear itself by."""
_UNMET_MILLIS = 60_000
_LEAST_HORIZON, _YOUNG = 500, 10_000
_MOST_DEBT, _MOST_CREDIT = 5.0, 0.5
"""Over the horizon, as parts of the room between a limit and the least that could be used."""


class Limiting(Windowed):
    @property
    def rollout(self) -> float:
        order = self.state.controls.rollout
        return self.spec.rollout if order is None else order.share

    def _end_metered_step(self, goal: Goal, last: StepDecision, now: int) -> None:
        meters, is_steered = self.meters, self.rollout > 0 and last.reason != "pinned"
        for each in goal.constraints:
            meter, debt = meters.by_measure[each.measure], meters.debts.get(each.text, 0.0)
            if is_steered and (limit := meters.limits.get(each.text)) is not None:
                sign, bound = each.as_mean(limit)
                debt += sign * meter.step_total - bound * meter.step_count
                # Credit would undo the caution about a baseline.
                has_credit = each.text in meters.binding and not each.factor
                meters.debts[each.text] = debt if has_credit else max(0.0, debt)
        meters.end_step(now, max(0, now - last.time) / 1000)
        self._judge_silence(goal, now)

    def _steering(self, proposal: Split, now: int) -> Steering:
        spec, goal, arms = self.spec, self.spec.goal, list(proposal.weights)
        if goal is None:
            return Steering(spec, proposal, {OBJECTIVE: Outlook(proposal)}, {OBJECTIVE: 1.0}, [])
        meters = self.meters
        forecasts = self.learner.ask(lambda policy: self._forecasts(goal, policy, arms)) or {}
        terms = {OBJECTIVE: 1.0}
        if forecasts and not meters.is_whole(goal):
            terms = {name: goal.sign * factor for name, factor in goal.terms.items()}
        own = Outlook(proposal, 1, meters.by_measure[OBJECTIVE].deviation)
        outlooks = forecasts | {OBJECTIVE: own}
        for name in terms.keys() - outlooks.keys():
            unknown = Standing(0.0, 0.0 if meters.is_silent(name, now) else _AWAITED_DOUBT)
            outlooks[name] = Outlook(Split({}, standings=dict.fromkeys(arms, unknown)))
        worths = np.array([*terms.values()]) @ [outlooks[name].means(arms) for name in terms]
        limits = [
            *(self._budget(each, forecasts, arms, worths, now) for each in goal.budgets),
            *(self._constraint(each, forecasts, arms) for each in goal.constraints),
            self._yardstick(goal, forecasts, arms),
            self._guardrail(goal, forecasts, arms),
        ]
        known = [each for each in limits if each]
        used = [*terms, *(each.measure for each in known if each.measure is not None)]
        return Steering(spec, proposal, {name: outlooks[name] for name in used}, terms, known)

    def _has_arrived(self, measure: str) -> bool:
        """Live, or in a log."""
        return bool(self.meters.by_measure[measure].values or self.split.metrics[measure].rewards)

    def _forecasts(self, goal: Goal, policy: Panel, arms: Sequence[str]) -> dict[str, Outlook]:
        """Those of the measures that have arrived. Raises an exception if one is no number."""
        forecasts, meters = {}, self.meters.by_measure
        eligible = None if len(arms) == len(self.spec.arm_names) else frozenset(arms)
        for name, sign in goal.forecast.items():
            if self._has_arrived(name):
                split = policy.others[forecaster(name, sign)].split(eligible)
                check_standings(split, arms)
                if not math.isfinite(sum(split.expected.values())):
                    raise ValueError(f"its forecasts of {name} are not finite")
                if name not in goal.terms and name not in goal.windows:
                    split = replace(split, expected=self._without_outliers(split, name, sign))
                mute = self.meters.mute_arms(name)
                forecasts[name] = Outlook(split, sign, meters[name].deviation, mute)
        return forecasts

    def _without_outliers(self, split: Split, measure: str, sign: int) -> dict[str, float]:
        """In thin traffic, one dear request can pass for an outage.

        So no forecast is worse than both the arm's average and its latest values.
        """
        expected, evidence = dict(split.expected), self.split.metrics[measure]
        for arm, (count, total) in self.meters.by_measure[measure].latest.items():
            own = evidence.rewards.get(arm)
            if count and arm in expected and own and own.pulls:
                average = plain = own.total / own.pulls
                if split.tables:  # That was only of the contexts which the arm was given.
                    sums = Sums.of_all(
                        each[arm] for each in evidence.tables.values() if arm in each
                    )
                    average = sums.mean if sums.requests else average
                decline = max(0.0, sign * (plain - total / count))
                expected[arm] = max(expected[arm], sign * average - decline)
        return expected

    def _budget(
        self,
        budget: BudgetSpec,
        forecasts: Mapping[str, Outlook],
        arms: Sequence[str],
        worths: Floats,
        now: int,
    ) -> Limit | None:
        spent, metric = self.meters.spent[budget.subject], budget.metric
        spent.reach(budget.per, now)
        if metric is not None and metric not in forecasts:
            return None
        factors = np.array([budget.arm in (None, arm) for arm in arms], np.float64)
        menu = Menu(factors * (forecasts[metric].means(arms) if metric else 1), worths)
        bound = allowance(budget, spent, self.meters.traffic, menu, now, self.spec.step.length)
        return Limit(
            budget.text, metric, factors, bound, quota_of=budget.arm if budget.is_brief else None
        )

    def _constraint(
        self, constraint: Constraint, forecasts: Mapping[str, Outlook], arms: Sequence[str]
    ) -> Limit | None:
        meters, text, shares = self.meters, constraint.text, self.spec.baseline_weights
        forecast, meter = forecasts.get(constraint.measure), meters.by_measure[constraint.measure]
        baseline: float | None = 0.0
        if constraint.factor and constraint.quantile:
            baseline = meters.quantile(constraint, shares)
        elif constraint.factor:
            baseline = float(forecast.means(shares) @ [*shares.values()]) if forecast else None
        if baseline is not None:
            meters.limits[text] = constraint.limit(baseline)
        if forecast is None or text not in meters.limits:
            return None
        sign, bound = constraint.as_mean(meters.limits[text])
        uses, steered = sign * forecast.means(arms), self.rollout or 1.0
        least = steered * uses.min() + (1 - steered) * uses @ [*scaled(shares, arms).values()]
        room = max(0.0, bound - float(least))
        # Results that come late must be answered slowly, or the answer would overshoot.
        lateness = meter.ages / (meter.count or 1) * (self.spec.step.seconds or 0)
        horizon = max(_LEAST_HORIZON, meter.count * max(0.7, lateness / 30))
        most = _MOST_DEBT * room * horizon + _LEAST_HORIZON * abs(bound)
        if meter.values < _YOUNG:
            most = math.inf  # The room is not known yet, and the first steps overspend.
        debt = max(-_MOST_CREDIT * room * horizon, min(most, meters.debts.get(text, 0.0)))
        meters.debts[text], factors = debt, np.full(len(arms), float(sign))
        bound -= min(room, debt / horizon)
        less = np.zeros(len(arms))
        if constraint.factor and not constraint.quantile:
            # A baseline that is seldom played may only seem poor, so it has the benefit of the
            # doubt. It then gets traffic for as long as that doubt matters.
            doubts = {a: _CAUTION * forecast.standing(a).doubt for a in shares if shares[a]}
            less = np.array([doubts.get(arm, 0.0) for arm in arms])
            bound -= constraint.factor * sum(shares[arm] * each for arm, each in doubts.items())
        return Limit(text, constraint.measure, factors, bound, debt >= 0.9 * most, less=less)

    def _yardstick(
        self, goal: Goal, forecasts: Mapping[str, Outlook], arms: Sequence[str]
    ) -> Limit | None:
        """The baseline keeps some traffic while a limit rests on a rough measure of it."""
        own = [arm for arm in arms if self.spec.baseline_weights[arm]]
        for each in goal.constraints if 0 < len(own) < len(arms) else ():
            if each.factor and not each.quantile and (forecast := forecasts.get(each.metric)):
                seen = self.split.metrics[each.metric].rewards
                known = [seen[arm] for arm in own if arm in seen]
                # The variance of its total, against the square of that.
                total, variance = sum(r.total for r in known), sum(r.squared_errors for r in known)
                is_up = not any(forecast.standing(arm).down for arm in own)
                if is_up and total and variance > (_ROUGH * total) ** 2:
                    factors = -np.array([arm in own for arm in arms], np.float64)
                    return Limit("", None, factors, -_YARDSTICK_SHARE)
        return None

    def _guardrail(
        self, goal: Goal, forecasts: Mapping[str, Outlook], arms: Sequence[str]
    ) -> Limit | None:
        """Users live with their arm, so one that harms them is not made up for by mixing."""
        harms = np.zeros(len(arms), np.bool_)
        for each in goal.constraints:
            forecast, limit = forecasts.get(each.metric), self.meters.limits.get(each.text)
            if each.factor and each.metric in goal.windows and forecast and limit is not None:
                doubts = np.array([forecast.standing(arm).doubt for arm in arms])
                harms |= each.sign * (forecast.means(arms) - limit) > _SURE * doubts
        if harms.all() or not harms.any():
            return None
        return Limit("", None, harms.astype(np.float64), _SUSPECT_SHARE * int(harms.sum()))

    def _note_plan(self, goal: Goal, limits: Sequence[Limit], plan: Mix, now: int) -> None:
        """A limit is unmet once the results break it, and no plan can help that."""
        meters = self.meters
        planned = {each.text: (each, used) for each, used in zip(limits, plan.used, strict=True)}
        meters.binding = list(filter(None, compress(planned, plan.binds)))
        unmet = []
        for each in goal.constraints:
            if (
                each.text in planned
                and (meter := meters.by_measure[each.measure]).count >= _FEW_VALUES
            ):
                limit, used = planned[each.text]
                sign, bound = each.as_mean(meters.limits[each.text])
                over = sign * meter.total / meter.count - bound
                luck = 0 if each.text in meters.unmet else 3 * meter.deviation / meter.count**0.5
                is_stuck = used > max(bound + 1e-6 * abs(bound), limit.bound) or limit.is_exhausted
                if is_stuck and over > luck:
                    unmet.append(alarms.unmet_limit(each.text, None))
        for budget in goal.budgets:
            spent = meters.spent[budget.subject]
            amount, seconds = spent.amount, (spent.end - spent.start) / 1000
            if budget.is_brief and budget.text in planned:
                # So short a period may only just have begun, so go by its pace.
                limit, used = planned[budget.text]
                amount = used * meters.traffic.rate * seconds * (used > 1.01 * limit.bound)
            if amount > budget.most:
                unmet.append(alarms.unmet_limit(budget.text, budget.arm))
        since = {str(each.subject): meters.unmet.get(str(each.subject), now) for each in unmet}
        meters.unmet, until = since, now - _UNMET_MILLIS
        self._sound("unmet_limit", [each for each in unmet if since[str(each.subject)] <= until])
