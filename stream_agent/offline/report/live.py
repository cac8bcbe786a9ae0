"""What a report says of a live experiment."""

from typing import Any

import numpy as np

from stream_agent.engine.experiment import Experiment
from stream_agent.offline.evaluate.verdict import shown
from stream_agent.offline.findings import Part, Review, number_format
from stream_agent.offline.metric_tables import tables
from stream_agent.protocol.messages import iso_time
from stream_agent.stats.intervals import Interval

_TERMS = (
    "Weight is the arm's share of the traffic now. Its mean is what it would have earned on every "
    "request that it could have been given. Brackets hold 95% intervals, which stay valid however "
    "often you look."
)


def review(experiment: Experiment, summary: dict[str, Any]) -> Review:
    """Of an experiment that splits its traffic."""
    state, arms, control = experiment.state, summary["arms"], summary["control"]
    sign, weights = 1 if summary["goal"] == "maximize" else -1, summary["weights"] or {}
    means = {arm: _interval(each) for arm, each in arms.items()}
    ranked = sorted(arms, key=lambda arm: -sign * m.mean if (m := means[arm]) else np.inf)
    style = number_format(max((abs(each.mean) for each in means.values() if each), default=1))
    table = [["Arm", "Weight", "Trials", "Mean"] + [f"Lift over {control}"] * bool(control)]
    for arm in ranked:
        label = arm + " (down)" * arms[arm]["down"] + " (paused)" * (arm in summary["paused"])
        counts = f"{weights.get(arm, 0):.1%}", f"{arms[arm]['rewards']:,}"
        table.append([label, *counts, shown(means[arm], style)])
        if control:
            lift = arms[arm]["lift"] or {}
            relative, absolute = _interval(lift.get("relative")), _interval(lift.get("absolute"))
            lifted = shown(relative, "+.1%") if relative else shown(absolute, f"+{style}")
            table[-1].append("control" if arm == control else lifted)

    now = state.rewarded_at or 0
    readings = [each for each in (state.split.timeline if state.split else ()) if each[0] < now]
    readings.append((now, {arm: (c.rewards, c.total) for arm, c in experiment.arms.items()}))
    sums = np.array([[counts.get(arm, (0, 0.0)) for arm in ranked] for _, counts in readings])
    steps = np.diff(sums, axis=0)
    # An arm that has left and come back counts from 0 again.
    steps = np.where(steps[..., :1] < 0, sums[1:], steps)
    span = " to ".join(iso_time(readings[end][0])[:16].replace("T", " ") for end in (0, -1))
    return Review(
        title=state.name,
        answer=summary["answer"],
        setup=[
            f"{summary['rewards']:,} trials" + f", from {span} UTC" * bool(now) + ".",
            *([f"The reward is {summary['objective']}."] if summary.get("objective") else []),
            f"A {'higher' if sign > 0 else 'lower'} reward is better.",
        ],
        preamble=[Part([], [f"Alarm {a['cause']}: {a['text']}" for a in summary["alarms"]])],
        table=table,
        notes=[_TERMS, _of_gain(summary, style)],
        sequel=[Part(rows, []) for rows in tables(summary, ranked)],
        figures=summary,
        arms=ranked,
        means={arm: means[arm] for arm in ranked},
        edges=np.array([time for time, _ in readings], "M8[ms]"),
        counts=steps[..., 0],
        totals=steps[..., 1],
    )


def _interval(found: dict[str, Any] | None) -> Interval | None:
    if found is None or found["mean"] is None:
        return None
    return Interval(found["mean"], found["low"], found["high"])


def _of_gain(summary: dict[str, Any], style: str) -> str:
    gain, projected = (_interval(summary[key]) for key in ("gain", "projected_gain"))
    text = "What the agent has gained over the baseline is not known."
    if gain:
        text = f"Over the baseline, the agent has gained {gain:+{style}} a trial."
    if summary["rollout"] < 1:
        text += f" It steers {summary['rollout']:.0%} of the traffic."
        text += f" With all, it would have gained {projected:+{style}}." if projected else ""
    return text
