"""`evaluate` for an objective of several metrics, under constraints."""

from copy import copy

import numpy as np

from stream_agent.engine.alarms import undermine
from stream_agent.engine.metrics.goal import OBJECTIVE, Goal
from stream_agent.engine.metrics.verdict import Eligibility
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.verdict import judge
from stream_agent.offline.evaluate.weighting import weigh
from stream_agent.offline.findings import Part, Review, listed, number_format
from stream_agent.offline.metric_tables import arm_table
from stream_agent.offline.read.measures import measure_logs
from stream_agent.offline.read.rows import Log
from stream_agent.stats.evidence import Evidence

_TERMS = (
    "Each mean is what playing the arm for every request would have given, with a 95% interval. "
    "A row that lacks a metric does not count for that metric."
)


def evaluate_goal(
    name: str,
    log: Log,
    goal: Goal,
    objective: str,
    days: float,
    tolerance: float | None,
    control: str | None,
) -> Review:
    """`baseline` in a constraint is the control, or else an even split."""
    log = log.timed()
    weighting = weigh(log)
    even = dict.fromkeys(log.arms, 1 / len(log.arms))
    baseline = {control: 1.0} if control and control in log.arms else even
    scorers = {
        measure: Scorer(part, weights, goal.sign, days)
        for measure, part, weights in measure_logs(log, weighting.weights, goal, baseline)
    }
    if absent := [each for each in goal.measures if each not in scorers]:
        raise UserError(f"the log has no single trial with a value for `{absent[0].split()[0]}`")
    evidence = {measure: each.claims.evidence for measure, each in scorers.items()}
    whole = evidence.pop(OBJECTIVE, Evidence())
    limits = Eligibility(goal, evidence, log.arms, baseline, once=True)
    scorer = scorers.get(OBJECTIVE) or scorers[next(iter(goal.terms))]
    contest, scale = copy(scorer), scorer.claims.scale
    scorer.claims = limits.objective(whole, scale, log.arms)
    contest.claims = limits.objective(whole, scale, limits.contenders)
    verdict = judge(
        scorer,
        len(log),
        tolerance=tolerance,
        control=control,
        alarms=weighting.alarms,
        paired=contest,
        barred=[arm for arm in log.arms if limits.doubtful[arm]],
    )
    answer = verdict.figures["answer"]
    if not undermine(weighting.alarms, "ahead"):
        answer = limits.answer(answer, verdict.figures["ahead"])
    counts = log.tabulate(None, log.counts)
    arms = {
        arm: verdict.arm_figures(arm)
        | {"rows": round(rows), "breaks": limits.broken[arm]}
        | {"metrics": limits.means(arm, is_known=not undermine(weighting.alarms, "mean", arm))}
        for arm, rows in zip(log.arms, counts[0].tolist(), strict=True)
    }
    widths = [each.high - each.low for each in verdict.means.values() if each]
    alarms = [f"Alarm {each.cause}: {each.text}" for each in weighting.alarms]
    better, own = "higher" if goal.sign > 0 else "lower", scorers.get(OBJECTIVE)
    return Review(
        title=f"Evaluation of {name}",
        answer=answer,
        setup=[
            f"{log.trials:,} trials of {listed(log.arms)}.",
            f"The reward is {objective}, and {better} is better.",
            *log.notes,
        ],
        preamble=[Part([], alarms + [f"Warning: {each}" for each in weighting.warnings])],
        table=verdict.table(number_format(50 * min(widths, default=1))),
        notes=[],
        sequel=[Part(arm_table(arms, list(verdict.means)), [_TERMS])],
        figures={"rows": log.trials, "objective": objective, "arms": arms}
        | verdict.figures
        | {"answer": answer, "warnings": weighting.warnings, "notes": log.notes},
        arms=log.arms,
        means=verdict.means,
        edges=np.array([0, len(log)]),
        counts=own.log.tabulate(None, own.log.counts) if own else counts,
        totals=own.log.tabulate(None, own.log.totals) if own else np.nan * counts,
    )
