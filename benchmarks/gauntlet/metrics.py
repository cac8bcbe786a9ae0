"""Worlds with several metrics, constraints and budgets."""

import csv
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gauntlet.family import AGENT, Measure, Run, Table, World
from benchmarks.gauntlet.routers import Gateway, Router, RunningMeans, ToldTheRate, UntilSpent

DAY = 86_400
COST = 0.0003
QUOTA = 60
BUDGET = 500


class Routed(World):
    def players(self) -> dict[str, Any]:
        return {AGENT: Gateway, **self.plain}


def batches(run: Run, router: Router, requests: int) -> Iterator[tuple[int, int, Any]]:
    """Each arm that some of the requests are drawn for, with their number and a receipt."""
    shares = router.weigh()
    counts = run.rng.multinomial(requests, shares)
    for arm in counts.nonzero()[0].tolist():
        yield arm, int(counts[arm]), router.play(arm, shares[arm])


def late_quality(run: Run) -> dict[str, float]:
    quality, failing, cost = np.array([[0.56, 0.8, 0.86], [0.01, 0.01, 0.015], [15, 38, 120]])
    values = quality - 2 * failing - 10 * (cost := cost / 10_000)
    router = run.player(3, table={"maximize": "quality - 2 * failed - 10 * cost"})
    due, earned = defaultdict(list), []
    for step in range(run.steps(2400)):
        router.now = step + 0.5
        earned.append(router.weigh() @ values)
        for arm, count, receipt in batches(run, router, 200):
            failed = (run.rng.random(count) < failing[arm]).astype(float)
            costs = run.rng.gamma(4, cost[arm] / 4, count)
            router.report(receipt, {"failed": failed, "cost": costs})
            judged = run.rng.binomial(count, 0.05)
            scores = run.rng.beta(4 * quality[arm], 4 * (1 - quality[arm]), judged)
            due[step + 180] += [(receipt, {"quality": score}) for score in scores.tolist()]
        for amendment in due.pop(step, ()):
            router.amend(*amendment)
    return {"late": np.mean(earned[len(earned) // 4 :]), "all": np.mean(earned)}


def answers(run: Run, *, by_source: bool) -> dict[str, float]:
    with (run.options.data / "llm_answers.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    models = "llama", "mistral", "flash", "pro"
    table = np.array([[[r[f"{m}_quality"], r[f"{m}_cost"]] for m in models] for r in rows], float)
    features = {"context": {"source": "category"}} if by_source else {}
    router = run.player(
        4, table={"maximize": "quality", "constraints": [f"cost <= {COST}"], **features}
    )
    sums, steps = np.zeros(2), run.steps(600)
    for step in range(steps):
        router.now = step + 0.5
        if by_source:
            for row in run.rng.integers(len(rows), size=200).tolist():
                arm, receipt = router.draw({"source": rows[row]["source"]})
                sums += (result := table[row, arm])
                router.reward(receipt, dict(zip(("quality", "cost"), result.tolist(), strict=True)))
            continue
        for arm, count, receipt in batches(run, router, 200):
            results = table[run.rng.integers(len(rows), size=count), arm]
            sums += results.sum(0)
            router.report(receipt, {"quality": results[:, 0], "cost": results[:, 1]})
    return {"quality": sums[0] / 200 / steps, "cost": sums[1] / 200 / steps / COST}


def quota(run: Run, *, call_seconds: float) -> dict[str, float]:
    """Each of 30 clients hears of a decision up to 0.1 s late. A refusal comes back at once."""
    ticks, chances = 20, np.array([0.99, 0.95, 0.9])
    router = run.player(3, table={"budgets": [{"arm": "arm-0", "most": QUOTA, "per": "second"}]})
    lags, views, due = run.rng.integers(3, size=30), deque(maxlen=3), defaultdict(list)
    asked, served, refused, phase = Counter(), Counter(), 0, run.steps(40) * ticks
    swell = np.interp(np.cos(np.linspace(0, 2 * math.pi, 3 * phase)), [-1, 1], [0.2, 200])
    rates = np.append(np.repeat([0.2, 200, 20, 100, 2, 200], phase), swell)
    for tick, rate in enumerate(rates):
        router.now, router.rate, second = (tick + 0.5) / ticks, rate, tick // ticks
        views.appendleft(router.weigh())
        for lag in run.rng.choice(lags, run.rng.poisson(rate / ticks)).tolist():
            shares = views[min(lag, len(views) - 1)]
            arm = int(np.searchsorted(shares.cumsum()[:-1], run.rng.random(), "right"))
            is_refused = arm == 0 and served[second] >= QUOTA
            asked[second] += 1
            served[second] += arm == 0 and not is_refused
            refused += is_refused
            is_good = not is_refused and run.rng.random() < chances[arm]
            wait = 0 if is_refused else round(ticks * call_seconds * run.rng.gamma(4, 1 / 4))
            due[tick + wait].append((router.play(arm, shares[arm]), bool(is_good)))
        for result in due.pop(tick, ()):
            router.reward(*result)
    busy = [served[second] / QUOTA for second, count in asked.items() if count >= QUOTA]
    return {"refused": refused / asked.total(), "used": np.mean(busy)}


def daily_budget(run: Run) -> dict[str, float]:
    """The best plan gives every request the same mix of the two cheaper arms."""
    quality, cost = np.array([0.93, 0.88, 0.7]), np.array([0.02, 0.004, 0.0005])
    budgets = [{"metric": "cost", "most": BUDGET, "per": "day"}]
    router = run.player(3, step_seconds=60, table={"maximize": "quality", "budgets": budgets})
    days, minutes = np.zeros((2, 3)), run.steps(1440)
    for day, sums in enumerate(days):
        for minute in range(minutes):
            router.now = day * DAY + 60 * minute + 30
            if minute == minutes // 2 and not day:
                router.crash()
            requests = run.rng.poisson(
                120 * (1 - 0.8 * math.cos(2 * math.pi * (minute / 1440 - 0.1)))
            )
            for arm, count, receipt in batches(run, router, requests):
                good = (run.rng.random(count) < quality[arm]).astype(float)
                costs = run.rng.gamma(2, cost[arm] / 2, count)
                router.report(receipt, {"quality": good, "cost": costs})
                sums += count, count * quality[arm], costs.sum()
    requests, earned, spent = days.T
    best = requests * np.interp(BUDGET / requests, cost[::-1], quality[::-1])
    return {
        "least": spent.min() / BUDGET,
        "most": spent.max() / BUDGET,
        "first": earned[0] / best[0],
        "second": earned[1] / best[1],
    }


def fastest(run: Run) -> dict[str, float]:
    calls = defaultdict(list)
    with (run.options.data / "llmperf_70b.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            calls[row["provider"]].append((float(row["failed"]), float(row["seconds"])))
    hosts, tables = list(calls), [np.array(each) for each in calls.values()]
    router = run.player(len(hosts), table={"minimize": "seconds", "constraints": ["failed <= 2%"]})
    counts, sums = np.zeros(len(hosts)), np.zeros(2)
    for step in range(run.steps(600)):
        router.now = step + 0.5
        for arm, count, receipt in batches(run, router, 200):
            results = run.rng.choice(tables[arm], count)
            counts[arm] += count
            sums += results.sum(0)
            router.report(receipt, {"failed": results[:, 0], "seconds": results[:, 1]})
    failed, seconds = sums / counts.sum()
    groq = hosts.index("groq")
    share = counts[groq] / counts.sum()
    return {"best": router.best() == groq, "share": share, "failed": failed, "seconds": seconds}


def _answers(name: str, least: float, *, by_source: bool, seed_share: float) -> World:
    measures = [
        Measure("quality", "Mean quality", least=least),
        Measure(
            "cost", "Mean cost against its limit, in the worst run", ".1%", most=1.02, over=max
        ),
    ]
    play, plain = partial(answers, by_source=by_source), {"the one arm that is within it": Router}
    return Routed(name, play, measures, plain, seed_share=seed_share, files=["llm_answers.csv"])


def _quota(name: str, call_seconds: float, plain: dict[str, Any]) -> World:
    measures = [
        Measure("refused", "Requests refused", ".2%", most=0.01),
        Measure("used", "Quota used when there is demand", ".1%", least=0.9),
    ]
    play = partial(quota, call_seconds=call_seconds)
    return Routed(name, play, measures, plain, seed_share=1 / 4)


FAMILY = Table(
    "metrics",
    "Metrics, constraints and budgets",
    [
        Routed(
            "late-quality",
            late_quality,
            [
                Measure("late", "Value from step 600; the best is 0.742", least=0.738),
                Measure("all", "Value from the start"),
            ],
            {"running means": partial(RunningMeans, {"quality": 1, "failed": -2, "cost": -10})},
            seed_share=1 / 4,
        ),
        _answers("answers", 0.865, by_source=False, seed_share=1 / 2),
        _answers("answers-by-source", 0.888, by_source=True, seed_share=1 / 10),
        _quota("quota", 0.1, {"the best arm alone": Router}),
        _quota("quota-slow-calls", 2, {"told the true rate": partial(ToldTheRate, 55.5)}),
        Routed(
            "daily-budget",
            daily_budget,
            [
                Measure("least", "Spent on the leanest day", ".1%", least=0.95, over=min),
                Measure("most", "Spent on the dearest day", ".1%", most=1, over=max),
                Measure("first", "Of the best plan's reward, first day", ".1%", least=0.98),
                Measure("second", "The same, second day", ".1%", least=0.98),
            ],
            {"the dear arm until it is spent": partial(UntilSpent, BUDGET, DAY, 2)},
            seed_share=1 / 5,
        ),
        Routed(
            "fastest-host",
            fastest,
            [
                Measure("best", "Runs in which groq leads", ".0%", least=1),
                Measure("share", "Share of groq", ".1%"),
                Measure("failed", "Calls that fail", ".2%", most=0.0204),
                Measure("seconds", "Mean seconds"),
            ],
            {"running means of the time": partial(RunningMeans, {"seconds": -1})},
            seed_share=1 / 4,
            files=["llmperf_70b.csv"],
        ),
    ],
)
