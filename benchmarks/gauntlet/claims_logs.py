"""Worlds that test what is claimed of a file. Each gives its figures for one run."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.gauntlet.family import Run
from benchmarks.gauntlet.players import Floats, Ints, Player, Setup, Tallies, arm_name
from benchmarks.gauntlet.rivals import Even
from stream_agent.offline.evaluate.evaluation import evaluate
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.log import read_log

_MONDAY = 1_767_571_200


def even(arms: int) -> Player:
    return Even(Setup(arms, 0))


def z_test(counts: Floats, sums: Floats) -> int | None:
    """The arm that beats every other in a two-sided test at 5%, as if trials were independent."""
    means = sums / counts
    variances, best = means * (1 - means) / counts, int(means.argmax())
    scores = (means[best] - means) / np.sqrt(variances + variances[best])
    return best if np.delete(scores, best).min() > 1.96 else None


@contextmanager
def _folder() -> Iterator[Path]:
    with TemporaryDirectory() as name:
        yield Path(name)


def _evaluate(text: str, layout: LogLayout, goal: Any = "maximize") -> dict[str, Any]:
    with _folder() as folder:
        (folder / "log").write_text(text)
        log = read_log(folder / "log", layout)
    return evaluate("log", log, goal, len(log), lambda _: None, days=7).figures


def _csv(columns: dict[str, Any]) -> str:
    cells = (map(str, np.asarray(each).tolist()) for each in columns.values())
    return "\n".join(map(",".join, [columns, *zip(*cells, strict=True)]))


def of_rows(goal: str = "maximize", **columns: Any) -> dict[str, Any]:
    layout = LogLayout(arm="arm", reward="reward", probability="p" if "p" in columns else None)
    return _evaluate(_csv(columns), layout, goal)


def of_tallies(counts: Ints, sums: Floats, seconds: int = 86_400) -> dict[str, Any]:
    """They have a row for each time, and a column for each arm."""
    tallies = (
        {"time": _MONDAY + row * seconds, "arm": arm_name(arm), "count": int(count)}
        | {"sum": float(sums[row, arm])}
        for (row, arm), count in np.ndenumerate(counts)
    )
    return _evaluate("\n".join(map(json.dumps, tallies)), LogLayout())


def visits(rng: np.random.Generator) -> tuple[Ints, Floats]:
    """20,000 visits by 500 users, some very frequent, who each have a rate of their own."""
    habits, rates = rng.lognormal(0, 1.5, 500), rng.beta(1, 3, 500)
    users = rng.choice(500, 20_000, p=habits / habits.sum())
    return rng.integers(10**9, size=500)[users], (rng.random(20_000) < rates[users]).astype(float)


def returning_users(run: Run) -> dict[str, float]:
    users, rewards = visits(run.rng)
    found = of_rows(user=users, arm=users % 2, reward=rewards)
    by_z = z_test(np.bincount(users % 2), np.bincount(users % 2, rewards))
    return {"winner": found["winner"] is not None, "winner peer": by_z is not None}


def lost_results(run: Run) -> dict[str, float]:
    arms = run.rng.integers(2, size=40_000)
    won = run.rng.random(len(arms)) < np.array([0.1, 0.09])[arms]
    kept = won | (run.rng.random(len(arms)) >= 0.3 * arms)
    found = of_rows(arm=arms[kept], reward=1 * won[kept], p=np.full(kept.sum(), 0.5))
    alarms = [(each.cause, each.arm) for each in found["alarms"]]
    return {"alarm": alarms == [("lost_results", "1")] and not found["leader"]}


def sorted_log(run: Run) -> dict[str, float]:
    arms, luck = run.rng.integers(2, size=20_000), run.rng.random(20_000)
    won, answers = 1 * (run.rng.random(len(arms)) < np.array([0.228, 0.2])[arms]), set()
    for order in map(np.argsort, (luck, np.where(luck < 0.02, luck * 50, arms), 2 * won + arms)):
        found = of_rows(arm=arms[order], reward=won[order])
        answers.add((found["answer"], found["winner"]))
    return {"same": len(answers) == 1 and answers.pop()[1] != "1"}


def daily_tallies(run: Run) -> dict[str, float]:
    """3 million users in 21 days whose sizes, splits and rates vary. The gap makes a z of 17."""
    sizes = run.rng.multinomial(3_000_000, run.rng.dirichlet(np.full(21, 10)))
    treated = run.rng.binomial(sizes, np.where(np.arange(21) < 2, 0.1, 0.5))
    counts, rates = np.column_stack([sizes - treated, treated]), run.rng.uniform(0.08, 0.12, 21)
    gaps = run.rng.normal(0.006, 0.0015, 21)
    found = of_tallies(counts, run.rng.binomial(counts, np.column_stack([rates, rates + gaps])))
    gap, plain = found["arms"][arm_name(0)]["difference"], np.sqrt((0.09 / counts.sum(0)).sum())
    return {"winner": found["winner"] == arm_name(1), "width": (gap.high - gap.low) / 3.92 / plain}


def llmperf(run: Run) -> dict[str, float]:
    with (run.options.data / "llmperf_70b.csv").open() as file:
        calls = [(r["provider"], r["seconds"]) for r in csv.DictReader(file) if r["failed"] == "0"]
    arms, seconds = zip(*calls, strict=True)
    return {"groq": of_rows("minimize", arm=arms, reward=seconds)["winner"] == "groq"}


def mismatch(run: Run) -> dict[str, float]:
    arms = np.repeat([0, 1], [44_700, 45_489])
    columns = {"arm": arms, "reward": 1 * (run.rng.random(len(arms)) < 0.19)}
    both = of_rows(**columns), of_rows(**columns, p=np.full(len(arms), 0.5))
    return {"noted": all("counts do not match" in " ".join(each["warnings"]) for each in both)}


def widths(run: Run) -> dict[str, float]:
    """Of the difference of two arms, against Welch's interval, with 1,000 to 100,000 in each."""
    from scipy.stats import ttest_ind

    once, always, rng = [], [], run.rng
    for size in 1000, 10_000, 100_000:
        shape = 2, run.steps(size // 50) * 50
        for values in (
            1.0 * (rng.random(shape) < 0.5),
            1.0 * (rng.random(shape) < 0.05),
            rng.exponential(40, shape),
            rng.normal(100, 5, shape),
        ):
            low, high = ttest_ind(*values, equal_var=False).confidence_interval()
            found = of_rows(arm=np.repeat([0, 1], shape[1]), reward=values.ravel().round(3))
            gaps = (arm["difference"] for arm in found["arms"].values())
            once.append(max(gap.high - gap.low for gap in gaps) / (high - low))
            table = {"rollout": 0, "control": arm_name(0), "reward": {"max": 1000}}
            player = run.player(2, is_binary=False, table=table)
            for step, part in enumerate(np.split(values, 50, axis=1)):
                player.now, counts = step, np.full(2, part.shape[1])
                player.weigh()
                player.tally(player.receipt(counts), Tallies(counts, part.sum(1), (part**2).sum(1)))
            player.now += 1
            lift = (player.summary() or {})["arms"][arm_name(1)]["lift"]["absolute"]
            always.append((lift["high"] - lift["low"]) / (high - low))
    return {"once": max(once), "least": min(once), "always": max(always), "later": max(always[4:])}
