"""A search steers by the orders that have come, before their windows close."""

import random

import pytest

from stream_agent.embedded import Agent
from stream_agent.engine.one_arm.delays import AGES, projections
from stream_agent.engine.steps import Young
from tests.embedded.support import Clock


def test_a_young_step_is_projected_by_the_growth_of_older_ones_whatever_they_earn():
    def step(mean, ages):
        return Young(10, dict.fromkeys(range(min(ages + 1, AGES)), 10 * mean / AGES)), ages

    steps = [step(-3, AGES + 5)] * 200 + [step(1, 12), step(7, 6), step(5, 2), (Young(), 9)]
    *_, closed, half, quarter, too_young, empty = projections(steps)

    assert closed == pytest.approx((-3, 1))
    assert half == pytest.approx((1, 0.5), rel=0.01)
    assert quarter == pytest.approx((7, 0.25), rel=0.01)
    assert too_young is empty is None
    assert projections([(Young(10), 12)]) == [None]


def prices(table, sign, state=None):
    """The best at each hour of the first window. With `state`, the agent restarts every hour."""
    price = {"min": 0, "max": 40, "start": 8}
    table = table | {"parameters": {"price": price}, "metrics": {"y": {"window": "72h"}}}
    table |= {"step": {"seconds": 3600}}
    clock, luck, due, bests, agent = Clock(), random.Random(1), [], [], None
    for hour in range(50):
        agent = agent or Agent({"experiments": {"e": table}}, clock=clock, state=state, seed=1)
        for user, amount in due:
            agent.track("e", user, {"y": amount})
        due.clear()
        for user in range(20 * hour, 20 * hour + 20):
            agent.expose(decision := agent.decision("e", {"price": 8}, key=user))
            due.append((user, sign * (decision.arm["price"] + luck.random())))
        bests.append(decision.best["price"])
        summary = agent.summary("e")
        assert summary["gain"] is None
        if state:
            agent.close()
            agent = None
        clock.now += 3600
    if agent:
        agent.close()
    return bests


@pytest.mark.parametrize(
    ("table", "sign"),
    [
        ({"maximize": "y"}, 1),
        ({"minimize": "y"}, -1),
        ({"maximize": "3 - 2 * y"}, -1),
        ({"maximize": "y", "guard": {"probe_share": 0.5}}, 1),
    ],
)
def test_the_best_price_is_found_before_any_window_closes(table, sign):
    assert prices(table, sign)[-1] > 30


def test_restarts_lose_nothing_of_open_steps(tmp_path):
    assert prices({"maximize": "y"}, 1, tmp_path / "state") == prices({"maximize": "y"}, 1)
