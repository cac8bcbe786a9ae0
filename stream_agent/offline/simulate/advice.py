"""Which policy suits a table of rewards, and what in the table makes it so."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import direction
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.runner import Conditions, Playthrough, play
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Series

_BLOCKS = 20
_STUDENT_95 = 2.093  # with _BLOCKS - 1 degrees of freedom
_FEWEST_STEPS = 10 * _BLOCKS
_LIKELY_TRIALS, _MOST_ROWS_TRIED = 100, 5000
_WHY_SPLIT = (
    "split shares each step's traffic among the arms, so a probe costs only a few trials. It also "
    "gives a long-run verdict, and measures its own gain."
)


class Advice(Struct, frozen=True):
    """A policy's name, and the sentences that argue for it."""

    policy: str
    reasons: list[str]


class Lead(Struct, frozen=True):
    """How much better one series is than another per step, and the 95% margin of that."""

    size: float
    margin: float

    @property
    def is_clear(self) -> bool:
        return self.size > self.margin

    def __format__(self, style: str) -> str:
        margin = f" ± {self.margin:{style}}" if math.isfinite(self.margin) else ""
        return "" if math.isnan(self.size) else f"{self.size + 0.0:+{style}}{margin}"


def step_leads(ours: Series, theirs: Series, reward: RewardSpec) -> Series:
    """How much better `ours` is at each step. Their mean is the gap between the two means.

    Steps with a lost reward cannot just be left out. Both rewards come more often when both
    policies picked the same cell, so that would shrink every lead towards 0.
    """
    return direction(reward) * (_without_gaps(ours) - _without_gaps(theirs))


def _without_gaps(rewards: Series) -> Series:
    """The mean stands in for a lost reward, and the others weigh more to keep its error."""
    known = ~np.isnan(rewards)
    if known.all() or not known.any():
        return rewards
    mean, share = float(rewards[known].mean()), float(known.mean())
    return np.where(known, mean + (rewards - mean) / share, mean)


def lead(ours: Series, theirs: Series, reward: RewardSpec) -> Lead:
    """Neighbouring steps are not independent, so the margin comes from the means of long blocks."""
    differences = step_leads(ours, theirs, reward)
    if min(np.isfinite(ours).sum(), np.isfinite(theirs).sum()) < _BLOCKS:
        return Lead(float(differences.mean()), math.inf)
    blocks = [block.mean() for block in np.array_split(differences, _BLOCKS)]
    error = float(np.std(blocks, ddof=1)) / math.sqrt(_BLOCKS)
    return Lead(float(differences.mean()), _STUDENT_95 * error)


def persistence(rewards: Series, lag: int) -> float | None:
    """The correlation of an arm's standing among the others with its standing `lag` steps on.

    What moves all arms alike is taken out, as it is no reason to switch. None if it is within
    what chance would give.
    """
    known = ~np.isnan(rewards)
    deviations = np.where(known, rewards - np.nanmean(rewards, axis=0), 0.0)
    common = deviations.sum(axis=1) / np.maximum(1, known.sum(axis=1))
    standing = np.where(known, deviations - common[:, None], 0.0)
    pairs = (known[lag:] & known[:-lag]).sum()
    variance = (standing**2).sum() / known.sum()
    if not pairs or variance <= 1e-18 * np.nanmean(rewards**2):
        return None
    correlation = float((standing[lag:] * standing[:-lag]).sum() / pairs / variance)
    chance = 3 / math.sqrt(pairs / rewards.shape[1])
    return min(1.0, correlation) if correlation > chance else None


def advise(
    rewards: Series, runs: Mapping[str, Playthrough], reward: RewardSpec, delay: int, style: str
) -> Advice:
    """`split` where a step has many trials, unless it did clearly worse; or where clearly better.

    Otherwise `tracker` if it did better, clearly or with streaks to account for it; or else
    `remix-auto`.
    """

    def compare(ours: str, theirs: str) -> Lead:
        return lead(runs[ours].rewards, runs[theirs].rewards, reward)

    def amount(found: Lead) -> str:
        return f"{abs(found.size):{style}} ± {found.margin:{style}} a step"

    edge = compare("tracker", "remix-auto")
    has_many = runs["split"].trials > 1
    if len(rewards) < _FEWEST_STEPS or math.isinf(edge.margin) or rewards.shape[1] == 1:
        need = f"Telling policies apart takes two arms and {_FEWEST_STEPS} rows or more."
        return Advice("split", [f"It is the default. {need}"])
    correlation = persistence(rewards, delay + 1)
    follow = edge.is_clear or (edge.size > 0 and correlation is not None)
    policy, other = ("tracker", "remix-auto") if follow else ("remix-auto", "tracker")
    if compare("split", policy).is_clear or (has_many and not compare(policy, "split").is_clear):
        policy, other = "split", policy
    found = compare(policy, other)
    outcome = f"It did {'better' if found.size >= 0 else 'worse'} than {other} by {amount(found)}"
    if not found.size:
        outcome = f"It did as well as {other}"
    elif not found.is_clear:
        outcome += ", which may be chance"
    reasons = [f"{outcome}.", _explain_streaks(correlation, delay, policy)]
    if policy == "split":
        reasons.append(_WHY_SPLIT)
    elif not follow:
        reasons.append("remix-auto looks for the best arm in the long run, and says when it knows.")
    elif correlation is None:
        reasons.append("With no streaks to explain the lead, see if it holds under another --seed.")

    if compare(policy, "best-fixed").is_clear:
        reasons.append("Switching beat even the best single arm, picked with hindsight.")
    if not compare(policy, "uniform").is_clear:
        reasons.append("It did not clearly beat an even split, so learning may gain little here.")
    for rival in runs:
        if rival != "best-fixed" and (found := compare(rival, policy)).is_clear:
            reasons.append(f"On this file {rival} did better still, by {amount(found)}.")
    return Advice(policy, reasons)


def with_many_trials(
    table: Table, reward: RewardSpec, rival: str, conditions: Conditions, style: str
) -> str:
    """A file cannot say how many requests a row stands for, so try one likely number."""
    rows, opening = table.rewards[:_MOST_ROWS_TRIED], "If a row stands for many requests"
    if len(rows) < _FEWEST_STEPS or len(table.arms) == 1 or np.isnan(rows).all(axis=0).any():
        return f"{opening}, use split, which measures every arm in every step."
    reward = RewardSpec(0, 1, reward.goal) if table.holds_rates else reward
    world = ArmsWorld.of_table(Table(table.arms, rows), reward)
    ours, theirs = (
        play(each, world, reward, len(rows), replace(conditions, trials=_LIKELY_TRIALS))
        for each in line_up(["split", rival], world)
    )
    fits = not lead(theirs.rewards, ours.rewards, reward).is_clear
    where = f" on the first {len(rows):,} rows" if len(rows) < len(table.rewards) else ""
    return (
        f"{opening}, {'use split' if fits else 'try split too'}: with --trials {_LIKELY_TRIALS} "
        f"its mean reward{where} is {ours.mean_reward:{style}}, and that of {rival} is "
        f"{theirs.mean_reward:{style}}."
    )


def _explain_streaks(correlation: float | None, delay: int, policy: str) -> str:
    later = "at the next step" if delay == 0 else f"{delay + 1:,} steps later, when it is known"
    if correlation is None:
        return f"A good or bad reward says nothing clear about its arm {later}."
    follower = "split" if policy == "split" else "tracker"
    strength = "faintly" if correlation < 0.15 else "clearly"
    return (
        f"An arm's good or bad spell still shows {strength} {later} "
        f"(correlation {correlation:.2f}), and such streaks are what {follower} follows."
    )
