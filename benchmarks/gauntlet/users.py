"""Worlds in which users return, and their results come days later."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gauntlet.family import AGENT, Measure, Run, Table, World
from benchmarks.gauntlet.players import Setup
from benchmarks.gauntlet.routers import Gateway

HOUR, DAY, USERS_A_DAY = 3600, 86_400, 20_000
RATES, DELAYS = np.array([0.03, 0.03, 0.027, 0.033]), HOUR * np.array([24, 24, 1, 36])
BOUGHT = {"maximize": "bought", "metrics": {"bought": {"window": "7d", "once": True}}}


class Even:
    """A shop that splits its users evenly. `now` is in seconds, and the world moves it."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.now, self.rng = setup, 0.0, np.random.default_rng(setup.seed + 1)

    def show(self, users: range) -> list[int]:
        return [user % self.setup.arms for user in users]

    def track(self, user: int, metric: str) -> None:
        pass

    def summary(self) -> dict[str, Any]:
        return {"winner": None, "arms": {}}

    def finish(self) -> None:
        pass


class Cohorts(Even):
    """Thompson sampling on the users who came at least so many days ago."""

    def __init__(self, setup: Setup, days: float) -> None:
        super().__init__(setup)
        self.age, self.arms, self.bought, self.ends = days * DAY, [], [], []

    def show(self, users: range) -> list[int]:
        ripe = max((end for time, end in self.ends if time <= self.now - self.age), default=0)
        if not self.ends or self.now - self.ends[-1][0] >= 6 * HOUR:
            self.ends.append((self.now, len(self.arms)))
            arms, size = np.array(self.arms[:ripe], int), self.setup.arms
            self.wins = np.bincount(arms[[user for user in self.bought if user < ripe]], None, size)
            self.losses = np.bincount(arms, None, size) - self.wins
        draws = self.rng.beta(1 + self.wins, 1 + self.losses, (len(users), self.setup.arms))
        self.arms += (shown := draws.argmax(1).tolist())
        return shown

    def track(self, user: int, metric: str) -> None:
        self.bought.append(user)


class Shop(Gateway):
    def show(self, users: range) -> list[int]:
        agent, shown = self.agent, []
        for user in users:
            agent.expose(decision := agent.decision("e", self.names[0], key=user))
            shown.append(self.names.index(decision.arm))
        return shown

    def track(self, user: int, metric: str) -> None:
        self.agent.track("e", user, {metric: 1.0})

    def summary(self) -> dict[str, Any]:
        return self.agent.summary("e")


class Shopped(World):
    def players(self) -> dict[str, Any]:
        return {AGENT: Shop, **self.plain}


def visits(
    run: Run, shop: Any, hours: int, gap: int, **results: Any
) -> Iterator[tuple[Any, float]]:
    """The arms of the users who come every `gap` seconds, and the swing of that time.

    Each of `results` is a metric, with each arm's rate and mean delay.
    """
    due = defaultdict(list)
    for tick in range(run.steps(hours) * HOUR // gap):
        shop.now, swing = tick * gap, 1 + 0.2 * math.sin(2 * math.pi * tick * gap / (7 * DAY))
        users = range(tick * gap * USERS_A_DAY // DAY, (tick + 1) * gap * USERS_A_DAY // DAY)
        arms = np.array(shop.show(users), int)
        for metric, (rates, delays) in results.items():
            for place in np.flatnonzero(run.rng.random(len(arms)) < swing * rates[arms]).tolist():
                wait = int(run.rng.exponential(delays[arms[place]]) / gap + 0.5)
                due[tick + wait].append((users[place], metric))
        for each in due.pop(tick, ()):
            shop.track(*each)
        yield arms, swing


def checkout(run: Run, *, step: int, gap: int) -> dict[str, float]:
    shop, earned, users, down = run.player(4, table=BOUGHT, step_seconds=step), 0.0, 0, set()
    for arms, swing in visits(run, shop, 28 * 24, gap, bought=(RATES, DELAYS)):
        earned, users = earned + swing * RATES[arms].sum(), users + len(arms)
        if shop.now % (6 * HOUR) == 0:
            down |= {arm for arm, each in shop.summary()["arms"].items() if each["down"]}
    return {"rate": earned / users, "down": len(down)}


def silence(run: Run) -> dict[str, float]:
    """With no window: the shop reports a purchase when it comes, and 0 after three days."""
    shop, due, down = run.player(4, step_seconds=HOUR), defaultdict(list), set()
    rates = []
    for hour in range(run.steps(28 * 24)):
        shop.now, shares = hour * HOUR, shop.weigh()
        swing = 1 + 0.2 * math.sin(2 * math.pi * hour / 168)
        rates.append(swing * shares.dot(RATES))
        for arm, count in enumerate(run.rng.multinomial(USERS_A_DAY // 24, shares).tolist()):
            if count:
                waits = run.rng.exponential(
                    DELAYS[arm], run.rng.binomial(count, swing * RATES[arm])
                )
                receipt, hours = shop.play(arm, shares[arm]), waits[waits < 3 * DAY] // HOUR
                for wait in hours.tolist():
                    due[hour + wait].append((receipt, 1, 1))
                due[hour + 72].append((receipt, count - len(hours), 0))
        for tally in due.pop(hour, ()):
            shop.agent.tally(*tally)
        down |= {arm for arm, each in shop.summary()["arms"].items() if each["down"]}
    return {"rate": np.mean(rates), "down": len(down)}


def returning(run: Run) -> dict[str, float]:
    shop, cookies, seen = run.player(4, table=BOUGHT), {}, defaultdict(set)
    for visit in range(run.steps(7 * 500)):
        shop.now, user = visit * DAY / 500, visit % 500
        decision = shop.agent.decision("e", shop.names[0], key=user, keep=cookies.get(user))
        shop.agent.expose(decision)
        cookies[user] = decision.token
        seen[user].add(decision.arm)
        if run.rng.random() < RATES[shop.names.index(decision.arm)]:
            shop.track(user, "bought")
    switched = sum(len(arms) > 1 for arms in seen.values())
    assert switched == shop.summary()["join"]["switched"]
    return {"switched": switched / len(seen)}


def errors(run: Run) -> dict[str, float]:
    """The last of three pages sells half as much again, with errors for 4% of users, not 2%."""
    metrics = {"bought": {"window": "1d", "once": True}, "errors": {"window": "1h"}}
    table = BOUGHT | {"metrics": metrics, "constraints": ["errors <= 1.2 * baseline"]}
    shop = run.player(3, table=table | {"verdict": {"days": 1}}, step_seconds=600)
    bought = np.array([0.03, 0.03, 0.045]), np.full(3, 2 * HOUR)
    failed, shares, wins = (np.array([0.02, 0.02, 0.04]), np.full(3, 60)), [], False
    for arms, _ in visits(run, shop, 72, 600, bought=bought, errors=failed):
        shares.append(np.mean(arms == 2))
        wins |= shop.now % HOUR == 0 and shop.summary()["winner"] == shop.names[2]
    return {"share": np.mean(shares[len(shares) // 3 :]), "wins": wins}


_EARNS = Measure("rate", "Users who buy", ".2%", least=0.032)
_BUY = Measure("rate", "Users who buy", ".2%")
_DOWN = Measure("down", "Pages ever shown as down", ".0f", most=0, over=max)
_PLAIN = {
    "an even split": Even,
    "Thompson on all users": partial(Cohorts, days=0),
    "on cohorts five days old": partial(Cohorts, days=5),
}

FAMILY = Table(
    "users",
    "Users",
    [
        Shopped(
            "checkout",
            partial(checkout, step=HOUR, gap=HOUR),
            [_EARNS, _DOWN],
            _PLAIN,
            seed_share=0.1,
        ),
        Shopped(
            "checkout-seconds",
            partial(checkout, step=1, gap=300),
            [_EARNS, _DOWN],
            seed_share=0.05,
        ),
        Shopped("silence", silence, [_BUY, _DOWN], seed_share=0.1),
        Shopped(
            "returning",
            returning,
            [Measure("switched", "Users who see a second page", ".0%", most=0, over=max)],
            seed_share=0.05,
        ),
        Shopped(
            "errors",
            errors,
            [
                Measure("share", "Its share of users on days 2 and 3", ".1%", most=0.05),
                Measure("wins", "Runs in which it ever wins", ".0%", most=0),
            ],
            seed_share=0.2,
        ),
    ],
)
