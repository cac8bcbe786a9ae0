"""Worlds that test what a live experiment claims. Each gives its figures for one run."""

from collections import deque
from contextlib import suppress
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.gauntlet import claims_logs
from benchmarks.gauntlet.family import Run
from benchmarks.gauntlet.generator import RandomWorld, generate
from benchmarks.gauntlet.load import Limit
from benchmarks.gauntlet.players import Floats, Ints, Player, Requests, Tallies, arm_name
from benchmarks.gauntlet.series import SERIES, read_series
from benchmarks.gauntlet.traffic import SUCCESSES, Payout, Traffic

SHADOW = {"rollout": 0}
_MOST_ARM_STEPS = 6000


def read(traffic: Traffic, parts: int = 1) -> dict[str, Any]:
    """The summary, once the last step has ended."""
    traffic.player.now = traffic.step + 0.5 / parts
    return traffic.player.summary() or {}


def holds(found: dict[str, Any] | None, least: float, most: float | None = None) -> bool:
    """A figure that is withheld claims nothing."""
    if found is None or found["mean"] is None:
        return True
    most, slack = least if most is None else most, 1e-9 * abs(least) + 1e-12
    return found["low"] - slack <= most and least <= found["high"] + slack


class _Counted(Traffic):
    """It notes each step's counts and sums."""

    def __init__(self, player: Player, *others: Any, **more: Any) -> None:
        super().__init__(player, *others, **more)
        self.tallies: list[Tallies] = []
        tally = player.tally

        def noting(receipt: Any, tallies: Tallies) -> None:
            self.tallies.append(tallies)
            tally(receipt, tallies)

        player.tally = noting


def streaks(seconds: int, hold: int, steps: int, run: Run) -> dict[str, float]:
    """Each of two arms is at 0.45 or 0.55, and is drawn anew every `hold` steps."""
    traffic = _Counted(run.player(2, step_seconds=seconds, table=SHADOW))
    levels = np.repeat(run.rng.choice([0.45, 0.55], (steps // hold, 2)), hold, axis=0)
    levels, named, held = levels[: run.steps(steps)], False, np.ones(2, bool)
    stride = 5 if seconds == 1 else 1
    for end in range(stride, len(levels) + 1, stride):
        traffic.play(levels[end - stride : end], 200 if seconds == 1 else 5000)
        summary = read(traffic)
        named |= summary["winner"] is not None
        held &= [*map(holds, summary["arms"].values(), levels[:end].mean(axis=0))]
    counts, sums, _ = np.sum(traffic.tallies, axis=0)
    by_z = claims_logs.z_test(counts, sums) is not None
    return {"winner": named, "winner peer": by_z, "covered": held.mean()}


def wide_range(run: Run) -> dict[str, float]:
    """3% pay an exponential amount, which makes a mean of 4.84."""
    margins, held = [], []
    for most in 20_000, 100_000, 1_000_000:
        for rollout in 0, 1:
            table = {"reward": {"max": most}, "rollout": rollout}
            player = run.player(2, is_binary=False, table=table)
            traffic = Traffic(player, Payout("amounts", 4.84 / 0.03))
            traffic.hold([0.03, 0.03], run.steps(400))
            arms = read(traffic)["arms"].values()
            if rollout:
                held += [holds(arm, 4.84) for arm in arms]
            else:
                margins.append(fmean(arm["high"] - arm["low"] for arm in arms) / 2)
    return {
        "margin": max(margins),
        "change": max(margins) / min(margins) - 1,
        "covered": fmean(held),
    }


def negative_range(run: Run) -> dict[str, float]:
    player = run.player(3, is_binary=False, table={"reward": {"min": -1}})
    traffic = Traffic(player, Payout("graded", 0.9, spread=0))
    traffic.hold([1.0, 1.0, 0.0], run.steps(120))
    return {"down": read(traffic)["arms"][arm_name(2)]["down"]}


def tiny_probability(run: Run) -> dict[str, float]:
    traffic = Traffic(player := run.player(2))
    traffic.hold([0.95, 0.9], run.steps(300), trials=1000)
    before = read(traffic)
    player.agent.reward(player.agent.played("world", arm_name(0), probability=1e-6), 0)
    traffic.hold([0.95, 0.9], 1)
    figures = [
        [each[key] for each in (s["gain"], *s["arms"].values()) for key in ("mean", "low", "high")]
        for s in (before, read(traffic))
    ]
    return {"moved": np.ptp(figures, axis=0).max()}


def huge_amendment(run: Run) -> dict[str, float]:
    traffic = Traffic(player := run.player(2))
    traffic.hold([0.9, 0.8], run.steps(300))
    player.agent.tally(player.agent.played("world", arm_name(1)), 0, 5000)
    player.agent.flush()
    rejected = player.agent.health().rewards_rejected
    with suppress(RuntimeError):  # It complains of any reward that is rejected.
        run.players.pop().finish()
    return {"rejected": rejected == 1}


def lost_results(run: Run) -> dict[str, float]:
    """The second arm has 9% against 10%, and 30% of its failures are never reported."""
    player, shares = run.player(2), []
    for step in range(run.steps(1500)):
        player.now = step + 0.5
        shares.append(player.weigh())
        counts = run.rng.multinomial(200, shares[-1])
        won = run.rng.binomial(counts, [0.1, 0.09])
        counts -= run.rng.binomial(counts - won, [0, 0.3])
        player.tally(player.receipt(counts), Tallies(counts, won, won))
    summary = player.summary() or {}
    alarms = [(each["cause"], each["arm"]) for each in summary["alarms"]]
    is_mute = not (summary["ahead"] or summary["winner"] or summary["gain"])
    return {
        "alarm": alarms == [("lost_results", arm_name(1))] and is_mute,
        "share": np.mean(shares[len(shares) // 2 :], axis=0)[1],
    }


def returning_users(run: Run) -> dict[str, float]:
    player, is_false = run.player(2), False
    users, rewards = claims_logs.visits(run.rng)
    for step in range(run.steps(100)):
        player.now, part = step + 0.5, slice(200 * step, 200 * step + 200)
        player.draw(Requests(200, keys=users[part].tolist()))
        player.reward(rewards[part])
        summary = player.summary() or {}
        is_false |= summary["ahead"] is not None or not holds(summary["gain"], 0)
    return {"false": is_false}


def power(run: Run) -> dict[str, float]:
    """20,000 users a day for 28 days, evenly split."""
    traffic = _Counted(run.player(4, step_seconds=43_200, table=SHADOW))
    named = False
    for _ in range(run.steps(56)):
        traffic.hold([0.033, 0.03, 0.03, 0.027], 1, trials=10_000)
        named |= read(traffic)["winner"] == arm_name(0)
    counts, sums, _ = np.moveaxis(traffic.tallies, 1, 0)
    by_z = claims_logs.z_test(counts.sum(axis=0), sums.sum(axis=0)) == 0
    by_log = claims_logs.of_tallies(counts, sums, 43_200)["winner"] == arm_name(0)
    return {"winner": named, "log": by_log, "winner peer": by_z, "log peer": by_z}


def gain_width(run: Run) -> dict[str, float]:
    """The peer is a z-interval of the gain by inverse probability weighting, of the same trials."""
    figures, held = {}, []
    for name in SERIES:
        levels = read_series(run.options.data, name)[: run.steps(2000)]
        traffic = _Counted(run.player(levels.shape[1]))
        trace = traffic.play(levels)
        counts, won, _ = np.moveaxis(traffic.tallies, 1, 0)
        factors, trials = 1 - 1 / levels.shape[1] / trace.weights, counts.sum()
        variance = (factors**2 * won).sum() / trials - ((factors * won).sum() / trials) ** 2
        gain = read(traffic)["gain"]
        figures[name] = gain["high"] - gain["low"] if gain else 2.0
        figures[f"{name} peer"] = 2 * 1.96 * np.sqrt(variance / trials)
        held.append(holds(gain, trace.earned.mean() - levels.mean()))
    return figures | {"covered": fmean(held)}


class _Watched(Limit):
    """It adds up what a request to each arm would have met, at the load that there was."""

    def __init__(self, limit: Limit, arms: int) -> None:
        self.limit, self.served, self.total = limit, np.ones(arms), np.zeros(arms)

    def serve(self, now: float, counts: Ints, levels: Floats) -> Ints:
        served = self.limit.serve(now, counts, levels)
        self.served = np.where(counts > 0, served / np.maximum(1, counts), self.served)
        self.total = self.total + counts.sum() * self.served * levels
        return served


def _kind(world: RandomWorld) -> str:
    return (
        "load" if world.limit or world.slopes is not None else "delay" if world.delay else "plain"
    )


def random_world(kind: str, run: Run) -> dict[str, float]:
    """A world of the generator's, with load, or else with delay, or else with neither.

    The truth is that of all requests so far. Results may be on their way, so that of any step
    within the longest delay will do. The gain's is over an even split, played in the same world.
    """
    seeds = count(1000 * run.seed)
    world = next(w for seed in seeds if _kind(w := generate(seed, run.steps(800))) == kind)
    arms, scale = world.levels.shape[1], world.payout.scale
    levels = world.levels[: max(100, _MOST_ARM_STEPS // arms)]
    is_binary, limit = world.payout == SUCCESSES, world.limit and _Watched(world.limit(), arms)
    player = run.player(
        arms, step_seconds=world.step_seconds, is_binary=is_binary, table=world.table
    )
    traffic = Traffic(player, world.payout, limit=limit, slopes=world.slopes, delay=world.delay)
    even = Traffic(claims_logs.even(arms), limit=world.limit and world.limit(), slopes=world.slopes)
    gains = -even.play(levels, world.trials[: len(levels)], world.parts).earned
    truths: deque[Floats] = deque(maxlen=2 + (int(world.delay.lags.max()) if world.delay else 0))
    truths.append(np.append(scale * levels[0], 0))
    sums, requests, held, false = np.zeros(arms + 1), 0, np.ones(arms + 1, bool), set()
    summary: dict[str, Any] = {"ahead": None}
    has_moved = False
    for row, size, gain in zip(levels, world.trials.tolist(), gains, strict=False):
        trace = traffic.play(row[None], size, world.parts)
        if not size:
            continue
        met = row if world.slopes is None else row * (1 - world.slopes * trace.weights[0])
        # Two plays of an even split differ by luck alone, which is no gain.
        has_moved |= np.ptp(trace.weights[0]) > 1e-9
        sums += size * np.append(met, has_moved * (trace.earned[0] + gain))
        requests += size
        truths.append(scale * np.append(limit.total if limit else sums[:-1], sums[-1]) / requests)
        least, most, summary = (
            np.min(truths, axis=0),
            np.max(truths, axis=0),
            read(traffic, world.parts),
        )
        held &= [*map(holds, [*summary["arms"].values(), summary["gain"]], least, most)]
        best = {arm_name(arm) for arm in np.flatnonzero(most[:-1] >= least[:-1].max() - 1e-12)}
        false |= {claim for claim in ("ahead", "winner") if summary[claim] not in {None, *best}}
    figures = {"means": held[:-1].mean(), "gain": held[-1], "named": summary["ahead"] is not None}
    return figures | {claim: claim in false for claim in ("ahead", "winner")}
