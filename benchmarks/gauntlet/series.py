"""Tables in which a row is a step and a cell is an arm's chance: five real ones, three made up."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations_with_replacement
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

import stream_agent
from benchmarks.gauntlet.family import Measure, Run, Table, World
from benchmarks.gauntlet.players import Floats, Tracker
from benchmarks.gauntlet.traffic import Traffic
from stream_agent.offline.read.table import read_table


class Series(NamedTuple):
    rows: int
    step_seconds: int
    chances: Callable[[Floats], Floats] = lambda cells: cells


SERIES = {
    "flights_airport": Series(6000, 3600),
    "nab_tweets": Series(6000, 300),
    "github_status": Series(20_000, 900),
    "nab_adexchange_cpm": Series(6000, 3600, lambda cells: np.minimum(cells / 2, 1)),
    "seattle_rtt": Series(6000, 3600, lambda cells: 1 - np.minimum(cells, 1)),
}
_SHIPPED = Path(stream_agent.__file__).parent / "local"
_LONGEST = ["nab_tweets", "github_status"]
_HALF_LIVES = np.array([1, 2, 5, 10, 30, 100, 500])


@cache
def read_series(folder: Path | None, name: str, *, later: bool = False) -> Floats:
    """With `later`, the rows after those that served for tuning, as many again."""
    rows, _, chances = SERIES[name]
    file = (_SHIPPED if name == "flights_airport" else folder) / f"{name}.csv"
    return chances(read_table(file).rewards[later * rows :][:rows])


def iid(rng: np.random.Generator) -> Floats:
    return np.tile([0.55, 0.5, 0.48, 0.47, 0.45], (4000, 1))


def outages(rng: np.random.Generator) -> Floats:
    """Five arms at 0.88 to 0.95, which fall to 0.05 for about 60 steps in 660."""
    cells = np.tile(np.linspace(0.88, 0.95, 5), (4000, 1))
    for arm in cells.T:
        end = 0
        while end < len(cells):
            start = end + rng.geometric(1 / 600)
            end = start + rng.geometric(1 / 60)
            arm[start:end] = 0.05
    return cells


def weekends(rng: np.random.Generator) -> Floats:
    """Three years of days. One arm is best on weekdays, one at weekends, when all fall."""
    weekend = (np.arange(3 * 365) % 7 > 4)[:, None]
    own = np.where(weekend, [-0.03, 0.02, 0.0], [0.03, 0.0, -0.01])
    return 0.6 - 0.3 * weekend + own + rng.normal(0, 0.03, weekend.shape)


def all_seeing(cells: Floats) -> float:
    """The mean reward of the best in hindsight of 28 moving averages, which see every cell.

    Each is the sum of two exponential averages, with the same half-life or different ones.
    """
    return _all_seeing(cells.tobytes(), cells.shape[1])


@cache
def _all_seeing(content: bytes, arms: int) -> float:
    cells, rates = np.frombuffer(content).reshape(-1, arms), 1 - 0.5 ** (1 / _HALF_LIVES[:, None])
    averages = np.zeros((len(cells), len(_HALF_LIVES), arms))
    for step in range(1, len(cells)):
        averages[step] = averages[step - 1] + rates * (cells[step - 1] - averages[step - 1])
    earned = []
    for one, other in combinations_with_replacement(range(len(_HALF_LIVES)), 2):
        forecasts = averages[:, one] + averages[:, other]
        best = forecasts == forecasts.max(axis=1, keepdims=True)
        earned.append(float(((best * cells).sum(axis=1) / best.sum(axis=1)).mean()))
    return max(earned)


def score(run: Run, cells: Floats, step_seconds: int, trials: int) -> float:
    """0 for an even split, and 1 for the all-seeing yardstick. The seed shuffles the arms."""
    cells = cells[: run.steps(len(cells))]
    played = run.rng.permutation(cells, axis=1)
    player = run.player(cells.shape[1], step_seconds=step_seconds)
    lead = Traffic(player).play(played, trials).earned.mean() - played.mean()
    span = all_seeing(cells) - cells.mean()
    return lead / span if span > 1e-9 else 0.0  # A series that is cut short may offer nothing.


def made_up(
    make: Callable[[np.random.Generator], Floats], step_seconds: int, run: Run
) -> dict[str, float]:
    return {"score": score(run, make(run.rng), step_seconds, 200)}


def real(names: Sequence[str], trials: int, run: Run, *, later: bool = False) -> dict[str, float]:
    tables = {name: read_series(run.options.data, name, later=later) for name in names}
    scores = {name: score(run, tables[name], SERIES[name].step_seconds, trials) for name in names}
    return {"mean": fmean(scores.values()), **scores}


def _five_series(trials: int, least: float, seed_share: float) -> World:
    return World(
        f"series-{trials}",
        partial(real, list(SERIES), trials),
        [Measure("mean", "Mean score", least=least), *(Measure(name, name) for name in SERIES)],
        {"`tracker`": Tracker} if trials < 200 else {},
        seed_share=seed_share,
        files=[f"{name}.csv" for name in SERIES if name != "flights_airport"],
    )


FAMILY = Table(
    "series",
    "Series",
    [
        _five_series(200, 0.92, 1 / 4),
        _five_series(10, 0.83, 1 / 4),
        _five_series(1, 0.68, 1 / 2),
        World(
            "series-later",
            partial(real, _LONGEST, 200, later=True),
            [Measure(name, name) for name in _LONGEST],
            seed_share=1 / 10,
            files=[f"{name}.csv" for name in _LONGEST],
        ),
        World(
            "flights",
            partial(real, ["flights_airport"], 200),
            [Measure("mean", "Score")],
            seed_share=1 / 4,
        ),
        World("outages", partial(made_up, outages, 1), [Measure("score", "Score", least=0.98)]),
        World("iid", partial(made_up, iid, 1), [Measure("score", "Score", least=0.97)]),
        World(
            "weekends",
            partial(made_up, weekends, 86_400),
            [Measure("score", "Score", ".2f", least=1.2)],
            {"`tracker`": Tracker},
        ),
    ],
)
