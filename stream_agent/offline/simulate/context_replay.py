"""Replays a table of requests with and without its context, and says whether context pays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from stream_agent.engine.spec import RewardSpec
from stream_agent.errors import UserError
from stream_agent.offline.findings import Findings
from stream_agent.offline.read.context_table import Requests
from stream_agent.offline.simulate.advice import Lead, lead, step_leads
from stream_agent.offline.simulate.comparison import direction, listed, number_format
from stream_agent.offline.simulate.context_play import play_requests
from stream_agent.offline.simulate.replay_text import configuration, describe, yardsticks
from stream_agent.offline.simulate.runner import Progress, Series, part_of
from stream_agent.policies.base import ArmsReport
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.context.words import where_in_words
from stream_agent.policies.weights import SplitPolicy


class Played(Struct, frozen=True):
    """One run: the column that each row got, what that paid, and its lead over the best column."""

    picks: np.ndarray[Any, np.dtype[np.intp]]
    rewards: Series
    leads: Series
    best: str
    report: ArmsReport


class ContextReplay(Findings, frozen=True, kw_only=True):
    """The first of the runs is the one that saw the context."""

    requests: Requests
    runs: dict[str, Played]


def replay_requests(
    name: str,
    requests: Requests,
    labels: Sequence[str],
    reward: RewardSpec,
    *,
    rows_per_step: int,
    delay: int,
    seed: int,
    progress: Progress,
) -> ContextReplay:
    """Both runs draw with the same luck, so they differ only by what the context changes."""
    table, policy = requests.table, _only_policy(labels)
    means = np.nanmean(table.rewards, axis=0)
    column = int((direction(reward) * means).argmax())
    fixed, span = table.rewards[:, column], reward.max - reward.min
    units = np.clip((table.rewards - reward.min) / span, 0, 1)
    units = units if reward.goal == "maximize" else 1 - units
    spaces = {policy: Arms(table.arms, tuple(sorted(requests.features.items())))}
    if requests.features:
        spaces[f"{policy} without context"] = Arms(table.arms)
    runs = {}
    for place, (label, space) in enumerate(spaces.items()):
        try:
            learner = build_policy(policy_class(policy), space, {}, seed)
        except ValueError as error:
            raise UserError(str(error)) from None
        picks = play_requests(
            learner,
            table.arms,
            requests.contexts if space.features else [{}] * len(units),
            units,
            rows_per_step=rows_per_step,
            delay=delay,
            seed=seed,
            progress=part_of(progress, place, len(spaces)),
        )
        earned = table.rewards[np.arange(len(picks)), picks]
        leads = step_leads(earned, fixed, reward)
        runs[label] = Played(picks, earned, leads, learner.best(), learner.report())

    first, *_, last = [*runs.values()] * 2
    worth = lead(first.rewards, last.rewards, reward)
    style = number_format(min(abs(means[column]), span) or span)
    uniform, steps = float(np.nanmean(table.rewards)), -(-len(fixed) // rows_per_step)
    results = {label: _result(run, table.arms) for label, run in runs.items()}
    kinds = ", ".join(f"{feature} (a {kind})" for feature, kind in requests.features.items())
    advised = configuration(table, reward, policy, requests.features)
    return ContextReplay(
        title=f"Replay of {name}",
        setup=[
            f"{len(fixed):,} requests for {listed(table.arms)}, with a new decision every "
            f"{rows_per_step:,}.",
            *([f"Context: {kinds}."] if kinds else []),
            *describe(table, reward, delay),
            yardsticks(table.arms[column], means[column], uniform, style),
        ],
        table=[
            ["Policy", "Mean reward", "Lead over best-fixed"],
            *(
                [label, _mean(run, style), f"{lead(run.rewards, fixed, reward):{style}}"]
                for label, run in runs.items()
            ),
        ],
        notes=[
            "A lead is how much better a request did, with a 95% margin. It includes the cost of "
            "learning from nothing.",
            *([_verdict(worth, style), *_lessons(first, span)] if requests.features else []),
        ],
        configuration=advised if worth.is_clear else "",
        figures={
            "rows": len(fixed),
            "steps": steps,
            "rows_per_step": rows_per_step,
            "policy": policy,
            **results[policy],
            "best_fixed_arm": table.arms[column],
            "best_fixed_mean": float(means[column]),
            "uniform_mean": uniform,
            "goal": reward.goal,
            "delay": delay,
            "seed": seed,
            "columns_left_out": table.left_out,
            "policies": results,
            "context": _figures(requests, worth, first, span),
        },
        requests=requests,
        runs=runs,
    )


def _only_policy(labels: Sequence[str]) -> str:
    name = labels[0] if labels else "split"
    try:
        is_fit = len(set(labels)) < 2 and issubclass(policy_class(name), SplitPolicy)
    except ValueError:
        is_fit = False
    if not is_fit:
        raise UserError(
            "--context and --rows-per-step play one policy that splits traffic; "
            "give --policy split, or no policy"
        )
    return name


def _result(run: Played, arms: tuple[str, ...]) -> dict[str, Any]:
    heard = run.rewards[~np.isnan(run.rewards)]
    return {
        "mean_reward": float(heard.mean()) if len(heard) else None,
        "pulls": dict(zip(arms, np.bincount(run.picks, minlength=len(arms)).tolist(), strict=True)),
        "lost": len(run.rewards) - len(heard),
        "best": run.best,
    }


def _mean(run: Played, style: str) -> str:
    return "none came" if np.isnan(run.rewards).all() else f"{np.nanmean(run.rewards):{style}}"


def _verdict(worth: Lead, style: str) -> str:
    change = f"it changes a request's reward by {worth:{style}}, where + is better"
    if worth.is_clear:
        return f"Context pays on this table: {change}."
    if math.isinf(worth.margin):
        return "The table is too short to say whether context pays."
    if -worth.size > worth.margin:
        return f"Context does not pay on this table: {change}."
    return f"Context makes no clear difference on this table: {change}."


def _lessons(run: Played, span: float) -> list[str]:
    if (found := run.report.context) is None:
        return []
    lines = [
        f"{each.arm} is best where {where_in_words(each.where)}: {each.share:.0%} of requests, "
        f"by {float(f'{each.lead * span:.2g}'):g} over {run.best}."
        for each in found.best
    ]
    if idle := [name for name, each in found.features.items() if not each.matters]:
        lines.append(f"No effect was found of {', '.join(idle)}.")
    if crowded := [name for name, each in found.features.items() if each.crowded]:
        lines.append(f"Too many values to learn from: {', '.join(crowded)}.")
    return ["By the last row: " + " ".join(lines)] if lines else []


def _figures(requests: Requests, worth: Lead, run: Played, span: float) -> dict[str, Any] | None:
    if not requests.features:
        return None
    segments = run.report.context.best if run.report.context else []
    return {
        "features": requests.features,
        "pays": bool(worth.is_clear),
        "lead": worth.size,
        "margin": worth.margin,
        "best": [
            {"arm": each.arm, "where": each.where, "share": each.share, "lead": each.lead * span}
            for each in segments
        ],
    }
