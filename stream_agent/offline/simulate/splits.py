"""What is told of a policy that publishes weights: those over time, its gain and its verdict."""

from typing import Any

import numpy as np

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import Part
from stream_agent.offline.simulate.comparison import direction
from stream_agent.offline.simulate.runner import Run, Series, SplitRecord, checkpoints
from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.offline.simulate.traffic import step_worth
from stream_agent.policies.base import ArmsReport
from stream_agent.policies.spaces import Arms
from stream_agent.stats.estimates import Interval

_BARS = " ▁▂▃▄▅▆▇█"
_WIDTH = 32
_MOST_ARMS_SHOWN = 12


def true_gains(run: Run, world: Environment, reward: RewardSpec) -> Series:
    """At each checkpoint, how much better than an even split a trial has really been so far."""
    assert isinstance(world.space, Arms)
    worth, steps = step_worth(world, run.trials), len(run.picks)
    totals, counts = np.zeros((2, steps))
    for arm in world.space.names:
        column = np.array([worth(index, arm) for index in range(steps)])
        totals += np.nan_to_num(column)
        counts += ~np.isnan(column)
    marks = np.array(checkpoints(steps)) - 1
    with np.errstate(invalid="ignore"):
        ours = np.nancumsum(run.rewards)[marks] / np.cumsum(~np.isnan(run.rewards))[marks]
        even = totals.cumsum()[marks] / counts.cumsum()[marks]
    return np.asarray(direction(reward) * (ours - even))


class SplitStory:
    """One run of such a policy."""

    def __init__(
        self, run: Run, record: SplitRecord, world: Environment, reward: RewardSpec
    ) -> None:
        self.run, self.record, self._reward = run, record, reward
        self.true_gains = true_gains(run, world, reward)
        self._marks = checkpoints(len(run.picks))

    def figures(self) -> dict[str, Any]:
        columns = self.record.weights.T.round(6).tolist()
        return {
            "weights": self.record.last_weights,
            "weights_over_time": {
                "steps": self._marks,
                "arms": dict(zip(map(str, self.run.arms), columns, strict=True)),
            },
            "gain": self.record.gains[-1],
            "true_gain": float(self.true_gains[-1]),
            "winner": self.run.winner,
            "winner_since": self._winner_since(),
        }

    def part(self, style: str, remark: str = "") -> Part:
        label, pulls = self.run.contender.label, self.run.pulls
        rows = [["Arm", f"Weights of {label} over time", "Last", "Long-run mean"]]
        for place in sorted(np.argsort(pulls, kind="stable")[::-1][:_MOST_ARMS_SHOWN]):
            arm = str(self.run.arms[place])
            bars = _sparkline(self.record.weights[:, place])
            rows.append([arm, bars, f"{self.record.last_weights[arm]:.0%}", self._mean(arm, style)])
        gain, since = self.record.gains[-1], self._winner_since()
        measured = f"measured its gain as {gain:+{style}}" if gain else "has no figure for its gain"
        verdict = "It has named no long-run winner."
        if since:
            verdict = f"Its long-run winner is {self.run.winner}, since about step {since:,}."
        truth = f"{self.true_gains[-1] + 0.0:+{style}}"
        return Part(
            rows,
            [
                f"{remark}{label} {measured} a trial over an even split, from only what it saw. "
                f"The true gain is {truth}. {verdict}"
            ],
        )

    def _mean(self, arm: str, style: str) -> str:
        report = self.run.reports[-1]
        found = report.arms.get(arm) if isinstance(report, ArmsReport) else None
        if found is None or found.mean is None:
            return ""
        low, high = sorted(map(self._reward.from_unit, (found.low, found.high)))
        return f"{Interval(self._reward.from_unit(found.mean), low, high):{style}}"

    def _winner_since(self) -> int | None:
        since = None
        for mark, report in zip(self._marks[::-1], self.run.reports[::-1], strict=True):
            if not (isinstance(report, ArmsReport) and report.winner == (self.run.winner or "")):
                break
            since = mark
        return since


def split_stories(runs: list[Run], world: Environment, reward: RewardSpec) -> list[SplitStory]:
    return [SplitStory(run, run.split, world, reward) for run in runs if run.split]


def _sparkline(shares: Series) -> str:
    """The ends are marked, as a weight near 0 is blank."""
    pieces = np.array_split(shares, min(_WIDTH, len(shares)))
    return f"|{''.join(_BARS[round(piece.mean() * (len(_BARS) - 1))] for piece in pieces)}|"
