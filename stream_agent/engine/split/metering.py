"""How a split experiment takes metrics and counts what is spent."""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from stream_agent.engine import alarms
from stream_agent.engine.host.lessons import Forecast, Observed
from stream_agent.engine.metrics.budgets import BLIND, period_at
from stream_agent.engine.metrics.goal import OBJECTIVE, Goal, forecaster
from stream_agent.engine.metrics.meters import Meters
from stream_agent.engine.metrics.values import by_measure
from stream_agent.engine.spec import Spec
from stream_agent.engine.split.weighing import Weighing
from stream_agent.engine.steps import Step
from stream_agent.policies.weights import Moments, Trials
from stream_agent.stats.evidence import Evidence

_SURGE_DEVIATIONS = 4.0


class Metering(Weighing):
    @property
    def meters(self) -> Meters:
        assert self.state.meters is not None, "only an experiment with a goal has them"
        return self.state.meters

    def _follow_spec(self, earlier: Spec) -> None:
        self._fit_meters()
        super()._follow_spec(earlier)

    def _fit_meters(self) -> None:
        state, split = self.state, self.split
        if goal := self.spec.goal:
            state.meters = state.meters or Meters()
            state.meters.fit(goal, self.spec.arm_names)
            split.metrics = {name: split.metrics.get(name) or Evidence() for name in goal.measures}
        elif state.meters:
            state.meters, split.metrics = None, {}
            self._replace_alarms([each for each in split.alarms if each.subject is None])

    def _meter(self, goal: Goal, trials: Trials) -> None:
        age = max(0, self.state.step - trials.step)
        self.meters.take(goal, trials.arm, trials.count, trials.measures or {}, age)
        self._see_measures(trials)

    def _likely_total(self, goal: Goal, arm: str, count: int, known: dict[str, Moments]) -> float:
        """Of the objective, for the counts. The arm's average stands in for a missing term."""
        total = count * goal.constant
        for name, factor in goal.terms.items():
            own = self.split.metrics[name].rewards.get(arm)
            usual = own.total / own.pulls if own and own.pulls else 0.0
            trials, part, _ = known.get(name, (count, count * usual, 0.0))
            total += factor * part * (trials == count)
        return total

    def _spend(
        self, goal: Goal, arm: object, trials: int, moments: Mapping[str, Moments], time: int
    ) -> bool:
        """Returns whether the arm's quota was all but used up before these trials."""
        meters, is_over = self.meters, False
        meters.traffic.fresh += trials
        for budget in goal.budgets:
            if budget.arm is None or budget.arm == arm:
                known, total, _ = (
                    (trials, trials, 0)
                    if budget.metric is None
                    else moments.get(budget.metric, (0, 0.0, 0.0))
                )
                spent = meters.spent[budget.subject]
                spent.reach(budget.per, time)
                is_over |= bool(budget.arm and budget.is_brief and spent.is_all_but_spent(time))
                spent.add(time, trials, known, total)
        return is_over

    def _is_off_pace(self, step: Step, now: int) -> bool:
        """Whether a budget has run out, or the traffic has surged, since the step began."""
        if not self.spec.budgets:
            return False
        meters, seconds = self.meters, (now - step.decision.time) / 1000
        is_surge = meters.traffic.surprise(max(0.0, seconds)) > _SURGE_DEVIATIONS
        if is_surge and any(each.is_brief for each in self.spec.budgets):
            return True
        return any(s.alert is not None and s.amount >= s.alert for s in meters.spent.values())

    def _ends_at(self, step: Step) -> int | None:
        """A step also ends with a budget's period, unless that is the shorter one."""
        due = super()._ends_at(step)
        for budget in self.spec.budgets if due is not None else ():
            start, end = period_at(budget.per, step.decision.time)
            if due is not None and end - start >= self.spec.step.length:
                due = min(due, end)
        return due

    def _observe(self, trials: list[Trials]) -> None:
        """Give each policy its own measure, turned so that more is better."""
        if (goal := self.spec.goal) is None:
            self.learner.teach(Observed(trials))
            return
        maybe_over_quota = self._follow_lag(goal, trials) if goal.budgets else ()
        within = [t for t in trials if not (t.is_over_quota or t.arm in maybe_over_quota)]
        for name, some in by_measure(within).items():
            if name == OBJECTIVE:
                self.learner.teach(Observed(some))
            elif sign := goal.forecast.get(name):
                turned = [replace(each, total=sign * each.total) for each in some]
                self.learner.teach(Forecast(forecaster(name, sign), turned))

    def _follow_lag(self, goal: Goal, trials: list[Trials]) -> Container[str | None]:
        """Note how late these came. Gives the arms whose quota a surge may have used up unseen."""
        meters, newest, now = self.meters, self.state.newest, self.state.rewarded_at or 0
        if not (newest and (count := sum(t.count for t in trials if t.age is not None))):
            return ()
        traffic = meters.traffic
        if traffic.may_surge(now, max(0, now - newest.time) / 1000):
            quotas = (each for each in goal.budgets if each.is_brief)
            return {b.arm for b in quotas if traffic.blindness(meters.spent[b.subject]) >= BLIND}
        age = sum(each.count * (each.age or 0) for each in trials) / count
        traffic.note_lag(age * self.spec.step.length / 1000)
        return ()

    def _judge_silence(self, goal: Goal, now: int) -> None:
        """A quantile can be silent while its metric is not, if that comes only in tallies."""
        meters = self.meters
        silent = [name for name in goal.metrics if meters.is_silent(name, now)]
        for each in goal.quantiles:
            if each.metric not in silent and meters.is_silent(each.measure, now):
                silent.append(each.text)
        self._sound("missing_metric", map(alarms.missing_metric, silent))

    def _forget(self) -> None:
        super()._forget()
        if old := self.state.meters:
            self.state.meters = Meters(old.spent, old.traffic)
