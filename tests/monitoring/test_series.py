"""The experiments' series, from the real engine with no broker."""

import asyncio
import random
from collections import Counter

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from stream_agent.clock import wall_clock
from stream_agent.config.file import LimitsConfig, parse_config
from stream_agent.engine.alarms import CAUSES, Alarm, lost_results
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects, Order, Request, Reward
from stream_agent.engine.roster import Roster
from stream_agent.summary import summarize
from stream_agent.worker.metrics.budget import WATCHED
from stream_agent.worker.metrics.experiments import most_series
from stream_agent.worker.metrics.scrape import Scraper

HOUR = 3_600_000
ARMS = 'arms = ["a", "b", "c"]'
ONE_ARM = f'{ARMS}\npolicy = "remix-auto"'
SPLIT = f'{ARMS}\npolicy = "split"\nstep = {{ rewards = 1 }}'
TALLIED = f'{ARMS}\npolicy = "split"\nstep = {{ rewards = 300 }}'
PRICE = "parameters = { price = { min = 1, max = 20 } }"


class Page(list):
    def where(self, name, **labels):
        return [
            sample
            for sample in self
            if sample.name == f"stream_agent_{name}" and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        (sample,) = self.where(name, **labels)
        return sample.value

    def labels(self, name, label="experiment"):
        return {sample.labels[label] for sample in self.where(name)}


class Agent:
    def __init__(self, tables, budget=None):
        catalog = Catalog(parse_config(tables, {}).experiments)
        self.roster = Roster(catalog, 100_000)
        self.budget = LimitsConfig().metric_series if budget is None else budget
        self.now = wall_clock()
        self.scraper = Scraper(CollectorRegistry())
        self.start(*catalog.fixed)

    def start(self, *names):
        for name in names:
            self.roster.start(name, Effects(self.now))

    def send(self, event, ago=0):
        self.roster.accept(event, Effects(self.now - ago))

    def play(self, name, reward_of, steps):
        for _ in range(steps):
            arm = self.roster.active[name].state.newest.arm
            self.send(Reward(name, reward_of(arm), self.now))

    def scraping(self):
        return self.scraper.scrape(self.roster.active, self.roster.catalog.fixed, self.budget)

    def scrape(self):
        text = asyncio.run(self.scraping()).decode()
        types = Counter(line for line in text.splitlines() if line.startswith("# TYPE"))
        assert set(types.values()) == {1}
        return Page(s for family in text_string_to_metric_families(text) for s in family.samples)


def test_costs_are_shown_in_milliseconds_and_a_saving_is_a_gain():
    agent = Agent(f'[experiments.e]\n{ONE_ARM}\nreward = {{ max = 500, goal = "minimize" }}')
    costs, noise = {"a": 300, "b": 100, "c": 200}, random.Random(0).uniform
    agent.play("e", lambda arm: costs[arm] + noise(-90, 90), 2000)
    page = agent.scrape()

    for arm, cost in costs.items():
        assert page.value("arm_mean_low", arm=arm) < cost < page.value("arm_mean_high", arm=arm)
    assert page.value("arm_mean", arm="b") == pytest.approx(100, abs=5)
    assert page.labels("arm_best", "arm") == page.labels("arm_waiting", "arm") == {"b"}
    assert sum(sample.value for sample in page.where("arm_pulls_total")) == 2000
    assert sum(sample.value for sample in page.where("arm_decisions_total")) == 2001
    assert page.value("experiment_reward_count") == 2000
    saving = 200 - page.value("experiment_reward_sum") / 2000
    assert page.value("experiment_gain") == pytest.approx(saving, abs=30)
    assert 0 < page.value("experiment_gain_low") < saving < page.value("experiment_gain_high")


def test_steps_that_count_as_missing_count_against_the_gain():
    step = "step = { on_request = true, grace_seconds = 1 }\nreward = { missing = 0 }"
    agent = Agent(f"[experiments.e]\n{ONE_ARM}\n{step}")
    draw = random.Random(0).random
    for number in range(1, 2001):
        agent.now += 50
        agent.send(Request("e", str(number)))
        if draw() < 0.5:
            agent.send(Reward("e", 1, agent.now, step=number))
        agent.roster.active["e"].tick(agent.now, agent.now, Effects())
    page = agent.scrape()

    assert page.value("experiment_reward_sum") == page.value("experiment_reward_count")
    assert -0.2 < page.value("experiment_gain_low") < 0 < page.value("experiment_gain_high") < 0.2
    assert not page.where("experiment_gain")


def test_there_is_no_mean_and_no_gain_before_the_arms_are_measured():
    agent = Agent(f"[experiments.e]\n{ONE_ARM}")
    agent.play("e", lambda _: 1, 1)
    page = agent.scrape()

    assert len(page.where("arm_mean")) == 1
    assert len(page.where("arm_pulls_total")) == 3
    assert not page.where("experiment_gain")
    assert page.value("experiment_verdict") == 0


def test_a_search_shows_its_settings_and_its_tree():
    agent = Agent(f'[experiments.e]\n{PRICE}\npolicy = "hct"')
    agent.play("e", lambda arm: 1 - abs(arm["price"] - 6) / 20, 2000)
    agent.send(Order("e", "pin", {"price": 19.5}, seconds=60))
    page, policy = agent.scrape(), agent.roster.active["e"].policy

    assert page.value("setting_playing", parameter="price") == 19.5
    assert page.value("setting_best", parameter="price") == policy.best()["price"]
    assert page.value("tree_nodes") == policy.report().nodes > 3
    assert page.value("tree_depth") == policy.report().depth
    start = page.value("experiment_pin_start_timestamp_seconds", arm="price=19.5")
    assert start == agent.now / 1000
    assert page.value("experiment_pin_end_timestamp_seconds") == pytest.approx(
        start + 60, rel=1e-12
    )


def test_orders_have_series_only_while_in_force_and_their_text_stays_text():
    agent, name, why = Agent(f'[experiments."*"]\n{ARMS}'), 'é"} 1 \\', 'down"}\n# TYPE x\\'
    agent.send(Order(name, "pin", "a", by="ops", why=why))
    agent.send(Order(name, "pause", "b", why="x" * 1000))
    page = agent.scrape()

    assert page.where("experiment_pin_start_timestamp_seconds", experiment=name, by="ops", why=why)
    assert page.where("arm_pause_start_timestamp_seconds", arm="b", why="x" * 100)
    assert page.value("experiments_pinned") == page.value("arms_paused") == 1

    agent.send(Order(name, "unpin"))
    agent.send(Order(name, "resume", "b"))
    page = agent.scrape()
    assert not [sample for sample in page if "_start_timestamp" in sample.name]
    assert page.value("experiments_pinned") == page.value("arms_paused") == 0


def test_an_experiment_that_waits_for_requests_expects_no_rewards():
    agent = Agent(f"[experiments.e]\n{ARMS}\nstep = {{ on_request = true }}")
    expected = [agent.scrape().value("experiment_expects_rewards")]
    for event in Request("e", "r"), Reward("e", 1, agent.now, step=1):
        agent.now += 1
        agent.send(event)
        expected.append(agent.scrape().value("experiment_expects_rewards"))
    assert expected == [0, 1, 0]


@pytest.mark.parametrize("space", [f'{ARMS}\npolicy = "remix-ucb"', SPLIT, ARMS, PRICE])
def test_no_experiment_takes_more_series_than_are_set_aside_for_it(space):
    agent = Agent(f"[experiments.e]\n{space}")
    agent.play("e", lambda arm: arm == "a", 1500)
    experiment = agent.roster.active["e"]
    for arm in "abc" if experiment.state.split else ():
        agent.send(Reward("e", arm == "a", agent.now, arm=arm))
    agent.send(Order("e", "pin", experiment.policy.best(), seconds=60))
    if split := experiment.state.split:
        split.alarms = [Alarm(cause, "a", "") for cause in CAUSES]
    taken = [sample for sample in agent.scrape() if "experiment" in sample.labels]
    assert len(taken) <= most_series(experiment.spec, 100) < 1.3 * len(taken)


@pytest.fixture(scope="module")
def crowd():
    """10,000 experiments. Only the fixed one and the first by name have room."""
    step = "step = { max_open = 10, on_request = true }"
    agent = Agent(f'[experiments."shop.*"]\n{ARMS}\n{step}\n[experiments.zebra]\n{PRICE}')
    agent.start(*(f"shop.{number:04}" for number in range(9999)))
    return agent


def test_ten_thousand_experiments_stay_within_the_budget_and_the_fixed_come_first(crowd):
    page = crowd.scrape()
    shown = page.labels("experiment_info")

    assert crowd.budget / 2 < len(page) < crowd.budget
    assert {"zebra", "shop.0000"} < shown
    assert page.value("experiments_left_out") == 10_000 - len(shown)


def test_the_troubled_among_those_left_out_keep_the_series_that_alerts_read(crowd):
    for number in range(9000, 9100):
        crowd.send(Order(f"shop.{number}", "pin", "a"), ago=number)
    crowd.send(Request("shop.8000", "unanswered"), ago=HOUR)
    for number in range(10):
        crowd.send(Request("shop.7000", str(number)))
    crowd.send(Reward("shop.7000", 1, crowd.now, step=10))
    page = crowd.scrape()

    oldest_pins = {f"shop.{number}" for number in range(9100 - WATCHED, 9100)}
    assert page.labels("experiment_pin_start_timestamp_seconds") == oldest_pins
    assert page.value("experiments_pinned") == 100
    assert page.value("experiment_expects_rewards", experiment="shop.8000") == 1
    assert page.value("experiment_open_steps", experiment="shop.7000") == 9
    watched = page.labels("experiment_open_steps") - page.labels("experiment_info")
    assert watched == oldest_pins | {"shop.8000", "shop.7000"}


def test_other_work_runs_all_through_a_scrape(crowd):
    async def rounds_during_scrape():
        scrape, rounds = asyncio.create_task(crowd.scraping()), 0
        while not scrape.done():
            await asyncio.sleep(0)
            rounds += 1
        return rounds

    assert asyncio.run(rounds_during_scrape()) > 20


def test_a_newcomer_takes_no_place_until_one_is_free():
    agent = Agent(f'[experiments."*"]\n{ONE_ARM}', budget=110)
    agent.start("x", "y")
    assert agent.scrape().labels("experiment_info") == {"x", "y"}
    agent.start("a")
    assert agent.scrape().labels("experiment_info") == {"x", "y"}
    del agent.roster.active["x"]
    assert agent.scrape().labels("experiment_info") == {"a", "y"}


@pytest.mark.parametrize("budget", [None, 0])
def test_an_alarm_has_a_series_even_where_its_experiment_has_no_others(budget):
    agent = Agent(f"[experiments.e]\n{ARMS}", budget)
    agent.play("e", lambda _: 1, 5)
    assert not agent.scrape().where("experiment_alarm")
    agent.roster.active["e"].split.alarms = [lost_results(arm, 0.7) for arm in "ab"]
    assert agent.scrape().value("experiment_alarm", experiment="e", cause="lost_results") == 1


def test_of_a_thousand_arms_the_most_played_and_the_paused_are_shown():
    arms = f"arms = {[f'arm-{number}' for number in range(1000)]}"
    agent = Agent("\n".join(f"[experiments.e{number}]\n{arms}" for number in range(12)))
    agent.send(Order("e0", "pause", "arm-998"))
    agent.send(Order("e0", "pin", "arm-999"))
    agent.play("e0", lambda _: 1, 5)
    page = agent.scrape()

    shown = {sample.labels["arm"] for sample in page.where("arm_pulls_total", experiment="e0")}
    assert {"arm-998", "arm-999"} < shown
    assert page.value("experiment_arms_left_out", experiment="e0") == 1000 - len(shown) == 894
    assert len(page) < agent.budget


def test_a_policy_whose_report_fails_costs_only_its_own_estimates(monkeypatch):
    agent = Agent(f"[experiments.e]\n{ARMS}\n[experiments.f]\n{PRICE}")
    monkeypatch.setattr(type(agent.roster.active["e"].policy), "report", lambda _: 1 / 0)
    page = agent.scrape()

    assert page.labels("experiment_info") == {"e", "f"}
    assert page.labels("tree_nodes") == {"f"}
    assert "ZeroDivisionError" in summarize(agent.roster.active["e"])["report_fault"]


def fail_arm_a(agent, name):
    """Arm a is the best for 40 steps, and then fails for 5."""
    for successes in [99] * 40 + [0] * 5:
        for arm, total in ("a", successes), ("b", 90), ("c", 80):
            agent.send(Reward(name, total, agent.now, arm=arm, count=100, probability=1 / 3))


def test_a_split_shows_the_weights_the_outage_and_the_gain_of_its_summary():
    agent = Agent(f"[experiments.e]\n{TALLIED}\nrollout = 0.5")
    fail_arm_a(agent, "e")
    page, summary = agent.scrape(), summarize(agent.roster.active["e"])

    assert {arm: page.value("arm_weight", arm=arm) for arm in "abc"} == summary["weights"]
    assert [page.value("arm_down", arm=arm) for arm in "abc"] == [1, 0, 0]
    assert page.value("arm_current", arm="a") < 0.3 < 0.8 < page.value("arm_mean", arm="a")
    assert page.value("arm_rewards_total", arm="a") == 4500
    assert page.value("experiment_rollout") == 0.5
    for name in "gain", "projected_gain":
        shown = [page.value(f"experiment_{name}{end}") for end in ("", "_low", "_high")]
        assert shown == list(summary[name].values())


def test_alerts_see_an_outage_and_a_broken_policy_among_those_left_out():
    agent = Agent(f'[experiments."*"]\n{TALLIED}', budget=0)
    agent.start(*(f"shop.{number}" for number in range(600)))
    fail_arm_a(agent, "shop.3")
    agent.roster.active["shop.7"].learner.ask(lambda _: 1 / 0)
    pages = [agent.scrape() for _ in range(3)]

    assert [page.labels("arm_down") for page in pages] == [set(), {"shop.3"}, {"shop.3"}]
    assert pages[0].value("experiment_set_aside", experiment="shop.7") == 1
    agent.send(Order("shop.3", "pause", "a"))
    assert not agent.scrape().where("arm_down")


def test_metrics_constraints_and_budgets_are_shown_in_their_own_units():
    budgets = 'budgets = [{ metric = "cost", most = 1e9, per = "month" }]'
    agent = Agent(f'[experiments.e]\n{SPLIT}\nconstraints = ["cost <= 2"]\n{budgets}')
    rng, spent = random.Random(0), 0
    for _ in range(600):
        arm = agent.roster.active["e"].state.newest.arm
        spent += (cost := {"a": 1, "b": 3, "c": 4}[arm])
        agent.send(Reward("e", rng.random() < cost / 3.5, agent.now, metrics={"cost": cost}))
    page = agent.scrape()

    assert page.value("metric_mean", metric="cost") == pytest.approx(spent / 600)
    assert page.value("arm_metric_mean", arm="b", metric="cost") == pytest.approx(3)
    assert page.value("constraint_binds", constraint="cost <= 2") == 1
    assert page.value("constraint_limit") == 2
    assert (page.value("budget_spent"), page.value("budget_binds")) == (spent, 0)
    own = [each for each in page if each.labels.get("experiment") == "e"]
    assert len(own) <= most_series(agent.roster.active["e"].spec, 100)
