"""What every replay says, whether its rows are steps or requests."""

import json
from collections.abc import Mapping

import numpy as np

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.read.table import Table


def describe(table: Table, reward: RewardSpec, delay: int) -> list[str]:
    """How the table was read."""
    better = "higher" if reward.goal == "maximize" else "lower"
    lines = [
        f"The reward range is {reward.min:g} to {reward.max:g}, and {better} is better. "
        f"Delay: {delay:,}.",
    ]
    if table.left_out:
        lines.append(f"Not read as arms: {', '.join(map(repr, table.left_out[:12]))}.")
    if table.has_labels:
        lines.append(
            "If one of those names the arm of its row, use `stream-agent evaluate` instead."
        )
    if table.newest_first:
        lines.append("The newest row is first, so the file is played from the bottom up.")
    if lost := int(np.isnan(table.rewards).sum()):
        lines.append(f"Empty cells, which are lost rewards and count in no mean: {lost:,}.")
    if clipped := int(((table.rewards < reward.min) | (table.rewards > reward.max)).sum()):
        lines.append(f"Cells outside the range, clipped for learning only: {clipped:,}.")
    return lines


def yardsticks(arm: str, mean: float, uniform: float, style: str) -> str:
    return (
        f"The best fixed arm is {arm}, with a mean of {mean:{style}}; "
        f"an even split gives {uniform:{style}}."
    )


def configuration(
    table: Table, reward: RewardSpec, policy: str, features: Mapping[str, str] | None = None
) -> str:
    """The TOML that runs this policy on such rewards."""
    context = ", ".join(f"{_toml(name)} = {_toml(kind)}" for name, kind in (features or {}).items())
    bounds = f"min = {reward.min:.12g}, max = {reward.max:.12g}"
    return "\n".join(
        [
            "[experiments.my-experiment]",
            f"arms = {_toml(table.arms)}",
            f"policy = {_toml(policy)}",
            *([f"context = {{ {context} }}"] if context else []),
            f'reward = {{ {bounds}, goal = "{reward.goal}", out_of_range = "clip" }}',
        ]
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
