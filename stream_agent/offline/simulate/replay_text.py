"""What a replay says of its table, and the configuration that it advises."""

import json

import numpy as np

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import listed
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.runner import Conditions
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.protocol.names import counted


def describe(
    table: Table, world: ArmsWorld, reward: RewardSpec, conditions: Conditions, row_name: str
) -> list[str]:
    """How the table was read and played."""
    better = "higher" if reward.goal == "maximize" else "lower"
    pace = f", with a new decision every {conditions.rows_per_step:,}" * (row_name != "step")
    lines = [
        f"{counted(len(table.rewards), row_name)} of {listed(table.arms)}{pace}.",
        f"The reward range is {reward.min:g} to {reward.max:g}, and {better} is better. "
        f"Seconds a step: {conditions.step_seconds:,.10g}. Delay: {conditions.delay:,}.",
    ]
    if kinds := [f"{name} (a {kind})" for name, kind in table.features.items()]:
        lines.append(f"Context: {', '.join(kinds)}.")
    if (trials := conditions.trials) > 1:
        drawn = "is 1 with its cell as the chance, or else 0"
        outcome = drawn if world.flips_coins(trials) else "earns its cell"
        lines.append(f"Each of a step's {trials:,} trials {outcome}.")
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


def configuration(table: Table, reward: RewardSpec, label: str) -> str:
    """The TOML that runs this policy on such rewards."""
    policy, _, options = label.partition(":")
    context = ", ".join(f"{_toml(name)} = {_toml(kind)}" for name, kind in table.features.items())
    bounds = f"min = {reward.min:.12g}, max = {reward.max:.12g}"
    return "\n".join(
        [
            "[experiments.my-experiment]",
            f"arms = {_toml(table.arms)}",
            f"policy = {_toml(policy)}",
            *([f"options = {{ {options} }}"] if options else []),
            *([f"context = {{ {context} }}"] if context else []),
            f'reward = {{ {bounds}, goal = "{reward.goal}", out_of_range = "clip" }}',
        ]
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
