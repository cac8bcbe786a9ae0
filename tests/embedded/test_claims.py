"""What a live experiment claims, in worlds whose truth is known."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from stream_agent.embedded import Agent
from stream_agent.policies.registry import policy_class
from stream_agent.policies.weights import Split
from tests.embedded.support import Clock


class Live:
    def __init__(self, seed=0, arms="ab", state=None, **table):
        self.clock, self.rng = Clock(), np.random.default_rng(seed)
        self.seconds = table.get("step", {}).get("seconds", 1)
        self.tables = {"experiments": {"e": {"arms": list(arms), **table}}}
        self.agent = Agent(self.tables, clock=self.clock, seed=seed, state=state)

    def play(self, steps, rates, trials=200, pays=1.0, silent=None):
        """`silent` has, for some arms, the share of their failures that is never reported."""
        for _ in range(steps):
            self.clock.now += self.seconds
            weights = self.agent.decision("e", "a").weights
            shares = np.array(list(weights.values())) / sum(weights.values())
            for arm, count in zip(weights, self.rng.multinomial(trials, shares), strict=True):
                won = self.rng.binomial(count, rates[arm])
                count -= self.rng.binomial(count - won, (silent or {}).get(arm, 0))
                if count:
                    played = self.agent.played("e", arm, probability=weights[arm])
                    self.agent.tally(played, int(count), won * pays, won * pays**2)
        return self.agent.summary("e")


def holds(found, truth, width):
    return found["low"] <= truth <= found["high"] < found["low"] + width


@pytest.mark.parametrize("by_token", [False, True])
def test_users_who_return_count_as_few(by_token):
    """40 users, each of whom always buys or never does, make 8,000 visits."""
    widths = {}
    for is_keyed in True, False:
        live, luck = Live(rollout=0), random.Random(0)
        for _ in range(8000):
            live.clock.now += 0.005
            user = luck.randrange(40)
            decision = live.agent.decision("e", "a", key=user if is_keyed else None)
            live.agent.reward(decision.token if by_token else decision, user % 2)
        arm = live.agent.summary("e")["arms"]["a"]
        assert arm["low"] < 0.5 < arm["high"]
        widths[is_keyed] = arm["high"] - arm["low"]
    assert widths[True] > 7 * widths[False]


def test_an_arm_is_ahead_within_minutes_and_wins_only_after_a_week():
    live, rates = Live(step={"seconds": 3600}, rollout=0, control="b"), {"a": 0.55, "b": 0.5}
    summary = live.play(6 * 24, rates)
    assert (summary["ahead"], summary["winner"]) == ("a", None)
    assert "2 more days" in summary["answer"]
    summary = live.play(2 * 24, rates)
    assert summary["winner"] == "a" and summary["answer"].startswith("a wins")
    lift = summary["arms"]["a"]["lift"]
    assert holds(lift["absolute"], 0.05, 0.04) and holds(lift["relative"], 0.1, 0.08)
    assert summary["arms"]["b"]["lift"] is None


def test_a_lead_that_comes_from_two_days_makes_no_winner():
    live = Live(step={"seconds": 6 * 3600}, rollout=0)
    for rate in 0.5, 0.5, 0.7, 0.7, 0.45, 0.5, 0.5, 0.45, 0.5, 0.5:
        summary = live.play(4, {"a": rate, "b": 0.5}, trials=5000)
        assert summary["winner"] is None
    assert summary["ahead"] == "a" and "not been steady enough" in summary["answer"]


@pytest.mark.parametrize(("leads", "winner"), [("88228822888", None), ("82828282888", "a")])
def test_daily_leads_that_may_be_a_slow_swing_make_no_winner(leads, winner):
    live = Live(step={"seconds": 86_400}, rollout=0)
    for points in map(int, leads):
        for arm, total in ("a", 10_000 + 200 * points), ("b", 10_000):
            live.agent.tally(live.agent.played("e", arm, probability=0.5), 20_000, total)
        live.clock.now += 86_400
    summary = live.agent.summary("e")
    assert (summary["ahead"], summary["winner"]) == ("a", winner)


def test_no_figure_depends_on_a_range_that_holds_the_data():
    figures = []
    for most in 200, 1e6:
        live = Live(rollout=0, reward={"max": most})
        arm = live.play(100, {"a": 0.03, "b": 0.03}, pays=160)["arms"]["a"]
        figures.append([arm[key] for key in ("mean", "low", "high")])
        assert holds(arm, 4.8, 2)
    assert figures[0] == pytest.approx(figures[1], rel=0.005)


def test_one_wrong_probability_moves_nothing():
    live, rates = Live(rollout=0.5), {"a": 0.95, "b": 0.9}
    before = live.play(100, rates, trials=3000)
    live.agent.reward(live.agent.played("e", "a", probability=1e-6), 0)
    after = live.play(2, rates)
    assert after["gain"] == pytest.approx(before["gain"], abs=1e-4)
    assert holds(after["arms"]["a"], 0.95, 0.005)


def test_a_gain_is_not_certain_before_any_reward_differs():
    live = Live(baseline="a")
    assert holds(live.play(3, {"a": 0, "b": 0})["gain"], 0.005, 0.2)


def test_an_arm_that_hides_failures_raises_an_alarm_and_does_not_profit(tmp_path, caplog):
    live, rates = Live(state=tmp_path / "state"), {"a": 0.1, "b": 0.09}
    summary = live.play(900, rates, silent={"b": 0.3})
    assert [(each["cause"], each["arm"]) for each in summary["alarms"]] == [("lost_results", "b")]
    assert summary["ahead"] is summary["gain"] is summary["arms"]["b"]["mean"] is None
    assert summary["weights"]["b"] < 0.5 and summary["answer"].startswith("Choose no arm")
    assert caplog.text.count("raises the alarm lost_results") == 1

    live.agent.close()
    live.agent = Agent(live.tables, clock=live.clock, state=tmp_path / "state")
    assert live.agent.summary("e")["alarms"] == summary["alarms"]
    assert not live.play(600, rates, trials=2000)["alarms"]
    live.agent.close()


@pytest.mark.parametrize(("amount", "rejected"), [(5000, 1), (50, 0)])
def test_an_amendment_beyond_a_steps_trials_is_rejected(amount, rejected):
    live = Live()
    live.play(300, {"a": 0.9, "b": 0.8})
    live.agent.tally(live.agent.played("e", "a"), 0, amount)
    live.agent.flush()
    assert live.agent.health().rewards_rejected == rejected


def test_an_arm_that_converts_late_is_not_behind_for_it():
    """Trials are reported as 0, and their conversions follow after 1 step or after 40."""
    live, due = Live(rollout=0), {}
    for step in range(400):
        live.clock.now += 1
        for arm, rate, lags in ("a", 0.5, [1, 1]), ("b", 0.52, [1, 40]):
            live.agent.tally(played := live.agent.played("e", arm, probability=0.5), 1000, 0)
            for lag in lags:
                due.setdefault(step + lag, []).append((played, 0, 500 * rate))
        for amendment in due.pop(step, ()):
            live.agent.tally(*amendment)
        if step >= 60:
            assert live.agent.summary("e")["ahead"] != "a"


def test_an_arm_that_depends_on_its_load_withholds_the_gain(monkeypatch):
    live, rates = Live(), {"a": 0.9, "b": 0.8}
    assert live.play(50, rates)["gain"]
    kind = policy_class("split")
    split = kind.split
    with monkeypatch.context() as patch:
        patch.setattr(kind, "split", lambda *a, **k: replace(split(*a, **k), load_bound=("a",)))
        summary = live.play(5, rates)
    assert [each["cause"] for each in summary["alarms"]] == ["load_dependent"]
    assert summary["gain"] is None
    assert live.play(50, rates)["gain"]


@pytest.mark.parametrize("told", [{"slopes": {"a": 0.15}}, {"load_bound": ("a",)}])
def test_the_gain_allows_for_what_the_baselines_shares_would_have_paid(monkeypatch, told):
    """a pays 0.9 at a half of the traffic, and 0.74 at 90%. b always pays 0.6."""
    kind, live = policy_class("split"), Live()
    for said, steps in (told, 50), ({}, 1):
        proposal = Split({"a": 0.9, "b": 0.1}, **said)
        monkeypatch.setattr(kind, "split", lambda *_, proposal=proposal: proposal)
        for _ in range(steps):
            live.clock.now += 1
            for arm, count, total in ("a", 9000, 6660), ("b", 1000, 600):
                played = live.agent.played("e", arm, probability=count / 10_000)
                live.agent.tally(played, count, total)
    live.clock.now += 1
    assert holds(live.agent.summary("e")["gain"], 0.726 - 0.75, 0.35)


def visit(live, users, rates, probability):
    """Each user of each arm makes 50 visits, of which that share succeeds."""
    live.clock.now += 1
    for arm in "ab":
        for user in users[arm]:
            played = live.agent.played("e", arm, probability=probability[arm], key=user)
            live.agent.tally(played, 50, round(50 * rates(user)))
    live.clock.now += 1
    return live.agent.summary("e")


def test_a_few_users_who_are_alike_by_luck_put_no_arm_behind():
    """Users succeed at 10% or at 70%. The five that b's small share holds are all at 10%."""
    live, users = Live(), {"a": range(245), "b": range(300, 310, 2)}
    for _ in range(20):
        summary = visit(live, users, lambda user: 0.1 + 0.6 * (user % 2), {"a": 0.98, "b": 0.02})
    assert summary["ahead"] is None and summary["arms"]["b"]["high"] > 0.4
    assert summary["gain"]["low"] < 0 < summary["gain"]["high"]


def test_a_frequent_user_makes_no_gain_of_weights_that_are_all_but_the_baseline():
    """One user makes half of the visits and always succeeds. The others succeed at 20%."""
    live, users = Live(), {"a": [0] * 100 + [*range(1, 51)], "b": range(51, 101)}
    for _ in range(3):
        summary = visit(live, users, lambda user: 0.2 if user else 1, {"a": 0.505, "b": 0.495})
    assert summary["gain"]["low"] < 0 < summary["gain"]["high"]


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_a_mean_holds_from_the_first_step_though_all_that_is_paid_comes_late(goal):
    """Half of a step's trials are reported a step late, with the first of what it paid."""
    live, due = Live(rollout=0, reward={"goal": goal}), {}
    for step in range(120):
        live.clock.now += 1
        for arm in "ab":
            live.agent.tally(played := live.agent.played("e", arm, probability=0.5), 500, 0)
            for lag, count, total in (1, 500, 0), (1, 0, 100), (5, 0, 400):
                due.setdefault(step + lag, []).append((played, count, total))
        for tally in due.pop(step, ()):
            live.agent.tally(*tally)
        arm = live.agent.summary("e")["arms"]["a"]
        assert arm["low"] <= 0.5 <= arm["high"], step
    assert holds(arm, 0.5, 0.1)


def test_an_arm_that_has_not_paid_for_an_hour_is_said_to_pay_little():
    live = Live(step={"seconds": 600})
    assert live.play(8, {"a": 0, "b": 0})["arms"]["a"]["high"] < 0.05


def test_two_rewards_do_not_show_the_range():
    live = Live()
    for arm, reward in ("a", 0.25), ("b", 0.26):
        live.agent.reward(live.agent.played("e", arm, probability=0.5), reward)
    live.clock.now += 2
    arm = live.agent.summary("e")["arms"]["a"]
    assert (arm["low"], arm["high"]) == (0, 1)


@pytest.mark.parametrize(("share", "is_starved"), [(0.01, True), (0.2, False)])
def test_the_answer_is_of_the_best_supported_arm_and_names_one_that_lacks_traffic(
    share, is_starved
):
    live = Live()
    for _ in range(10):
        live.clock.now += 1
        rare = round(200 * share)
        live.agent.tally(
            live.agent.played("e", "a", probability=1 - share), 200 - rare, 100 - rare // 2
        )
        live.agent.tally(live.agent.played("e", "b", probability=share), rare, 0.51 * rare)
    summary = live.agent.summary("e")

    assert summary["arms"]["b"]["mean"] > summary["arms"]["a"]["mean"]
    assert "the evidence best supports a," in summary["answer"]
    assert ("b has had hardly any traffic" in summary["answer"]) == is_starved
