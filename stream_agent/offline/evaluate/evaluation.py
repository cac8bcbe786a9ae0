"""The answers that `evaluate` gives, and the warnings where a log has none."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np

from stream_agent.engine.alarms import undermine
from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.shadow import Shadow, play_split, usual_rows_per_step
from stream_agent.offline.evaluate.verdict import MOST_UNSEEN, figures_of, judge, shown
from stream_agent.offline.evaluate.weighting import weigh
from stream_agent.offline.findings import Part, Review, direction, listed, number_format
from stream_agent.offline.read.rows import Log, stretch_of_rows
from stream_agent.stats.evidence import Sums
from stream_agent.stats.intervals import Interval

_STRETCHES = 120
_FEW_SAMPLES = 30
_ARM_TERMS = (
    "An arm's mean is what playing it for every request would have earned, with a 95% interval. "
    "Effective is the number of evenly drawn trials that would tell as much."
)


def evaluate(
    name: str,
    log: Log,
    goal: Literal["maximize", "minimize"],
    rows_per_step: int | None,
    progress: Callable[[float], None],
    days: float,
    tolerance: float | None = None,
    control: str | None = None,
) -> Review:
    log = log.timed()
    weighting, (low, high) = weigh(log), log.reward_range()
    reward = RewardSpec(low, high if high > low else low + abs(low), goal)
    scorer = Scorer(log, weighting.weights, direction(reward), days)
    verdict = judge(scorer, len(log), tolerance=tolerance, control=control, alarms=weighting.alarms)
    edges = np.unique(log.cut(min(_STRETCHES, log.trials // (20 * min(8, len(log.arms))))))
    shadow = play_split(scorer, reward, rows_per_step or usual_rows_per_step(log), edges, progress)

    claims, logged = scorer.claims, float(log.totals.sum()) / log.trials
    ways = {"logged": scorer.logged(), "uniform": scorer.uniform()}
    earned = {label: claims.of_any(*way) for label, way in ways.items()}
    ways["split"], earned["split"] = (shadow.sums, shadow.buckets), shadow.earned(claims)
    if undermine(weighting.alarms, "gain"):
        earned |= {"uniform": None, "split": None}
    bases = {"logged": None, "uniform": logged, "split": shadow.logged}
    results = {label: _figures(ways[label][0], earned[label], bases[label]) for label in ways}
    ips, snips = scorer.plain() or (None, None)
    results["uniform"] |= {"ips": ips, "snips": snips}
    results["split"] |= {"rows_per_step": shadow.rows_per_step}
    arms = {
        arm: {"rows": own.pulls, "logged_mean": own.total / own.pulls if own.pulls else None}
        | _figures(claims.sums(arm), verdict.means[arm], logged)
        | verdict.arm_figures(arm)
        for arm, own in claims.evidence.rewards.items()
    }
    warnings = [*weighting.warnings, *_doubts({a: claims.sums(a) for a in arms}, shadow.sums)]
    alarms = [f"Alarm {each.cause}: {each.text}" for each in weighting.alarms]
    # Two digits of the narrowest interval.
    style = number_format(50 * (e.high - e.low) if (e := earned["logged"]) else high)
    table = verdict.table(style)
    table[0][1:1] = "Trials", "Effective"
    for row in table[1:]:
        row[1:1] = f"{arms[row[0]]['rows']:,}", f"{arms[row[0]]['effective_samples']:,.0f}"
    labelled = {"as logged": results["logged"], "even split": results["uniform"]}
    if leader := verdict.figures["leader"]:
        labelled[f"always {leader}"] = arms[leader]
    notes, stretches = [*log.notes, *_of_times(log)], stretch_of_rows(edges)
    moments = edges if log.times is None else log.times[np.minimum(edges, len(log) - 1)]
    return Review(
        title=f"Evaluation of {name}",
        answer=verdict.figures["answer"],
        setup=_describe(log, reward) + notes,
        preamble=[
            Part([], alarms + [f"Warning: {warning}" for warning in warnings]),
            Part(table, [_ARM_TERMS, *_reversal(arms, verdict.figures["ahead"], reward, style)]),
        ],
        table=_policy_table(labelled | {"split": results["split"]}, style),
        notes=[_of_split(shadow, results["split"]["gain"], reward, bool(log.features))],
        figures={
            "rows": log.trials,
            "logged_mean": logged,
            "goal": goal,
            "probabilities": weighting.origin,
            "arms": arms,
            **verdict.figures,
            "policies": results,
            "warnings": warnings,
            "notes": notes,
        },
        arms=log.arms,
        means=verdict.means,
        policies=dict(zip(("as logged", "even split", "split"), earned.values(), strict=True)),
        edges=(moments * 1000).astype("M8[ms]") if log.is_dated else moments,
        axis="time (UTC)" if log.is_dated else "time",
        counts=log.tabulate(stretches, log.counts),
        totals=log.tabulate(stretches, log.totals),
        shadow=shadow.traffic,
    )


def _figures(sums: Sums, earned: Interval | None, logged: float | None) -> dict[str, Any]:
    gain = {} if logged is None else {"gain": earned and earned.scaled(1, -logged)}
    return figures_of(earned) | {"effective_samples": sums.samples, "unseen": sums.unseen} | gain


def _of_times(log: Log) -> Iterator[str]:
    if log.times is None:
        yield (
            "The log has no times, so its rows count as independent and in no order, and an arm "
            "that is ahead is the winner. If results come in streaks, give --time."
        )
    elif not log.is_dated:
        yield "The times are no dates, so a winner's lead is tested across 16 parts of the log."


def _doubts(arms: dict[str, Sums], split: Sums) -> Iterator[str]:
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
    return lines


def _reversal(
    arms: dict[str, dict[str, Any]], ahead: str | None, reward: RewardSpec, style: str
) -> Iterator[str]:
    """A lead that the user's own averages contradict needs a word of explanation."""
    plain = {arm: found["logged_mean"] for arm, found in arms.items() if found["rows"]}
    seeming = max(plain, key=lambda arm: direction(reward) * plain[arm])
    if ahead and seeming != ahead:
        yield (
            f"By the plain averages {seeming} looks better, at {plain[seeming]:{style}} against "
            f"{plain[ahead]:{style}}. That is because {ahead} was given the harder requests."
        )


def _policy_table(labelled: dict[str, dict[str, Any]], style: str) -> list[list[str]]:
    rows = [["Policy", "Effective", "Would have earned", "Less the log"]]
    for label, found in labelled.items():
        ends = found["mean"], found["low"], found["high"]
        gain = shown(found["gain"], f"+{style}") if "gain" in found else ""
        earned = shown(None if None in ends else Interval(*ends), style)
        rows.append([label, f"{found['effective_samples']:,.0f}", earned, gain])
    return rows


def _of_split(shadow: Shadow, gain: Interval | None, reward: RewardSpec, has_context: bool) -> str:
    ends = [direction(reward) * end for end in (gain.low, gain.high)] if gain else [0.0]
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
