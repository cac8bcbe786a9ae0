"""A table of rewards played as a restless bandit: a policy sees only the cell that it picks."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec.structs import asdict

from stream_agent.engine.spec import RewardSpec
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.verdict import Verdict, judge
from stream_agent.offline.findings import Part, direction, number_format
from stream_agent.offline.read.rows import Log
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate import context_worth, replay_text
from stream_agent.offline.simulate.advice import advise, lead, step_leads, with_many_trials
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.runner import (
    Conditions,
    Playthrough,
    Progress,
    part_of,
    play,
    totals_so_far,
)
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Series
from stream_agent.offline.simulate.weights import tell_of_weights
from stream_agent.stats.arrays import Floats

_MOST_ARMS_SHOWN = 20


def reward_spec(
    table: Table,
    goal: Literal["maximize", "minimize"],
    low: float | None,
    high: float | None,
    trials: int = 1,
) -> RewardSpec:
    """The range is the table's own unless it is given, so a change of units changes no choice."""
    if trials > 1 and low is None and high is None and table.holds_rates:
        low, high = 0.0, 1.0
    least = float(np.nanmin(table.rewards)) if low is None else low
    most = float(np.nanmax(table.rewards)) if high is None else high
    if least == most and high is None:
        most += abs(most) or 1.0
    try:
        return RewardSpec(least, most, goal, out_of_range="clip")
    except ValueError as error:
        raise UserError(f"rewards cannot run from {least:g} to {most:g}: {error}") from None


def replay(
    name: str,
    table: Table,
    labels: Sequence[str],
    reward: RewardSpec,
    conditions: Conditions,
    progress: Progress,
    holds_requests: bool = False,
    days: float = 7.0,
    control: str | None = None,
) -> Comparison:
    """Play each policy once. Say whether context pays or, with none named, which suits."""
    world, rows = ArmsWorld.of_table(table, reward), len(table.rewards)
    verdict = _judge(table, direction(reward), conditions, days, control)
    row_name = "request" if holds_requests else "step"
    contenders = (context_worth.with_and_without if holds_requests else line_up)(labels, world)
    runs = {
        each.label: play(
            each, world, reward, rows, conditions, part_of(progress, at, len(contenders))
        )
        for at, each in enumerate(contenders)
    }
    fixed, fixed_mean = world.series(world.best_arm), world.mean(world.best_arm)
    uniform_mean = float(np.nanmean(table.rewards))
    spread = float(np.nanmax(table.rewards) - np.nanmin(table.rewards))
    style = number_format(min(abs(fixed_mean), spread) or abs(fixed_mean) or spread)
    results = {label: _result(run, table.arms) for label, run in runs.items()}
    headline, sequel, advice, context = contenders[0].label, [], None, None
    for label, run in runs.items():
        if run.weights is not None and not holds_requests:
            figures, part = tell_of_weights(run, world, reward, style)
            results[label] |= figures
            sequel.append(part)
    if table.features:
        seeing, blind = runs.values()
        worth = lead(seeing.rewards, blind.rewards, reward)
        context = {
            "features": table.features,
            "pays": bool(worth.is_clear),
            "lead": worth.size,
            "margin": worth.margin,
            "best": seeing.summary.get("context", {}).get("best", []),
        }
        learned = context_worth.learned_of_context(seeing.summary)
        sequel.append(Part([], [context_worth.verdict_on_context(worth, style), *learned]))
    elif not (labels or holds_requests):
        advice = advise(table.rewards, runs, reward, conditions.delay, style)
        if conditions.trials == 1 and advice.policy != "split":
            advice.reasons.append(with_many_trials(table, reward, advice.policy, conditions, style))
        headline = advice.policy
        sequel.append(Part([], [" ".join([f"Use {headline}.", *advice.reasons])]))
    is_advised = advice or (context and context["pays"])
    return Comparison(
        title=f"Replay of {name}",
        answer=verdict.figures["answer"],
        setup=[
            *replay_text.describe(table, world, reward, conditions, row_name),
            f"The best fixed arm is {world.best_arm}, with a mean of {fixed_mean:{style}}; "
            f"an even split gives {uniform_mean:{style}}.",
        ],
        preamble=[
            Part(verdict.table(style, "Mean, with 95% interval")[: 1 + _MOST_ARMS_SHOWN], [])
        ],
        table=[
            ["Policy", "Mean reward", "Lead over best-fixed", "Most played"],
            *(_row(run, fixed, reward, style) for run in runs.values()),
        ],
        notes=[
            "best-fixed is the best single arm in hindsight. A lead is how much better than it a "
            f"policy did per {row_name}, with a 95% margin."
        ],
        sequel=sequel,
        configuration=replay_text.configuration(table, reward, headline) if is_advised else "",
        figures={
            "rows": rows,
            "steps": -(-rows // conditions.rows_per_step),
            "policy": headline,
            **results[headline],
            "best_fixed_arm": world.best_arm,
            "best_fixed_mean": fixed_mean,
            "uniform_mean": uniform_mean,
            "arms": {arm: verdict.arm_figures(arm) for arm in table.arms},
            **verdict.figures,
            "goal": reward.goal,
            **asdict(conditions),
            "columns_left_out": table.left_out,
            "policies": results,
            "advice": advice,
            "context": context,
        },
        reward=reward,
        world=world,
        runs=list(runs.values()),
        row_name=row_name,
        gain={
            label: totals_so_far(step_leads(run.rewards, fixed, reward))[None]
            for label, run in runs.items()
        },
    )


def _judge(
    table: Table, sign: int, conditions: Conditions, days: float, control: str | None
) -> Verdict:
    """The table is judged as a log that has a trial for each cell."""
    rewards, seconds = table.rewards, conditions.step_seconds / conditions.rows_per_step
    times = seconds * np.arange(len(rewards), dtype=float) if table.times is None else table.times

    def scorer(cells: Floats) -> Scorer:
        rows, picks = np.nonzero(~np.isnan(cells))
        log = Log(
            arms=table.arms,
            picks=picks,
            totals=cells[rows, picks],
            counts=np.ones(len(rows)),
            times=times[rows],
            is_dated=True,
        )
        return Scorer(log, len(rows) / np.bincount(picks)[picks], sign, days)

    plain = scorer(rewards)
    # What a row does to all its arms alike cancels out of their differences from the leader.
    base = rewards[:, [table.arms.index(plain.claims.best_by_mean or table.arms[0])]]
    paired = scorer(rewards - np.where(np.isnan(base), np.nanmean(base), base))
    return judge(plain, len(rewards), control=control, paired=paired)


def _result(run: Playthrough, arms: tuple[str, ...]) -> dict[str, Any]:
    return {
        "mean_reward": run.mean_reward,
        "pulls": dict(zip(arms, run.pulls, strict=True)),
        "lost": run.lost,
        "best": run.summary["best"],
        "winner": run.summary["winner"],
    }


def _row(run: Playthrough, fixed: Series, reward: RewardSpec, style: str) -> list[str]:
    pulls = run.pulls
    return [
        run.contender.label,
        "none came" if math.isnan(run.mean_reward) else f"{run.mean_reward:{style}}",
        f"{lead(run.rewards, fixed, reward):{style}}",
        f"{run.arms[pulls.index(max(pulls))]} {max(pulls) / sum(pulls):4.0%}",
    ]
