"""Worlds of single requests, which have keys, eligible arms or several slots."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.gauntlet.family import Measure, Run, Table, World
from benchmarks.gauntlet.players import Floats, Ints, Keyless, Player, Requests, arm_name
from benchmarks.gauntlet.rivals import FixedOrder, Thompson
from benchmarks.gauntlet.traffic import Traffic

PARTS = 10
"""How often in a step results come, where an arm dies."""


def moments(player: Player, steps: int, parts: int = 1) -> Iterator[int]:
    """Moves the player's time through the next steps, and counts the parts."""
    start = math.ceil(player.now)
    for part in range(steps * parts):
        player.now = start + (part + 0.5) / parts
        yield part


def serve(run: Run, player: Player, requests: Requests, chances: Floats) -> Ints:
    arms = player.draw(requests)
    player.reward((run.rng.random(arms.shape) < chances[arms]).astype(float))
    return arms


def second_choice(run: Run) -> dict[str, float]:
    player, chances = run.player(3), np.array([0.99, 0.90, 0.10])
    Traffic(player).hold(chances, run.steps(600))
    requests = Requests(200, eligible=[1, 2])
    arms = [serve(run, player, requests, chances) for _ in moments(player, run.steps(60))]
    return {"share": np.mean(np.equal(arms, 1))}


def retry(run: Run) -> dict[str, float]:
    player, chances = run.player(5), np.array([0.999, 0.993, 0.985, 0.95, 0.90])
    Traffic(player).hold(chances, run.steps(300))
    chances[0], failed = 0, []
    for _ in moments(player, run.steps(120), PARTS):
        arms = player.draw(Requests(200 // PARTS, slots=2))
        rewards = (run.rng.random(arms.shape) < chances[arms]).astype(float)
        rewards[rewards[:, 0] == 1, 1] = np.nan
        player.reward(rewards)
        failed.append((1 - chances[arms]).prod(1).mean())
    return {"failed": np.mean(failed)}


def headlines(run: Run) -> dict[str, float]:
    live, steps, minutes = 30, run.steps(144), 5
    items = live + steps * minutes // 12 + 1
    born, appeal = 12 * (np.arange(items) - live + 1), run.rng.uniform(0.01, 0.05, items)
    table = {"arms": [arm_name(item) for item in range(live)], "new_arms": True}
    player, clicked = run.player(items, step_seconds=60 * minutes, table=table), []
    for step in moments(player, steps):
        oldest = step * minutes // 12
        chances = appeal * 0.5 ** ((step * minutes - born) / 180)
        views = Requests(1000, slots=3, eligible=range(oldest, oldest + live))
        clicked.append(chances[serve(run, player, views, chances)].mean())
    return {"clicked": np.mean(clicked[steps // 6 :])}


def sessions(run: Run) -> dict[str, float]:
    player, length, seats = run.player(2), run.steps(60), np.arange(200)
    seen: dict[int, list[int]] = {}
    for step in moments(player, run.steps(480)):
        keys = (seats + len(seats) * ((step + seats) // length)).tolist()
        arms = serve(run, player, Requests(len(keys), keys=keys), np.array([0.9, 0.9]))
        for key, arm in zip(keys, arms[:, 0].tolist(), strict=True):
            seen.setdefault(key, []).append(arm)
    whole = [arms for arms in seen.values() if len(arms) == length]
    return {"moved": np.mean([len(set(arms)) > 1 for arms in whole])}


def tenants(run: Run) -> dict[str, float]:
    player, chances, steps = run.player(3), np.array([0.99, 0.95, 0.90]), run.steps(120)
    Traffic(player).hold(chances, run.steps(120))
    keys = run.rng.choice(10**6, 200, replace=False).reshape(PARTS, -1)
    chances[0], sent = 0, np.zeros(keys.shape)
    for part in moments(player, steps, PARTS):
        requests = Requests(keys.shape[1], keys=keys[part % PARTS].tolist())
        sent[part % PARTS] += serve(run, player, requests, chances)[:, 0] == 0
    return {"worst": sent.max() / steps}


FAMILY = Table(
    "requests",
    "Keys, eligible arms and several slots",
    [
        World(
            "second-choice",
            second_choice,
            [Measure("share", "Share of the 0.90 arm", ".1%", least=0.95)],
            {"a fixed order": partial(FixedOrder, [0, 1, 2])},
        ),
        World(
            "retry",
            retry,
            [Measure("failed", "Requests that fail twice", ".3%", most=0.0005)],
            {"a fixed order of the living": partial(FixedOrder, [1, 2, 3, 4])},
        ),
        World(
            "headlines",
            headlines,
            [Measure("clicked", "Slots that are clicked", ".2%", least=0.0306)],
            {"Thompson less 5% a step": partial(Thompson, steps=math.log(0.5, 0.95), events=0)},
            seed_share=1 / 4,
        ),
        World("sessions", sessions, [Measure("moved", "Keys that change arm", ".1%", most=0.1)]),
        World(
            "tenants",
            tenants,
            [Measure("worst", "The worst tenant's share on the dead arm", ".1%", most=0.05)],
            {"the agent without keys": Keyless},
        ),
    ],
)
