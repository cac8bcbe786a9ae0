"""Constraints and budgets steer the traffic, and all that they rest on outlasts a crash."""

import itertools
import json
import math
import random
from collections import Counter, defaultdict

import msgspec
import numpy as np
import pytest

from stream_agent.engine.host.learner import PolicyState
from stream_agent.engine.metrics.budgets import period_at
from stream_agent.engine.split.prices import Market, mix
from stream_agent.policies.split.context.policy import ContextSplit
from stream_agent.protocol.ranking import Ranking
from stream_agent.protocol.rule import Model
from stream_agent.store.envelope import encode
from tests.support.driver import Driver, arms

pytestmark = pytest.mark.filterwarnings("error")

QUALITY = {"a": 0.6, "b": 0.8, "c": 0.9}
COST = {"a": 0.001, "b": 0.003, "c": 0.02}
UNDER_COST = 'maximize = "quality"\nconstraints = ["cost <= 0.002"]\n'


def split(table):
    return Driver(arms(table, policy="split"))


def models(rng, arm, _):
    return {
        "quality": QUALITY[arm] + rng.uniform(-0.1, 0.1),
        "cost": rng.expovariate(1 / COST[arm]),
    }


def serve(driver, steps, results=models, context_of=lambda _: None, requests=100, seconds=1):
    """Each request's arm, context and metrics."""
    rng, served = random.Random(driver.now), []
    for _ in range(steps):
        decision, messages = driver.last, []
        model = Model(decision["model"]) if "model" in decision else None
        for _ in range(requests):
            context = context_of(rng)
            chances = model.probabilities(context) if model else decision["weights"]
            (arm,) = rng.choices(list(chances), chances.values())
            served.append((arm, context, metrics := results(rng, arm, context)))
            drawn = {"arm": arm, "step": decision["step"], "probability": chances[arm]}
            messages.append(drawn | {"context": context, "metrics": metrics})
        driver.send("reward", *messages)
        driver.wait(seconds)
    assert not driver.rejections
    return served


def mean(served, metric):
    return np.mean([metrics[metric] for *_, metrics in served])


def shares(served):
    return {arm: count / len(served) for arm, count in Counter(a for a, *_ in served).items()}


def causes(driver):
    return [(each["cause"], each["subject"]) for each in driver.summary()["alarms"]]


@pytest.mark.parametrize("context", ["", 'context.size = "category"\n'])
def test_a_cheap_arm_that_is_dead_is_no_way_to_keep_a_limit_and_returns_when_it_is_well(context):
    def calls(dead):
        return lambda rng, arm, given: (
            {"failed": 1}
            if arm == dead or rng.random() < 0.02
            else {"failed": 0, "cost": COST[arm] * (1.5 if given == {"size": "l"} else 0.7)}
        )

    def size(rng):
        return {"size": rng.choice("sl")} if context else None

    driver = split(f'minimize = "failed"\nconstraints = ["cost <= 0.0015"]\n{context}')

    # The arms fail alike, so a is sure only of what the limit needs: at least 43%.
    assert shares(serve(driver, 30, calls(None), size)[-1000:])["a"] > 0.4
    assert shares(serve(driver, 15, calls("a"), size)[-1000:]).get("a", 0) < 0.1
    assert ("model" in driver.last) == bool(context)
    assert shares(serve(driver, 40, calls(None), size)[-1000:])["a"] > 0.4


@pytest.mark.parametrize(("limit", "is_needed"), [(0.0015, True), (0.02, False)])
def test_a_dead_arm_is_probed_often_only_while_a_limit_cannot_hold_without_it(limit, is_needed):
    def send(arm, **metrics):
        driver.send("reward", {"arm": arm, "metrics": metrics})

    driver = split(f'minimize = "failed"\nconstraints = ["cost <= {limit}"]')
    for step in range(200):
        for arm in "bc" if step >= 60 else "abc":
            send(arm, failed=0, cost=COST[arm])
        if 60 <= step < 72:
            send("a", failed=1)
        driver.wait(1)

    assert (driver.last["weights"]["a"] > 0.99 / 12) == is_needed


def test_a_constraint_is_kept_by_the_best_mix_and_the_summary_says_that_it_binds():
    driver = split(UNDER_COST)
    served = serve(driver, 150)
    summary = driver.summary()

    assert mean(served, "cost") == pytest.approx(0.002, rel=0.03)
    assert shares(served[5000:])["b"] == pytest.approx(0.47, abs=0.06)
    assert shares(served[5000:])["c"] < 0.005
    assert summary["constraints"] == [
        {"text": "cost <= 0.002", "value": pytest.approx(0.002, rel=0.06), "limit": 0.002}
        | {"binds": True}
    ]
    assert "`cost <= 0.002` binds" in summary["answer"]
    cost = summary["metrics"]["cost"]
    assert cost["mean"] == pytest.approx(mean(served, "cost"))
    assert cost["change"]["low"] < mean(served, "cost") - 0.008 < cost["change"]["high"]
    own = summary["arms"]["b"]["metrics"]["cost"]
    assert 0.0025 < own["low"] < 0.003 < own["high"] < 0.0035
    assert (summary["arms"]["b"]["breaks"], summary["alarms"]) == (["cost <= 0.002"], [])


@pytest.mark.parametrize("kind", ["category", "number"])
def test_with_context_the_money_goes_where_the_lead_is_greatest_for_the_price(kind):
    """b leads as far for the sizes 1 and 2, but costs three times as much for 2."""

    def results(rng, arm, context):
        size = int(context["size"])
        quality = 0.5 + (arm == "b") * (0.3 if size else 0.02) + rng.uniform(-0.1, 0.1)
        cost = rng.uniform(0.8, 1.2) * (10 if arm == "a" else (30, 30, 90)[size])
        return {"quality": quality, "cost": cost}

    def context_of(rng):
        return {"size": rng.randrange(3) + (kind == "number" and rng.random() / 2)}

    table = f'maximize = "quality"\nconstraints = ["cost <= 20"]\ncontext.size = "{kind}"'
    driver = Driver(arms(table, names=("a", "b"), policy="split"))
    served = serve(driver, 80, results, context_of)[4000:]
    of_b = [shares([e for e in served if int(e[1]["size"]) == n]).get("b", 0) for n in range(3)]

    assert mean(served, "cost") == pytest.approx(20, rel=0.05)
    assert of_b[0] < 0.15 and of_b[1] > 0.9 and of_b[2] < 0.25


def test_a_policys_probes_by_context_do_not_use_up_a_limit(monkeypatch):
    def results(rng, arm, context):
        lift = 0.2 if context["size"] == "l" else -0.2
        return {"quality": QUALITY[arm] + lift * (arm == "b"), "cost": COST[arm]}

    def eagerly(policy, eligible=None, usual=ContextSplit.split):
        own = usual(policy, eligible)
        tables = own.tables and own.tables.changed(floor=[0.2] * 3)
        return msgspec.structs.replace(own, tables=tables)

    monkeypatch.setattr(ContextSplit, "split", eagerly)
    driver = split(f'{UNDER_COST}context.size = "category"')
    serve(driver, 30, results, lambda rng: {"size": rng.choice("sl")})

    assert max(driver.last["model"]["floor"]) <= 0.005


@pytest.mark.parametrize("limit", ["2", "2.1 * baseline"])
def test_a_quantile_is_kept_over_all_traffic(limit):
    def results(rng, arm, _):
        is_slow = arm == "c" and rng.random() < 0.2
        return models(rng, arm, _) | {"seconds": rng.uniform(*(5, 9) if is_slow else (0.5, 1))}

    driver = split(
        f'maximize = "quality"\nconstraints = ["p95(seconds) <= {limit}"]\nbaseline = "a"\n'
        "metrics.cost = {}"
    )
    served = serve(driver, 120, results)[2000:]

    assert np.mean([m["seconds"] > 2 for *_, m in served]) == pytest.approx(0.05, abs=0.008)
    summary = driver.summary()
    assert summary["constraints"][0]["limit"] == pytest.approx(2, rel=0.07)
    assert summary["arms"]["c"]["metrics"]["seconds"]["p95"] == pytest.approx(8, rel=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_a_baseline_that_is_seldom_played_does_not_excuse_twice_its_failures(seed):
    def results(rng, arm, _):
        return {"quality": QUALITY[arm], "failed": rng.random() < (0.06 if arm == "c" else 0.03)}

    limit = "failed <= 1.2 * baseline"
    driver = split(f'maximize = "quality"\nbaseline = "a"\nconstraints = ["{limit}"]')
    driver.wait(seed)

    assert shares(serve(driver, 200, results)[10_000:])["c"] < 0.35


def test_a_limit_far_below_the_dearest_arm_is_used_up_too():
    def results(rng, arm, _):
        return models(rng, arm, _) | ({"cost": 0.00002} if arm == "a" else {})

    served = serve(split('maximize = "quality"\nconstraints = ["cost <= 0.0001"]'), 300, results)

    assert mean(served, "cost") == pytest.approx(0.0001, rel=0.1)


def test_the_baselines_part_of_a_rollout_and_the_guards_count_too():
    table = 'constraints = ["cost <= 0.006"]\nrollout = 0.8\nbaseline = "c"\nguard.min_share.a=0.5'
    served = serve(split(f'maximize = "quality"\n{table}'), 120)[2000:]

    assert mean(served, "cost") == pytest.approx(0.006, rel=0.05)
    assert shares(served)["a"] > 0.48 and shares(served)["c"] > 0.19


def test_of_constraints_that_conflict_the_first_holds_and_the_other_raises_an_alarm():
    driver = split('maximize = "quality"\nconstraints = ["cost <= 0.002", "quality >= 0.85"]')
    served = serve(driver, 100)[3000:]

    assert mean(served, "cost") == pytest.approx(0.002, rel=0.08)
    assert mean(served, "quality") > 0.68
    assert causes(driver) == [("unmet_limit", "quality >= 0.85")]

    driver.crash(arms(UNDER_COST, policy="split"))
    assert causes(driver) == []


def test_an_arm_that_breaks_a_constraint_is_not_the_winner():
    def results(rng, arm, _):
        return models(rng, arm, _) | {"errors": rng.random() < {"a": 0.1, "b": 0.02, "c": 0.5}[arm]}

    table = 'maximize = "quality"\nrollout = 0\nverdict.days = 0\nmetrics = {cost={}, errors={}}'
    driver = split(table)
    serve(driver, 40, results)
    assert driver.summary()["winner"] == "c"

    limit = "errors <= 0.7 * baseline"
    driver.crash(arms(f'{table}\nconstraints = ["{limit}"]', policy="split"))
    summary = driver.summary()
    assert (summary["ahead"], summary["winner"]) == ("b", "b")
    assert summary["arms"]["c"]["breaks"] == [limit]


def test_a_metric_that_never_arrives_raises_an_alarm_until_it_does():
    driver = split('maximize = "quality - 100 * cost"')
    served = serve(driver, 30, lambda *a: {"cost": models(*a)["cost"]}, seconds=30)

    assert causes(driver) == [("missing_metric", "quality")]
    assert shares(served[-500:])["a"] > 0.95
    serve(driver, 1)
    assert causes(driver) == []


def test_a_budget_is_paced_and_outlasts_crashes_resets_and_a_new_revision():
    budget = '{ metric = "cost", most = 40, per = "hour" }'
    table = f'maximize = "quality"\nstep.seconds = 30\nbudgets = [{budget}]'
    driver = split(table)
    driver.wait((period_at("hour", driver.now)[1] - driver.now) / 1000)
    first = serve(driver, 60, seconds=30)
    spent = 6000 * mean(first, "cost")
    assert spent == pytest.approx(20, rel=0.15)

    driver.crash()
    driver.command("reset")
    driver.crash(arms(f"{table}\nrevision = 2", policy="split"))
    assert driver.summary()["budgets"][0]["spent"] == pytest.approx(spent)

    assert 38 < spent + 6000 * mean(serve(driver, 60, seconds=30), "cost") <= 40
    assert driver.summary()["budgets"][0]["spent"] == 0


def budget_days(most, requests_at, names="abc", days=1):
    """For each day from midnight: the part of the budget spent, and of the best plan's reward."""
    budget = f'{{ metric = "cost", most = {most}, per = "day" }}'
    table = f'maximize = "quality"\nstep.seconds = 600\nbudgets = [{budget}]'
    driver = Driver(arms(table, names=[*names], policy="split"))
    driver.now = period_at("day", driver.now)[1]
    driver.state, driver.journal = {}, []
    driver.crash()
    for _ in range(days):
        midnight, served = driver.now, Counter()
        for step in range(144):
            if requests := requests_at(step / 6):
                driver.wait((midnight - driver.now) / 1000 + 600 * step)
                counts = {a: math.ceil(w * requests) for a, w in driver.last["weights"].items()}
                tallies = [
                    {
                        "arm": a,
                        "count": n,
                        "metrics": {"quality": n * QUALITY[a], "cost": n * COST[a]},
                    }
                    | {"metric_squares": {"quality": n * QUALITY[a], "cost": 2 * n * COST[a] ** 2}}
                    for a, n in counts.items()
                    if n
                ]
                driver.send("reward", *tallies)
                served.update(counts)
        driver.now = midnight + 86_400_000
        costs, qualities = ([table[arm] for arm in names] for table in (COST, QUALITY))
        best = served.total() * np.interp(most / served.total(), costs, qualities)
        counts = np.array([served[arm] for arm in names])
        yield counts @ costs / most, counts @ qualities / best
    assert not driver.rejections


def cycle(peak, swing=0.8):
    return lambda hour: 1000 * (1 + swing * math.cos(2 * math.pi * (hour - peak) / 24))


def test_a_quiet_first_night_does_not_spend_what_the_day_needs():
    ((spent, earned),) = budget_days(330, cycle(peak=14))
    assert 0.98 < spent <= 1 and earned > 0.985


@pytest.mark.parametrize("traffic", [cycle(peak=4), cycle(peak=10, swing=0.6)])
def test_a_first_day_whose_traffic_dies_down_leaves_no_money_unspent(traffic):
    ((spent, earned),) = budget_days(2300, traffic, names="ac")
    assert 0.98 < spent <= 1 and earned > 0.99


def test_hours_without_any_request_are_not_saved_for():
    _, (spent, earned) = budget_days(600, lambda hour: 1000 * (8 <= hour < 16), "ac", days=2)
    assert 0.97 < spent <= 1 and earned > 0.99


def test_an_arm_at_its_quota_gets_no_more_and_takes_no_other_arms_traffic():
    driver = split('budgets = [{ arm = "c", most = 30, per = "second" }]')
    served = serve(driver, 60, lambda rng, arm, _: {"reward": rng.random() < QUALITY[arm]})

    assert shares(served[3000:])["c"] == pytest.approx(0.28, abs=0.03)
    ranking = msgspec.convert(driver.last["ranking"], Ranking)
    weights = driver.last["weights"]
    assert ranking.chances(weights, ranking.playable(["a", "c"]))["c"] == pytest.approx(
        weights["c"]
    )

    driver.send("reward", {"arm": "c", "count": 30, "sum": 27})
    driver.wait(0.06)
    assert driver.last["weights"]["c"] < 0.01


def slow_calls(rates, dies_at=math.inf):
    """What c is asked in each second. It fails at once past 60, and other calls take 1 to 3 s."""
    driver = split('budgets = [{ arm = "c", most = 60, per = "second" }]')
    asked, owed, due = [0] * len(rates), Counter(), defaultdict(list)
    for tick in range(10 * len(rates)):
        second, decision = tick // 10, driver.last
        for arm, weight in decision["weights"].items():
            count, owed[arm] = divmod(owed[arm] + weight * rates[second] / 10, 1)
            for call in range(int(count)):
                asked[second] += arm == "c"
                fails = arm == "c" and (asked[second] > 60 or second >= dies_at)
                message = {"arm": arm, "step": decision["step"], "probability": weight}
                wait = 0 if fails else 10 + (7 * tick + 3 * call) % 21
                due[tick + wait].append(message | {"reward": 0 if fails else QUALITY[arm]})
        driver.send("reward", *due.pop(tick, ()))
        driver.wait(0.1)
    return np.array(asked)


def test_with_slow_calls_a_quota_is_used_evenly_and_its_refusals_are_no_outage():
    asked = slow_calls([5] * 20 + [200] * 30)
    assert asked[20:].clip(60).sum() - 30 * 60 < 100
    assert asked[36:].min() > 50 and asked[24:].max() <= 60


def test_with_slow_calls_a_quota_is_kept_while_the_traffic_swells():
    asked = slow_calls([40] * 15 + [*range(40, 200, 5)])
    assert asked.clip(60).sum() - len(asked) * 60 < 60 and asked[22:].mean() > 50


def test_with_slow_calls_an_arm_with_a_quota_is_still_left_when_it_dies():
    asked = slow_calls([200] * 30, dies_at=20)
    assert asked[17:20].min() > 40 and asked[25:].max() < 10


def test_an_amount_that_is_not_known_counts_as_a_usual_one():
    driver = split('budgets = [{ metric = "cost", most = 9, per = "day" }]')
    driver.send("reward", {"reward": 1, "metrics": {"cost": 2}}, {"reward": 1})

    assert driver.summary()["budgets"][0]["spent"] == 4


def test_a_month_is_that_of_the_calendar():
    leap_february = 1_835_000_000_000
    start, end = period_at("month", leap_february)
    assert (start, (end - start) / 86_400_000) == (1_832_976_000_000, 29)


@pytest.mark.parametrize("seed", range(30))
def test_the_mix_is_the_best_corner_of_the_linear_program(seed):
    rng, count, limits = np.random.default_rng(seed), 5, 1 + seed % 3
    means = rng.random((limits + 1, count)) * 10.0 ** rng.integers(-5, 5, (limits + 1, 1))
    scores = np.eye(limits + 1)[:, :, None] * np.ones(count)
    bounds = means[1:] @ rng.dirichlet(np.ones(count))
    nothing = np.zeros((limits + 1, count, 1))
    market = Market(
        means[..., None], nothing, nothing[:, 0, 0], nothing[0, :, 0], scores[0], scores[1:], bounds
    )
    first = market.chances(market.objective)[:, 0]
    found = mix(market, means[0] @ first, means[1:] @ first, lambda s: market.chances(s)[:, 0])
    weights = found.kept * first + found.weights

    rows, ends = np.vstack([means[1:] / bounds[:, None], -np.eye(count)]), np.zeros(limits + count)
    ends[:limits], best = 1, -math.inf
    for tight in map(list, itertools.combinations(range(len(rows)), count - 1)):
        corner = np.linalg.solve([*rows[tight], np.ones(count)], [*ends[tight], 1])
        if (rows @ corner <= ends + 1e-9).all():
            best = max(best, means[0] @ corner)
    assert (rows @ weights <= ends + 1e-6).all()
    assert (weights.sum(), means[0] @ weights) == pytest.approx((1, best), rel=1e-4)


def wild_table(rng, objective):
    limits = ["x <= 0", "x >= 1e9", "p99(y) <= baseline", "y <= 0.5 * baseline + 1", "p5(x) >= 0.1"]
    budgets = [
        '{ arm = "a", most = 0, per = "second" }',
        '{ arm = "b", metric = "y", most = 5, per = "minute" }',
        '{ metric = "x", most = 1e6, per = "month" }',
    ]
    keys = [
        objective,
        rng.choice(["", "", "step.rewards = 20", "step.on_request = true"]),
        "metrics = { x = {}, y = {} }",
        f"constraints = {json.dumps(rng.sample(limits, rng.randrange(3)))}",
        f"budgets = [{', '.join(rng.sample(budgets, rng.randrange(3)))}]",
        rng.choice(["", 'context = { place = "category", size = "number" }']),
        rng.choice(["", "", "rollout = 0", "rollout = 0.3"]),
        rng.choice(["", 'baseline = "a"', "new_arms = true"]),
        rng.choice(
            ["", "guard.max_share = 0.6", "guard.min_share = 0.05", "guard.max_share.c = 0"]
        ),
    ]
    return arms("\n".join(keys), policy="split")


def wild_reward(rng, unit):
    arm, place, size = rng.choice("abc"), rng.randrange(3), rng.random()
    usual = unit * (size + (arm == "abc"[place]) + rng.random() / 9)
    count = rng.choice([None] * 20 + [0, 0, 40, 10**9])
    values = {"x": usual, "y": rng.choice([0, usual, usual, -usual] * 9 + [1e15])}
    known = {m: v * (count or 1) for m, v in values.items() if rng.random() < 0.9}
    return {"arm": arm, "count": count, "metrics": known, "context": {"place": place, "size": size}}


@pytest.mark.parametrize("seed", range(16))
def test_wild_tables_and_traffic_break_nothing_and_what_is_stored_is_whole(seed):
    def content(ledger):
        experiment = ledger.roster.active["e"]
        policies = experiment.policy, *getattr(experiment.policy, "others", {}).values()
        return encode(experiment.image(PolicyState())), [each.split() for each in policies]

    rng = random.Random(seed)
    objective = rng.choice(["", 'maximize = "x"', 'minimize = "1 + x - 3 * y"'])
    driver, unit = Driver(wild_table(rng, objective)), rng.choice([1e-9, 1, 1e9])
    for turn in range(40):
        messages = [wild_reward(rng, unit) for _ in range(rng.choice([1, 60, 60]))]
        for each in messages if not objective else ():
            each["metrics"]["reward"] = each["count"] != 0 and rng.randrange(2)
        driver.send("reward", *messages)
        assert not driver.rejections
        driver.request(turn, eligible=rng.choice([None, ["a", "b"], ["c"]]), context={"place": 1})
        driver.rejections.clear()
        if (roll := rng.random()) < 0.15:
            action = rng.choice(["pin", "unpin", "pause", "resume", "reset"])
            driver.command(action, arm=rng.choice("abc"))
            driver.rejections.clear()
        elif roll < 0.22:
            driver.crash(wild_table(rng, objective))
        driver.wait(rng.choice([0, 0.3, 1, 1, 1, 70, 10**6]))
        assert [str(each) for each in driver.incidents if not each.is_alarm] == []
        json.dumps(driver.summary(), allow_nan=False)
        if turn % 8 == 7:
            assert content(driver.recovered()) == content(driver.ledger)
    for decision in driver.decisions:
        chances = [decision["weights"]]
        chances += [Model(decision["model"]).probabilities({})] if "model" in decision else []
        assert all(sum(c.values()) == pytest.approx(1) and min(c.values()) >= 0 for c in chances)
