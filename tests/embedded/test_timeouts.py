"""The worse arm's failures are timeouts, so its newest results are all successes."""

import heapq
import random
from statistics import fmean

from stream_agent.embedded import Agent
from stream_agent.policies import Trials
from stream_agent.stats.evidence import Evidence

CHANCES, TIMEOUT, RATE = {"x": 0.85, "y": 0.9}, 30, 20


def test_it_loses_its_traffic_and_its_interval_allows_for_the_timeouts_to_come():
    rng, now, due, played, looks = random.Random(1), [1.8e9], [], [], []
    with Agent({"experiments": {"e": {"arms": list(CHANCES)}}}, clock=lambda: now[0], seed=1) as a:
        for number in range(RATE * 400):
            now[0] += 1 / RATE
            while due and due[0][0] <= now[0]:
                a.reward(*heapq.heappop(due)[2:])
            decision = a.decision("e", "x")
            is_good = rng.random() < CHANCES[decision.arm]
            seconds = TIMEOUT if decision.arm == "x" and not is_good else 0.2
            heapq.heappush(due, (now[0] + seconds, number, decision, is_good))
            played.append(decision.arm == "x")
            if number % (10 * RATE) == 0 and number > (TIMEOUT + 5) * RATE:
                looks.append(a.summary("e"))

    assert fmean(played[RATE * 150 :]) < 0.25
    assert all(each["arms"]["x"]["low"] <= 0.85 and each["ahead"] != "x" for each in looks)


def test_a_late_amendment_is_allowed_for_once_even_before_its_arm_has_a_trial(caplog):
    now = [1.8e9]
    with Agent({"experiments": {"e": {"arms": list(CHANCES)}}}, clock=lambda: now[0], seed=1) as a:
        decision = a.decision("e", "x")
        for second in range(8):
            now[0] += 1
            a.decision("e", "x")
            if second == 4:
                a.amend(decision, 1)
        assert a.summary("e")["arms"][decision.arm]["pulls"] == 0
    assert "failed" not in caplog.text

    evidence = Evidence()
    for trials in Trials("x", 10, 0.0, 0.0, 0.5), Trials("x", 0, 1.0, 1.0, 0.5):
        evidence.add([trials], ("x", "y"), {}, {}, {})
    evidence.note_age([trials], 30.0)
    assert evidence.rewards["x"].late == 0  # The engine has noted it as it came.
