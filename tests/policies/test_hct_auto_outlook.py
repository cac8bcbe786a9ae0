"""hct-auto where results are few or late."""

import numpy as np
import pytest

from stream_agent.policies.base import Measured, Preview
from stream_agent.policies.hct_auto.evidence import Comparisons
from stream_agent.policies.hct_auto.memory import CurveMemory, Finding
from stream_agent.policies.spaces import Box, Parameter
from tests.policies.test_hct_auto import start

FROM_THE_MIDDLE = Box({"x": Parameter(min=0, max=1, start=0.5)})


def test_it_waits_for_its_first_results_at_the_start():
    agent = start(FROM_THE_MIDDLE)
    played = [agent.choose().arm["x"] for _ in range(1000)]
    assert len(set(played[:6])) == 6
    assert set(played[6:]) == {0.5}


def test_previews_move_the_best_but_no_figure_and_leave_no_trace():
    """The previews favour high settings, and the rewards that close the steps favour low ones."""
    agent, opened, wobble = start(FROM_THE_MIDDLE), [], [0.01, -0.01, 0]

    def step(number):
        if agent.wants_previews:
            agent.preview([Preview(c.ticket, c.arm["x"] + luck, 100, 0.5) for c, luck in opened])
        opened.append((agent.choose(), wobble[number % 3]))
        if len(opened) > 60:
            choice, luck = opened.pop(0)
            agent.learn_many(choice, 1 - choice.arm["x"] + luck, 100)

    for number in range(60):
        step(number)
    assert agent.best()["x"] > 0.8
    assert agent.report().gain is None
    assert {leaf.mean for leaf in agent.report().leaves} == {None}

    for number in range(60, 800):
        step(number)
    assert agent.best()["x"] < 0.1
    assert agent.report().gain[0] == pytest.approx(0.5 - agent.best()["x"], abs=0.05)


def test_lucky_probes_do_not_walk_the_best_downhill():
    """The few who see a higher setting happen to pay more, though the rest then pay far less."""
    agent = start(Box({"x": Parameter(min=0, max=1, step=0.1, start=0.2, max_change=0.1)}))
    agent.pair(True)
    rng, bests = np.random.default_rng(0), []
    for _ in range(300):
        choice = agent.choose()
        bests.append(best := agent.best()["x"])
        level = 0.8 - abs(best - 0.2) + rng.normal(0, 0.003)
        if choice.reason == "explore":
            probe = level + 0.2 * (choice.arm["x"] - best) + rng.normal(0, 0.03)
            agent.learn_pair(choice, Measured(probe, 10), Measured(level, 1000))
        else:
            agent.learn_many(choice, level, 1000)
    assert max(bests) > 0.25
    assert np.mean(bests[100:]) < 0.3


@pytest.mark.parametrize("has_alarm", [False, True])
@pytest.mark.parametrize(
    ("swing", "is_clear", "is_believed"), [(1, True, True), (1, False, False), (9, False, True)]
)
def test_a_change_needs_more_evidence_while_noise_hides_the_curve(
    has_alarm, swing, is_clear, is_believed
):
    memory = CurveMemory()
    for step in range(10, 310, 10):
        if step == 160 and has_alarm:
            memory.suspect(155, cost=0)
        gap = swing * (155 - step) / 145
        memory.add(Finding(step, Comparisons.of_rows(np.array([[1, -1, gap]]))))
    for _ in range(3):
        memory.review(300, np.eye(2), 1.0, is_clear)
    assert (memory.age(300) < 300) == is_believed
