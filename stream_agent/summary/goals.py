"""The part of a summary that tells of metrics, constraints and budgets, each in its own units."""

from typing import Any

import numpy as np
from msgspec.structs import asdict, astuple

from stream_agent.engine.alarms import undermine
from stream_agent.engine.metrics.goal import BudgetSpec, Goal
from stream_agent.engine.metrics.meters import Meters
from stream_agent.engine.metrics.verdict import Eligibility
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.protocol.messages import iso_time
from stream_agent.stats.intervals import Interval


def of_goal(experiment: SplitExperiment, goal: Goal, verdict: Eligibility) -> dict[str, Any]:
    meters = experiment.meters
    metrics = {name: _metric(experiment, name, verdict) for name in goal.metrics}
    return {
        "objective": experiment.spec.objective,
        "mean_reward": goal.value({name: each["mean"] for name, each in metrics.items()}),
        "metrics": metrics,
        "constraints": [
            {
                "text": each.text,
                "value": meters.value(each),
                "limit": meters.limits.get(each.text) if each.factor else each.constant,
                "binds": each.text in meters.binding,
            }
            for each in goal.constraints
        ],
        "budgets": [_budget(each, meters) for each in goal.budgets],
    }


def of_arm(
    experiment: SplitExperiment, goal: Goal, verdict: Eligibility, arm: str
) -> dict[str, Any]:
    metrics = verdict.means(arm, is_known=not undermine(experiment.split.alarms, "mean", arm))
    averages, meters = {}, experiment.meters
    for name in goal.terms:
        own = experiment.split.metrics[name].rewards.get(arm)
        averages[name] = own.total / own.pulls if own and own.pulls else None
    for each in goal.quantiles:
        metrics[each.metric][f"p{100 * (each.quantile or 0):g}"] = meters.quantile(each, {arm: 1})
    found = {"mean_reward": goal.value(averages), "metrics": metrics, "breaks": verdict.broken[arm]}
    if not meters.is_whole(goal):
        newest = experiment.state.newest
        found["current"] = ((newest and newest.estimates) or {}).get(arm)
    return found


def _metric(experiment: SplitExperiment, name: str, verdict: Eligibility) -> dict[str, Any]:
    meter, claims = experiment.meters.by_measure[name], verdict.of[name]
    count, total = meter.values, meter.lifetime
    if name in experiment.spec.windows:  # The meter has young trials too.
        closed = claims.evidence.rewards.values()
        count, total = claims.pulls, sum(each.total for each in closed)
    mean = total / count if count else None
    is_known = not undermine(experiment.split.alarms, "gain")
    change, projected = (
        claims.gain(each) if is_known else None
        for each in (claims.evidence.earned, claims.evidence.projected)
    )
    if is_known and not change and mean is not None and len(claims.evidence.tables) == 1:
        # A dear arm is probed too seldom for that, but every request could have had every arm.
        shares = experiment.spec.baseline_weights.items()
        parts = [(share, claims.mean(arm)) for arm, share in shares if share]
        if all(each for _, each in parts):
            ends = sum(share * np.array(astuple(each)) for share, each in parts if each)
            change = Interval(*np.asarray(ends).tolist()).scaled(-1, mean)
    return {
        "count": count,
        "mean": mean,
        "recent": meter.mean,
        **({"so_far": meter.lifetime} if name in experiment.spec.windows else {}),
        "baseline": mean - change.mean if change and mean is not None else None,
        "change": change and asdict(change),
        "projected_change": projected and asdict(projected),
    }


def _budget(budget: BudgetSpec, meters: Meters) -> dict[str, Any]:
    """A second or a minute is over before anyone looks, so it gives the last whole one."""
    spent = meters.spent[budget.subject]
    is_brief = budget.is_brief
    return asdict(budget) | {
        "text": budget.text,
        "spent": spent.last if is_brief else spent.amount,
        "until": iso_time(spent.start if is_brief else spent.end) if spent.end else None,
        "binds": budget.text in meters.binding,
    }
