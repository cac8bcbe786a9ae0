"""Arms that are added, that join, that leave, and that are paused for a time."""

import random
import shutil

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError, UserError
from tests.embedded.support import Clock

DAY = 86_400


def tables(name="e", **table):
    return {"experiments": {name: {"arms": ["a", "b"], **table}}}


def arms(agent, name="e"):
    return list(agent.summary(name)["arms"])


def report(agent, arm, reward=1, **options):
    agent.reward(agent.played("e", arm, **options), reward)


def test_a_newcomer_gets_an_even_share_and_joins_by_its_first_reward(clock):
    agent = Agent(tables(new_arms=True), clock=clock)
    drawn = [agent.decision("e", "a", eligible=["a", "b", "<new>", "bad\n"]) for _ in range(100)]
    assert {each.arm: each.probability for each in drawn}["<new>"] == pytest.approx(0.25)
    assert "bad\n" not in {each.arm for each in drawn}
    assert arms(agent) == ["a", "b"]

    agent.reward(next(each for each in drawn if each.arm == "<new>").token, 1)
    clock.now += 1

    assert agent.summary("e")["arms"]["<new>"]["rewards"] == 1
    assert agent.decision("e", "a").weights["<new>"] > 0


def test_a_reward_that_is_rejected_or_discarded_brings_no_arm(clock):
    agent, closed = Agent(tables(new_arms=True), clock=clock), Agent(tables(), clock=clock)

    report(agent, "x", 7)
    report(agent, "y\n")
    agent.discard(agent.played("e", "z"))
    report(closed, "x")

    assert arms(agent) == arms(closed) == ["a", "b"]
    assert (agent.health().rewards_rejected, closed.health().rewards_rejected) == (2, 1)


def test_a_request_brings_its_eligible_arms(clock):
    agent = Agent(tables(new_arms=True, step={"on_request": True}), clock=clock)

    decision = agent.request("e", "x", eligible=["x", "y"])

    assert (decision.is_default, decision.probability) == (False, 0.5)
    assert arms(agent) == ["a", "b", "x", "y"]


def test_an_arm_leaves_when_it_has_not_been_offered_for_a_day(clock):
    agent = Agent(tables(arms=list("abcd"), new_arms=True, baseline="c"), clock=clock)
    agent.pause("e", "d")
    report(agent, "x")
    report(agent, "y")

    def after(hours):
        for _ in range(hours):
            clock.now += 3600
            report(agent, "a", eligible=["a", "y"])
        return arms(agent)

    assert after(23) == list("abcdxy")
    assert after(3) == list("acdy")
    report(agent, "b")
    assert agent.summary("e")["arms"]["b"]["rewards"] == 1


def test_the_listed_arms_outlast_a_silence_and_a_draw_among_all_offers_them_all(clock):
    agent = Agent(tables(new_arms=True), clock=clock)
    report(agent, "x")

    for _ in range(3):
        clock.now += 2 * DAY
        report(agent, "a", probability=0.5)

    assert arms(agent) == ["a", "b"]


def test_at_the_limit_the_longest_idle_arm_makes_room(clock):
    agent = Agent(tables(new_arms=True, guard={"min_share": 0.25}), clock=clock)

    for arm in "xyabxzw":
        clock.now += 2
        report(agent, arm)

    assert arms(agent) == list("bxzw")
    assert agent.health().rewards_rejected == 0


def test_a_flood_of_names_stays_within_the_limits(clock):
    agent = Agent(tables(new_arms=True), clock=clock)

    for number in range(400):
        report(agent, f"{number:200}")

    assert len(arms(agent)) == 250
    assert (agent.summary("e")["rewards"], agent.summary("e")["set_aside"]) == (400, None)


@pytest.mark.parametrize(
    "table",
    [
        {"guard": {"min_share": 0.15, "max_share": 0.6}, "rollout": 0.5},
        {"context": {"size": "category"}},
        {"step": {"on_request": True}, "reward": {"missing": 0}},
        {"step": {"rewards": 7}, "baseline": "a"},
    ],
)
def test_arms_that_keep_changing_cost_no_reward_and_no_fault(clock, caplog, table):
    agent, luck = (
        Agent(tables(new_arms=True, arm_idle_seconds=2, **table), clock=clock),
        random.Random(0),
    )
    waiting, sent = [], 0

    for number in range(1500):
        clock.now += luck.choice([0.001] * 30 + [3])
        live, size = [f"n{number // 100 + n}" for n in range(4)], luck.choice("SL")
        asked = {"eligible": live, "context": {"size": size} if "context" in table else None}
        if table.get("step") == {"on_request": True}:
            given = [agent.request("e", live[0], **asked)]
        else:
            given = agent.ranked("e", 2, live[0], key=number, **asked)
        assert {each.arm for each in given} <= set(live)
        waiting += [(each, (int(each.arm[1:]) % 2 == 0) == (size == "S")) for each in given]
        while len(waiting) > 20:
            agent.reward(*waiting.pop(luck.randrange(20)))
            sent += 1

    summary = agent.summary("e")
    assert (summary["rewards"], summary["set_aside"], caplog.text) == (sent, None, "")
    assert len(summary["arms"]) < 10


@pytest.mark.parametrize("policy", ["split", "remix-auto", "tracker", "remix-ucb"])
def test_an_added_arm_is_played_and_the_others_keep_their_counts(clock, policy):
    agent, played = Agent(tables(policy=policy), clock=clock), []

    for number in range(600):
        clock.now += 0.1
        if number in (100, 200):
            agent.add("e", "x")
        agent.reward(decision := agent.decision("e", "a"), decision.arm == "x")
        played.append(decision.arm)

    assert played.count("x") > 100
    assert {a: e["rewards"] for a, e in agent.summary("e")["arms"].items()} == {
        arm: played.count(arm) for arm in "abx"
    }


@pytest.mark.parametrize(
    ("table", "arm", "words"),
    [
        (tables(), "x\n", "cannot be printed"),
        (tables(guard={"min_share": 0.4}), "x", "add up to more than 1"),
        ({"experiments": {"e": {"parameters": {"p": {"min": 0, "max": 1}}}}}, "x", "named arms"),
    ],
)
def test_an_arm_that_cannot_be_added_is_refused(clock, table, arm, words):
    with pytest.raises(UserError, match=words):
        Agent(table, clock=clock).add("e", arm)


def test_an_arm_added_to_a_pattern_reaches_later_matches_and_can_be_paused(clock):
    agent = Agent(tables("p.*"), clock=clock)
    agent.unpin("p.1")

    agent.add("p.*", "x")
    agent.add("p.*", "y")
    agent.pause("p.*", "x")
    agent.unpin("p.2")

    for name in "p.1", "p.2":
        assert (arms(agent, name), list(agent.summary(name)["paused"])) == (list("abxy"), ["x"])


def test_changed_arms_outlast_a_crash_and_follow_the_table(clock, state):
    table, copy = tables(new_arms=True), state.parent / "copy"
    with Agent(table, state=state, clock=clock) as agent:
        for _ in range(27):
            clock.now += 3600
            report(agent, "joined", eligible=["a", "joined"])
        agent.add("e", "added")
        assert agent.flush()
        copy.mkdir()
        for file in state.parent.glob(f"{state.name}*"):
            shutil.copy(file, copy)

    def reopened(table):
        with Agent(table, state=copy / state.name, clock=clock) as agent:
            return {arm: each["rewards"] for arm, each in agent.summary("e")["arms"].items()}

    assert reopened(table) == {"a": 0, "joined": 27, "added": 0}
    assert list(reopened(tables(arms=["b", "c"], new_arms=True))) == ["c", "joined", "added"]
    assert list(reopened(tables())) == ["a", "b", "added"]
    assert list(reopened(tables(arms=["a", "b", "added"]))) == ["a", "b", "added"]
    assert list(reopened(tables())) == ["a", "b"]


@pytest.mark.parametrize(
    "table", [{"new_arms": True, "policy": "tracker"}, {"arm_idle_seconds": 5}]
)
def test_keys_that_would_do_nothing_are_refused(table):
    with pytest.raises(ConfigError, match="new_arms"):
        Agent(tables(**table))


@pytest.mark.parametrize("table", [{}, {"step": {"rewards": 100}}, {"policy": "tracker"}])
def test_a_pause_ends_when_its_time_is_up(clock, table):
    agent = Agent(tables(**table), clock=clock)
    agent.pause("e", "a", seconds=60)

    clock.now += 59
    assert (agent.decision("e", "a").arm, agent.unpaused("e", "a")) == ("b", "b")
    clock.now += 1
    assert (agent.summary("e")["paused"], agent.unpaused("e", "a")) == ({}, "a")


def headlines(seed, hours, views, **table):
    """The share of slots that are clicked, and what random items would have had.

    Thirty items lose half their appeal in three hours, and the oldest goes every twelve minutes.
    """
    luck, clock = random.Random(seed), Clock()
    live = {f"item-{n}": (luck.uniform(0.01, 0.05), clock.now + 720 * n) for n in range(-29, 1)}
    agent = Agent(tables(arms=list(live), new_arms=True, **table), clock=clock, seed=seed)
    earned = by_chance = 0.0
    for minute in range(1, 60 * hours + 1):
        if minute % 12 == 0:
            del live[next(iter(live))]
            live[f"item-{minute // 12}"] = luck.uniform(0.01, 0.05), clock.now
        rates = {n: rate * 0.5 ** ((clock.now - born) / 10_800) for n, (rate, born) in live.items()}
        by_chance += sum(rates.values()) / 30
        for view in range(views):
            clock.now += 0 if view % (views // 10) else 6
            for each in agent.ranked("e", 3, next(iter(live)), eligible=live):
                agent.reward(each, luck.random() < rates[each.arm])
                earned += rates[each.arm] / (3 * views)
    return earned / (60 * hours), by_chance / (60 * hours), agent


def test_headlines_that_come_and_go_are_clicked_more_than_random_ones():
    table = {"step": {"seconds": 300}, "arm_idle_seconds": 1800}

    earned, by_chance, agent = headlines(0, 2, 200, **table)

    assert earned > 1.3 * by_chance
    assert 30 <= len(arms(agent)) <= 34
    assert agent.health().rewards_rejected == 0


def test_an_arm_that_has_just_joined_is_not_taken_to_lose_results():
    now, luck = [1.8e9], random.Random(0)
    table = {"arms": [f"x{n}" for n in range(8)], "new_arms": True, "step": {"seconds": 300}}
    with Agent({"experiments": {"news": table}}, clock=lambda: now[0], seed=0) as agent:
        for step in range(16):
            now[0] += 300
            live = [f"x{n}" for n in range(step // 3, step // 3 + 8)]
            shown = [agent.ranked("news", 3, live[0], eligible=live) for _ in range(700)]
            for decision in (each for slots in shown for each in slots):
                agent.reward(decision, luck.random() < 0.01 * 1.3 ** int(decision.arm[1:]))
            assert agent.summary("news")["alarms"] == []
