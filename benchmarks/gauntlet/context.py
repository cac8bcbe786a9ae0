"""The tables of requests with context, played one request at a time and 100 to a step."""

from functools import partial

import numpy as np

from benchmarks.context.cases import build
from benchmarks.gauntlet.family import Measure, Run, Table, World
from benchmarks.gauntlet.players import Requests
from benchmarks.gauntlet.rivals import FixedOrder
from benchmarks.gauntlet.single_requests import moments

_ROWS = 100


def play(name: str, run: Run) -> dict[str, float]:
    case = build(name, run.seed, run.options.data)
    player = run.player(
        len(case.space.names),
        is_binary=bool(np.isin(case.rewards, (0, 1)).all()),
        table={"context": dict(case.space.features)},
    )
    earned: list[float] = []
    for step in moments(player, run.steps(-(-len(case.contexts) // _ROWS))):
        rows = slice(step * _ROWS, (step + 1) * _ROWS)
        contexts = case.contexts[rows]
        arms = player.draw(Requests(len(contexts), contexts=contexts))
        player.reward(np.take_along_axis(case.rewards[rows], arms, 1))
        earned.extend(np.take_along_axis(case.means[rows], arms, 1)[:, 0])
    mean = np.mean(earned)
    return {"earned": mean, "regret": case.means[: len(earned)].max(1).mean() - mean}


def _made_up(name: str, most: float) -> World:
    """Each seed draws a world with a mean of its own, so the target is on the regret."""
    measures = [Measure("regret", "Regret", ".4f", most=most), Measure("earned", "Mean reward")]
    return World(name, partial(play, name), measures, seed_share=1 / 2)


def _real(name: str, case: str, least: float, **more: object) -> World:
    measures = [Measure("earned", "Mean reward", ".4f", least=least)]
    return World(name, partial(play, case), measures, **more)


FAMILY = Table(
    "context",
    "Context",
    [
        _real(
            "weak-context",
            "flights_by_carrier",
            0.799,
            plain={"the best fixed arm": partial(FixedOrder, [1])},
            files=["flights_by_carrier.csv"],
        ),
        _real("mmlu-routing", "mmlu_routing", 0.699, files=["mmlu_routing.csv"]),
        _real("digits", "digits", 0.735, package="sklearn"),
        _made_up("segments", 0.018),
        _made_up("incidents", 0.020),
        _made_up("interaction", 0.025),
    ],
)
