"""Exposures and tracked events, through the embedded agent."""

import json
import random

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError, UserError
from stream_agent.protocol import limits
from tests.embedded.support import Clock

HOUR, DAY = 3600, 86_400
METRICS = {
    "revenue": {"window": "7d"},
    "bought": {"window": "7d", "once": True},
    "errors": {"window": "1h"},
}


def shop(clock, state=None, **changes):
    table = {"arms": ["a", "b"], "maximize": "revenue", "metrics": METRICS} | changes
    return Agent({"experiments": {"shop": table}}, clock=clock, state=state)


def show(agent, user, arm="a"):
    agent.expose(agent.played("shop", arm, probability=0.5, key=user))


def sums(agent):
    metrics = agent.summary("shop")["metrics"]
    return {
        name: (m["count"], round(m["count"] * (m["mean"] or 0), 6)) for name, m in metrics.items()
    }


def counts(agent, *names):
    join = agent.summary("shop")["join"]
    return [join[name] for name in names]


def test_a_metric_is_the_sum_within_its_window_and_is_claimed_only_once_that_has_closed():
    with shop(clock := Clock()) as agent:
        show(agent, "ann")
        show(agent, "bob")
        agent.track("shop", "ann", {"errors": 1})
        clock.now += DAY
        show(agent, "ann", "b")
        show(agent, "ann", "b")
        for order, amount in (1, 50), (1, 50), (2, 20):
            agent.track("shop", "ann", {"revenue": amount, "bought": 1}, id=order)
        agent.track("shop", "ann", {"revenue": -20}, id=2)
        agent.track("shop", "ann", {"errors": 1})
        agent.track("shop", "stranger", {"revenue": 99})

        assert sums(agent) == {"revenue": (0, 0), "bought": (0, 0), "errors": (2, 1)}
        assert "no trial's window has closed" in agent.summary("shop")["answer"]
        clock.now += 6 * DAY
        agent.track("shop", "bob", {"revenue": 5})
        clock.now += HOUR

        assert sums(agent) == {"revenue": (2, 50), "bought": (2, 1), "errors": (2, 1)}
        assert counts(agent, "open", "switched", "matched", "late", "unmatched") == [0, 1, 4, 1, 2]
        summary = agent.summary("shop")
        assert [each["rewards"] for each in summary["arms"].values()] == [2, 0]
        assert summary["duplicates"] == 1


@pytest.mark.parametrize(("ahead", "revenue"), [(20, 9), (200, 0)])
def test_an_event_may_come_shortly_before_its_exposure(ahead, revenue):
    with shop(clock := Clock()) as agent:
        agent.track("shop", "ann", {"revenue": 9})
        clock.now += ahead
        show(agent, "ann")
        clock.now += 8 * DAY

        assert sums(agent)["revenue"] == (1, revenue)
        assert counts(agent, "unmatched") == [not revenue]


def test_a_request_that_hangs_counts_against_its_arm():
    table = {"maximize": "ok", "metrics": {"ok": {"window": "5s", "once": True}}}
    with shop(clock := Clock(), **table) as agent:
        for request in range(2000):
            clock.now += 0.05
            agent.expose(decision := agent.decision("shop", "a", key=request))
            if decision.arm == "b" or request % 2:
                agent.track("shop", request, {"ok": True})

        summary = agent.summary("shop")
        assert summary["weights"]["b"] > 0.9
        assert summary["arms"]["a"]["mean"] < 0.8 < summary["arms"]["b"]["mean"]


def test_what_does_not_fit_is_rejected_and_opens_nothing():
    with shop(Clock(), metrics=METRICS | {"seconds": {}}) as agent:
        decision = agent.decision("shop", "a", key="ann")
        agent.track("shop", "ann", {"seconds": 1})
        agent.track("shop", "ann", {"other": 1})
        agent.reward(decision, {"revenue": 1})
        agent.expose(agent.played("shop", "c", key="ann"))
        agent.reward(decision, {"seconds": 1})
        with pytest.raises(UserError, match="needs a key"):
            agent.expose(agent.decision("shop", "a"))

        assert counts(agent, "trials", "waiting") == [0, 0]
        assert sums(agent)["seconds"] == (1, 1)
        assert agent.health().rewards_rejected == 4


def test_an_experiment_without_windows_takes_nothing_that_is_tracked():
    with shop(Clock(), metrics={}) as agent:
        agent.expose(agent.decision("shop", "a", key="ann"))
        agent.track("shop", "ann", {"revenue": 1})

        assert (agent.summary("shop")["rewards"], agent.health().rewards_rejected) == (0, 2)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"metrics": {"revenue": {"window": "7 days"}}}, "a window is a time such as"),
        ({"metrics": {"revenue": {"window": 0}}}, "a window lasts from"),
        ({"metrics": {"revenue": {"once": True}}}, "`once` needs a `window`"),
        ({"constraints": ["p95(errors) <= 1"]}, "not a quantile"),
    ],
)
def test_a_table_that_makes_no_sense_is_refused(table, words):
    with pytest.raises(ConfigError, match=words):
        shop(Clock(), **table)


def test_open_trials_outlast_a_restart_and_a_new_metric_but_not_a_new_window(tmp_path):
    clock, state = Clock(), tmp_path / "agent.db"
    with shop(clock, state) as agent:
        token = agent.decision("shop", "a", key="ann@example.com").token
        agent.expose(token)
    with pytest.raises(ConfigError, match=r"`metrics\.errors` has changed"):
        shop(clock, state, metrics=METRICS | {"errors": {"window": "2h"}})
    more = METRICS | {"clicks": {"window": "7d"}}
    with shop(clock, state, metrics=more) as agent:
        show(agent, "bob")
        for user in "ann@example.com", "bob":
            agent.track("shop", user, {"revenue": 3, "clicks": 1})
    clock.now += 8 * DAY
    with shop(clock, state, metrics=more) as agent:
        assert (sums(agent)["revenue"], sums(agent)["clicks"]) == ((2, 6), (1, 1))
    assert "ann" not in token
    assert b"example.com" not in state.read_bytes()


def test_past_the_limit_fewer_trials_open_and_the_means_stay_right(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_TRIALS", 400)
    with shop(clock := Clock()) as agent:
        for _ in range(3):
            for user in range(1000):
                show(agent, user, "ab"[user % 2])
            clock.now += 1
        opened = counts(agent, "open")[0]
        for user in range(1000):
            show(agent, user, "ab"[user % 2])
            agent.track("shop", user, {"revenue": user % 2})
        assert 300 < opened == counts(agent, "open")[0] <= 400
        clock.now += 8 * DAY

        arms = agent.summary("shop")["arms"]
        assert (arms["a"]["mean_reward"], arms["b"]["mean_reward"]) == (0, 1)


def test_an_arm_that_converts_late_is_not_taken_for_a_poor_one():
    luck, due = random.Random(1), {}
    table = {"step": {"seconds": HOUR}, "maximize": "bought"}
    with shop(clock := Clock(), **table) as agent:
        for hour in range(240):
            clock.now += HOUR
            for user in range(100 * hour, 100 * hour + 100):
                agent.expose(decision := agent.decision("shop", "a", key=user))
                rate, delay = (0.1, 1) if decision.arm == "a" else (0.2, 24)
                if luck.random() < rate:
                    due.setdefault(hour + int(luck.expovariate(1 / delay)), []).append(user)
            for user in due.pop(hour, ()):
                agent.track("shop", user, {"bought": 1})

        summary = agent.summary("shop")
        assert summary["weights"]["b"] > 0.8
        assert (summary["winner"], summary["alarms"]) == (None, [])
        assert summary["arms"]["b"]["low"] < 0.2 < summary["arms"]["b"]["high"]


def test_keep_gives_the_earlier_arm_unless_it_may_not_be_played():
    with Agent({"experiments": {"shop": {"arms": ["a", "b", "c"]}}}, clock=Clock()) as agent:
        token = agent.played("shop", "b", probability=0.25, key="ann").token

        def again(**options):
            return {agent.decision("shop", "a", keep=token, **options).arm for _ in range(40)}

        assert again() == {"b"}
        assert json.loads(agent.decision("shop", "a", keep=token).token)[4]["probability"] == 0.25
        assert again(eligible=["a", "c"]) == {"a", "c"}
        agent.pause("shop", "b")
        assert again() == {"a", "c"}
        agent.resume("shop", "b")
        agent.pin("shop", "c")
        assert again() == {"c"}
        agent.unpin("shop")
        for token in "junk", '["other",1,"b",null]', '["shop",1,"gone",null]':  # noqa: B007
            assert again() == {"a", "b", "c"}


def test_keep_lets_go_of_an_arm_that_is_down():
    with Agent({"experiments": {"shop": {"arms": ["a", "b"]}}}, clock=(clock := Clock())) as agent:
        token = agent.played("shop", "b").token
        for step in range(60):
            clock.now += 1
            agent.tally(agent.played("shop", "a"), 100, 90)
            agent.tally(agent.played("shop", "b"), 100, 90 * (step < 40))

        assert agent.decision("shop", "a", keep=token).reason != "kept"


def test_keep_gives_a_setting_again_and_its_reward_goes_to_no_other():
    tables = {"price": {"parameters": {"price": {"min": 5, "max": 40}}}}
    with Agent({"experiments": tables}, clock=Clock()) as agent:
        first = agent.decision("price", {"price": 19}, key="ann")
        while (now := agent.decision("price", {"price": 19})).arm == first.arm:
            agent.reward(now, 0.5)
        before = agent.summary("price")["rewards"]
        agent.reward(kept := agent.decision("price", {"price": 19}, keep=first.token), 1)

        assert kept.arm == first.arm
        assert (agent.summary("price")["rewards"], agent.health().rewards_rejected) == (before, 0)


def test_arms_that_users_keep_raise_no_alarm_of_lost_results():
    table = {"arms": ["a", "b"], "rollout": 0}
    with Agent({"experiments": {"shop": table}}, clock=(clock := Clock())) as agent:
        old = {
            arm: agent.played("shop", arm, probability=p).token
            for arm, p in [("a", 0.56), ("b", 0.44)]
        }
        for _ in range(300):
            clock.now += 1
            for arm, count in ("a", 560), ("b", 440):
                agent.tally(agent.decision("shop", "a", keep=old[arm]), count, count // 2)

        assert agent.summary("shop")["alarms"] == []


@pytest.mark.parametrize("more", [{}, {"guard": {"probe_share": 0.5}}, {"step": {"rewards": 40}}])
def test_a_price_is_tuned_on_orders_that_come_later(more):
    table = {"parameters": {"price": {"min": 5, "max": 40}}, "maximize": "revenue"}
    table |= {"metrics": {"revenue": {"window": "24m"}}} | more
    with Agent({"experiments": {"e": table}}, clock=(clock := Clock()), seed=1) as agent:
        luck, due, total = random.Random(1), {}, 0.0
        for minute in range(430):
            clock.now += 60
            for user in range(20 * minute, 20 * minute + 20 * (minute < 400)):
                agent.expose(decision := agent.decision("e", {"price": 10}, key=user))
                if luck.random() < 1 - ((price := decision.arm["price"]) / 40) ** 2:
                    due.setdefault(minute + luck.randrange(20), []).append((user, price))
            for user, price in due.pop(minute, ()):
                agent.track("e", user, {"revenue": price})
                total += price

        summary = agent.summary("e")
        assert summary["best"]["price"] == pytest.approx(23, abs=5)
        assert (summary["rewards"], summary["late"], summary["join"]["open"]) == (8000, 0, 0)
        assert summary["mean_reward"] == pytest.approx(total / 8000)


@pytest.mark.parametrize(("errors", "least", "most"), [(0.2, 0, 0.05), (0.1, 0.8, 1)])
def test_the_arm_that_earns_most_gets_the_users_unless_it_breaks_a_guard(errors, least, most):
    table = {"constraints": ["errors <= 1.2 * baseline"], "step": {"seconds": 600}}
    with shop(clock := Clock(), baseline="a", **table) as agent:
        luck, arms = random.Random(1), []
        for user in range(12_000):
            clock.now += 600 * (user % 200 == 0)
            agent.expose(decision := agent.decision("shop", "a", key=user))
            arms.append(decision.arm == "b")
            if luck.random() < (0.4 if arms[-1] else 0.2):
                agent.track("shop", user, {"revenue": 10})
            if luck.random() < (errors if arms[-1] else 0.1):
                agent.track("shop", user, {"errors": 1})

        assert least <= sum(arms[6000:]) / 6000 <= most


def test_each_part_of_a_refund_counts_once():
    with shop(clock := Clock()) as agent:
        show(agent, "ann")
        events = [("order", 100), ("order", -30), ("order", -50), ("r1", -5), ("r2", -5)]
        for name, amount in events * 2:
            agent.track("shop", "ann", {"revenue": amount}, id=name)
        clock.now += 8 * DAY

        assert sums(agent)["revenue"] == (1, 10)
        assert agent.summary("shop")["duplicates"] == 5
