"""A table of rewards played as a restless bandit: a policy sees only the cell that it picks."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from stream_agent.engine.spec import RewardSpec
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.verdict import Verdict, judge, usual_tolerance
from stream_agent.offline.findings import Part
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.advice import FEWEST_STEPS, advise, lead, step_leads
from stream_agent.offline.simulate.comparison import Comparison, direction, listed, number_format
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.replay_text import configuration, describe, yardsticks
from stream_agent.offline.simulate.runner import Progress, Run, Series, checkpoints, part_of, play
from stream_agent.offline.simulate.splits import split_stories
from stream_agent.offline.simulate.traffic import draws_trials
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.protocol.names import counted
from stream_agent.stats.estimates import Bounds, Score

_MOST_ARMS_SHOWN = 20
_LIKELY_TRIALS, _MOST_ROWS_TRIED = 100, 5000
_TERMS = (
    "best-fixed is the best single arm in hindsight. A lead is how much better than it a policy "
    "did per step, with a 95% margin."
)


class TableWorld:
    """An environment whose rewards are a table's cells. Unlike a scenario's, they may be costs."""

    def __init__(self, table: Table, reward: RewardSpec) -> None:
        self.space = Arms(table.arms)
        self.reward_range = (reward.min, reward.max)
        self.columns: dict[str, Series] = dict(zip(table.arms, table.rewards.T, strict=True))
        self.best_arm = max(table.arms, key=lambda arm: direction(reward) * self.mean(arm))

    def mean(self, arm: Arm) -> float:
        return float(np.nanmean(self.columns[str(arm)]))

    def pull(self, index: int, arm: Arm) -> float:
        return float(self.columns[str(arm)][index])

    rate = pull


def reward_spec(
    table: Table,
    goal: Literal["maximize", "minimize"],
    low: float | None,
    high: float | None,
    trials: int = 1,
) -> RewardSpec:
    """The range is the table's own unless it is given, so a change of units changes no choice."""
    if trials > 1 and low is None and high is None and _holds_rates(table):
        low, high = 0.0, 1.0
    least = float(np.nanmin(table.rewards)) if low is None else low
    most = float(np.nanmax(table.rewards)) if high is None else high
    if least == most and high is None:
        most += abs(most) or 1.0
    try:
        return RewardSpec(least, most, goal, out_of_range="clip")
    except ValueError as error:
        raise UserError(f"rewards cannot run from {least:g} to {most:g}: {error}") from None


def _holds_rates(table: Table) -> bool:
    return bool(np.nanmin(table.rewards) >= 0 and np.nanmax(table.rewards) <= 1)


def replay(
    name: str,
    table: Table,
    labels: Sequence[str],
    reward: RewardSpec,
    *,
    delay: int,
    seed: int,
    progress: Progress,
    trials: int = 1,
) -> Comparison:
    """Play each policy once. With none named, play them all and say which suits the table."""
    world, steps = TableWorld(table, reward), len(table.rewards)
    contenders = line_up(labels, world)
    runs = {}
    for place, contender in enumerate(contenders):
        part = part_of(progress, place, len(contenders))
        run = play(
            contender,
            world,
            reward,
            steps=steps,
            delay=delay,
            seed=seed,
            progress=part,
            trials=trials,
        )
        runs[contender.label] = run

    fixed, fixed_mean = world.columns[world.best_arm], world.mean(world.best_arm)
    uniform_mean = float(np.nanmean(table.rewards))
    spread = float(np.nanmax(table.rewards) - np.nanmin(table.rewards))
    style = number_format(min(abs(fixed_mean), spread) or abs(fixed_mean) or spread)
    advice = None if labels else advise(table.rewards, runs, reward, delay, style)
    if advice and trials == 1 and advice.policy != "split":
        advice.reasons.append(_with_many_trials(table, reward, advice.policy, delay, seed, style))
    results = {label: _result(run, table.arms) for label, run in runs.items()}
    stories = split_stories(list(runs.values()), world, reward)
    for story in stories:
        results[story.run.contender.label] |= story.figures()
    headline = advice.policy if advice else labels[0]
    verdict = _judge(table, reward, uniform_mean)
    marks = np.array(checkpoints(steps)) - 1
    return Comparison(
        title=f"Replay of {name}",
        setup=[
            f"{counted(steps, 'step')} of {listed(table.arms)}.",
            *describe(table, reward, delay),
            *_describe_trials(world, trials),
            yardsticks(world.best_arm, fixed_mean, uniform_mean, style),
        ],
        preamble=[Part(_arm_table(verdict, reward, style), [verdict.sentence(steps, style)])],
        table=[
            ["Policy", "Mean reward", "Lead over best-fixed", "Most played"],
            *(_row(run, fixed, reward, style) for run in runs.values()),
        ],
        notes=[_TERMS],
        sequel=[
            *(story.part(style) for story in stories),
            Part([], [" ".join([f"Use {headline}.", *advice.reasons])] if advice else []),
        ],
        configuration=configuration(table, reward, headline) if advice else "",
        figures={
            "steps": steps,
            "policy": headline,
            **results[headline],
            "best_fixed_arm": world.best_arm,
            "best_fixed_mean": fixed_mean,
            "uniform_mean": uniform_mean,
            "arms": {arm: verdict.arm_figures(arm) for arm in table.arms},
            **verdict.figures(steps),
            "goal": reward.goal,
            "trials": trials,
            "delay": delay,
            "seed": seed,
            "columns_left_out": table.left_out,
            "policies": results,
            "advice": advice,
        },
        reward=reward,
        world=lambda: world,
        runs=list(runs.values()),
        true_gains={story.run.contender.label: story.true_gains for story in stories},
        gain={
            label: np.nancumsum(step_leads(run.rewards, fixed, reward))[None, marks]
            for label, run in runs.items()
        },
    )


def _with_many_trials(
    table: Table, reward: RewardSpec, rival: str, delay: int, seed: int, style: str
) -> str:
    """A file cannot say how many requests a row stands for, so try one likely number."""
    rows, opening = table.rewards[:_MOST_ROWS_TRIED], "If a row stands for many requests"
    if len(rows) < FEWEST_STEPS or len(table.arms) == 1 or np.isnan(rows).all(axis=0).any():
        return f"{opening}, use split, which measures every arm in every step."
    part = Table(table.arms, rows)
    if _holds_rates(table):
        reward = RewardSpec(0, 1, reward.goal)
    world = TableWorld(part, reward)
    ours, theirs = (
        play(
            each,
            world,
            reward,
            steps=len(rows),
            delay=delay,
            seed=seed,
            progress=lambda _: None,
            trials=_LIKELY_TRIALS,
        )
        for each in line_up(["split", rival], world)
    )
    fits = not lead(theirs.rewards, ours.rewards, reward).is_clear
    where = f" on the first {len(rows):,} rows" if len(rows) < len(table.rewards) else ""
    return (
        f"{opening}, {'use split' if fits else 'try split too'}: with --trials {_LIKELY_TRIALS} "
        f"its mean reward{where} is {ours.mean_reward:{style}}, and that of {rival} is "
        f"{theirs.mean_reward:{style}}."
    )


def _describe_trials(world: TableWorld, trials: int) -> list[str]:
    drawn = "is 1 with its cell as the chance, or else 0"
    outcome = drawn if draws_trials(world, trials) else "earns its cell"
    return [f"Each of a step's {trials:,} trials {outcome}."] if trials > 1 else []


def _judge(table: Table, reward: RewardSpec, mean: float) -> Verdict:
    """Which column has the best mean in the long run, of which the file is a sample."""
    least, most = float(np.nanmin(table.rewards)), float(np.nanmax(table.rewards))
    bounds = Bounds((least, most), (least, most))
    columns = zip(table.arms, table.rewards.T, strict=True)
    scores = {arm: Score.of_series(column, bounds) for arm, column in columns}
    return judge(scores, direction(reward), usual_tolerance(mean, float(np.nanstd(table.rewards))))


def _arm_table(verdict: Verdict, reward: RewardSpec, style: str) -> list[list[str]]:
    rows = [["Arm", "Long-run mean, with 95% interval", "Less the leader"]]
    for arm in verdict.ranking(direction(reward))[:_MOST_ARMS_SHOWN]:
        gap = verdict.differences.get(arm)
        rows.append([arm, f"{verdict.means[arm]:{style}}", f"{gap:+{style}}" if gap else "leader"])
    return rows


def _result(run: Run, arms: tuple[str, ...]) -> dict[str, Any]:
    return {
        "mean_reward": run.mean_reward,
        "pulls": dict(zip(arms, run.pulls, strict=True)),
        "lost": run.lost,
        "best": run.best,
        "winner": run.winner,
    }


def _row(run: Run, fixed: Series, reward: RewardSpec, style: str) -> list[str]:
    pulls = run.pulls
    return [
        run.contender.label,
        "none came" if math.isnan(run.mean_reward) else f"{run.mean_reward:{style}}",
        f"{lead(run.rewards, fixed, reward):{style}}",
        f"{run.arms[pulls.index(max(pulls))]} {max(pulls) / sum(pulls):4.0%}",
    ]
