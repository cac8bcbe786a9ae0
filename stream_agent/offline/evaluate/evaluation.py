"""The answers that `evaluate` gives, and the warnings where a log has none."""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import structs

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.shadow import Shadow, play_split, usual_rows_per_step
from stream_agent.offline.evaluate.verdict import MOST_UNSEEN, Verdict, judge, usual_tolerance
from stream_agent.offline.evaluate.weighting import weigh
from stream_agent.offline.findings import Findings, Part, direction, listed, number_format
from stream_agent.offline.read.rows import Log
from stream_agent.stats.estimates import Interval, Score

_FEW_SAMPLES = 30
_ARM_TERMS = (
    "An arm's mean is what playing it for every request would have earned, with a 95% interval. "
    "Effective is the number of evenly drawn trials that would tell as much."
)


class Evaluation(Findings, frozen=True, kw_only=True):
    """What the plots need, beside the findings."""

    scorer: Scorer
    verdict: Verdict
    policies: dict[str, Interval]
    shadow: Shadow


def evaluate(
    name: str,
    log: Log,
    goal: Literal["maximize", "minimize"],
    tolerance: float | None,
    rows_per_step: int | None,
    progress: Callable[[float], None],
) -> Evaluation:
    weighting = weigh(log)
    scorer = Scorer(log, weighting.weights)
    low, high = scorer.bounds.rewards
    reward = RewardSpec(low, high if high > low else low + abs(low), goal)
    logged, scores = scorer.logged(), scorer.arms()
    tolerance = tolerance or usual_tolerance(logged.mean, _deviation(log, reward))
    verdict = judge(scores, direction(reward), tolerance)
    shadow = play_split(scorer, reward, rows_per_step or usual_rows_per_step(log), progress)

    policies = {"logged": logged, "uniform": scorer.uniform(), "split": shadow.score}
    gains = {"uniform": policies["uniform"].less(logged), "split": shadow.gain}
    earned = {label: score.interval() for label, score in policies.items()} | {
        "split": shadow.earned
    }
    results = {
        label: _figures(policies[label], earned[label], gains.get(label)) for label in earned
    }
    ips, snips = scorer.plain() or (None, None)
    results["uniform"] |= {"ips": ips, "snips": snips}
    results["split"] |= {"rows_per_step": shadow.rows_per_step}
    pulls, totals = scorer.counts.sum(axis=0).tolist(), scorer.totals.sum(axis=0).tolist()
    arms = {
        arm: {"rows": round(count), "logged_mean": total / count if count else None}
        | _figures(scores[arm], verdict.means[arm], scores[arm].less(logged))
        | verdict.arm_figures(arm)
        for arm, count, total in zip(log.arms, pulls, totals, strict=True)
    }
    warnings = [*weighting.warnings, *_doubts(scores, shadow.score)]
    # Two digits of the narrowest interval.
    style = number_format(50 * (logged.interval().high - logged.interval().low) or high)
    return Evaluation(
        title=f"Evaluation of {name}",
        setup=_describe(log, reward),
        preamble=[
            Part([], [f"Warning: {warning}" for warning in warnings]),
            Part(
                _arm_table(arms, verdict, direction(reward), style),
                [
                    _ARM_TERMS,
                    verdict.sentence(len(log), style),
                    *_reversal(arms, verdict, reward, style),
                ],
            ),
        ],
        table=_policy_table(results, verdict.leader, arms[verdict.leader], style),
        notes=[_of_split(shadow, reward, bool(log.features))],
        figures={
            "rows": log.trials,
            "logged_mean": float(log.totals.sum()) / log.trials,
            "goal": goal,
            "probabilities": weighting.origin,
            "arms": arms,
            **verdict.figures(len(log)),
            "policies": results,
            "warnings": warnings,
            "notes": log.notes,
        },
        scorer=scorer,
        verdict=verdict,
        policies=earned,
        shadow=shadow,
    )


def _deviation(log: Log, reward: RewardSpec) -> float:
    """That of single rewards."""
    total = squares = 0.0
    for rows in log.chunks():
        _, totals, squared = log.unit_sums(rows, reward)
        total, squares = total + totals.sum(), squares + squared.sum()
    variance = squares / log.trials - (total / log.trials) ** 2
    return (reward.max - reward.min) * math.sqrt(max(0.0, variance))


def _figures(score: Score, earned: Interval, gain: Interval | None) -> dict[str, Any]:
    figures = structs.asdict(earned) | {"effective_samples": score.samples}
    return figures | {"unseen": score.unseen} | ({"gain": gain} if gain else {})


def _doubts(arms: dict[str, Score], split: Score) -> Iterator[str]:
    if few := [arm for arm, score in arms.items() if score.samples < _FEW_SAMPLES]:
        yield (
            f"Hardly played, with fewer than {_FEW_SAMPLES} effective trials: {listed(few)}. The "
            "log says little of what such an arm would have earned."
        )
    if blind := {arm: s.unseen for arm, s in arms.items() if s.unseen > MOST_UNSEEN}:
        shares = listed([f"{arm} ({share:.0%})" for arm, share in blind.items()])
        yield (
            f"For a part of the requests these arms had little or no chance of being played, or "
            f"their probabilities are too high: {shares}. The log cannot say how they would have "
            "done there, so their means are partly guesses and their intervals are wide."
        )
    if split.unseen > MOST_UNSEEN:
        yield (
            f"split would have sent {split.unseen:.0%} of the requests to arms that the log has no "
            "trials of at that time, so its figure is partly a guess."
        )


def _describe(log: Log, reward: RewardSpec) -> list[str]:
    span = ""
    if log.times is not None and log.is_dated:
        first, last = (datetime.fromtimestamp(log.times[end], UTC) for end in (0, -1))
        span = f", from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"
    better = "higher" if reward.goal == "maximize" else "lower"
    lines = [
        f"{log.trials:,} trials of {listed(log.arms)}{span}.",
        f"Rewards run from {reward.min:g} to {reward.max:g}, and {better} is better.",
    ]
    if log.features:
        lines.append(
            f"Context: {listed([f'{each.name} (a {each.kind})' for each in log.features])}."
        )
    return lines + log.notes


def _arm_table(
    arms: dict[str, dict[str, Any]], verdict: Verdict, sign: int, style: str
) -> list[list[str]]:
    rows = [["Arm", "Trials", "Effective", "Mean", "Less the leader"]]
    for arm in verdict.ranking(sign):
        found, gap = arms[arm], verdict.differences.get(arm)
        counts = f"{found['rows']:,}", f"{found['effective_samples']:,.0f}"
        mean = f"{verdict.means[arm]:{style}}"
        rows.append([arm, *counts, mean, f"{gap:+{style}}" if gap else "leader"])
    return rows


def _reversal(
    arms: dict[str, dict[str, Any]], verdict: Verdict, reward: RewardSpec, style: str
) -> Iterator[str]:
    """A winner that the user's own averages contradict needs a word of explanation."""
    plain = {arm: found["logged_mean"] for arm, found in arms.items() if found["rows"]}
    seeming = max(plain, key=lambda arm: direction(reward) * plain[arm])
    if verdict.winner in plain and seeming != (winner := verdict.leader):
        yield (
            f"By the plain averages {seeming} looks better, at {plain[seeming]:{style}} against "
            f"{plain[winner]:{style}}. That is because {winner} was given the harder requests."
        )


def _policy_table(
    results: dict[str, dict[str, Any]], leader: str, figures: dict[str, Any], style: str
) -> list[list[str]]:
    labelled = {
        "as logged": results["logged"],
        "even split": results["uniform"],
        f"always {leader}": figures,
        "split": results["split"],
    }
    rows = [["Policy", "Effective", "Would have earned", "Less the log"]]
    for label, found in labelled.items():
        earned = Interval(found["mean"], found["low"], found["high"])
        gain = f"{found['gain']:+{style}}" if "gain" in found else ""
        rows.append([label, f"{found['effective_samples']:,.0f}", f"{earned:{style}}", gain])
    return rows


def _of_split(shadow: Shadow, reward: RewardSpec, has_context: bool) -> str:
    ends = [direction(reward) * end for end in (shadow.gain.low, shadow.gain.high)]
    if min(ends) > 0:
        outcome = "split would clearly have done better than the logged routing."
    elif max(ends) < 0:
        outcome = "split would have done worse than the logged routing."
    else:
        outcome = (
            "The log cannot tell whether split would have done better than the logged routing."
        )
    sample = f" One row in {shadow.stride:,} was used for it." if shadow.stride > 1 else ""
    return (
        f"{outcome} It started from nothing{', saw the context' * has_context} and changed its "
        f"weights every {shadow.rows_per_step:,} rows. It learned only from logged trials that it "
        f"would have drawn too, so it would learn faster live.{sample}"
    )
