"""What is told of a policy that publishes weights: those over time, its gain and its verdict."""

from typing import Any

import numpy as np

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import Part, direction
from stream_agent.offline.simulate.runner import Playthrough, checkpoints, totals_so_far
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Environment, Series
from stream_agent.stats.intervals import Interval

_BARS = " ▁▂▃▄▅▆▇█"
_WIDTH = 32
_MOST_ARMS_SHOWN = 12


def true_gains(run: Playthrough, world: Environment, reward: RewardSpec) -> Series:
    """At each checkpoint, how much better than an even split a trial has really been so far."""
    assert isinstance(world, ArmsWorld)
    cells = np.array([world.series(arm, run.trials) for arm in world.space.names])
    with np.errstate(invalid="ignore"):
        ours = totals_so_far(run.rewards) / totals_so_far(~np.isnan(run.rewards))
        even = totals_so_far(np.nansum(cells, 0)) / totals_so_far((~np.isnan(cells)).sum(0))
    return np.asarray(direction(reward) * (ours - even))


def tell_of_weights(
    run: Playthrough, world: Environment, reward: RewardSpec, style: str, remark: str = ""
) -> tuple[dict[str, Any], Part]:
    """Its figures, and the same as a table and a paragraph."""
    assert run.weights is not None
    label, summary, marks = run.contender.label, run.summary, checkpoints(len(run.picks))
    gain, winner = summary["gain"] and Interval(**summary["gain"]), summary["winner"]
    truth, since = float(true_gains(run, world, reward)[-1]) + 0.0, None
    for mark, earlier in zip(marks[::-1], run.summaries[::-1], strict=True):
        if winner is None or earlier["winner"] != winner:
            break
        since = mark
    columns = dict(zip(map(str, run.arms), run.weights.T.round(6).tolist(), strict=True))
    figures = {
        "weights": summary["weights"],
        "weights_over_time": {"steps": marks, "arms": columns},
        "gain": gain,
        "true_gain": truth,
        "winner": winner,
        "winner_since": since,
    }
    rows = [["Arm", f"Weights of {label} over time", "Last", "Mean"]]
    for place in sorted(np.argsort(run.pulls, kind="stable")[::-1][:_MOST_ARMS_SHOWN]):
        arm, bars = str(run.arms[place]), _sparkline(run.weights[:, place])
        ends = [summary["arms"].get(arm, {}).get(key) for key in ("mean", "low", "high")]
        mean = "" if None in ends else f"{Interval(*ends):{style}}"
        rows.append([arm, bars, f"{summary['weights'][arm]:.0%}", mean])
    measured = f"measured its gain as {gain:+{style}}" if gain else "has no figure for its gain"
    verdict = "It has named no long-run winner."
    if since:
        verdict = f"Its long-run winner is {winner}, since about step {since:,}."
    note = (
        f"{remark}{label} {measured} a trial over an even split, from only what it saw. "
        f"The true gain is {truth:+{style}}. {verdict}"
    )
    return figures, Part(rows, [note])


def _sparkline(shares: Series) -> str:
    """The ends are marked, as a weight near 0 is blank."""
    pieces = np.array_split(shares, min(_WIDTH, len(shares)))
    return f"|{''.join(_BARS[round(piece.mean() * (len(_BARS) - 1))] for piece in pieces)}|"
