"""The model in decisions: rollout, orders, guards, requests and the gain."""

import random
from statistics import fmean

import pytest

from stream_agent.protocol.draw import draw
from stream_agent.protocol.rule import Model
from tests.support.driver import Driver, arms

CONTEXT = 'context = { country = "category", amount = "number" }\n'
CHANCES = {
    "DE": {"a": 0.95, "b": 0.5, "c": 0.4},
    "FR": {"a": 0.9, "b": 0.8, "c": 0.3},
    "US": {"a": 0.9, "b": 0.3, "c": 0.8},
    "BR": {"a": 0.4, "b": 0.9, "c": 0.5},
}
BEST = fmean(max(each.values()) for each in CHANCES.values())
EVEN = fmean(fmean(each.values()) for each in CHANCES.values())


def gateway(more=""):
    driver = Driver(arms(CONTEXT + more, policy="split"))
    driver.wait(0)
    return driver


def shares(decision, country):
    if "model" not in decision:
        return decision["weights"]
    return Model(decision["model"]).probabilities({"country": country})


def overall(decision, arm):
    return fmean(shares(decision, country).get(arm, 0.0) for country in CHANCES)


def serve(driver, steps, *, rows=200, reported=True, weights_of=shares):
    """Gives the mean chance of what was played."""
    rng, played = random.Random(driver.last["step"]), []
    for _ in range(steps):
        decision, rewards = driver.last, []
        weights = {country: weights_of(decision, country) for country in CHANCES}
        for country in rng.choices(list(CHANCES), k=rows):
            arm, probability = draw(weights[country], rng.random())
            played.append(CHANCES[country][arm])
            reward = {"step": decision["step"], "arm": arm, "context": {"country": country}}
            reward["reward"] = int(rng.random() < played[-1])
            rewards.append(reward | {"probability": probability} if reported else reward)
        driver.send("reward", *rewards)
        driver.wait(1)
    return fmean(played)


def taught(more=""):
    """An experiment that has seen enough of every arm in every country."""
    driver = gateway(more)
    tallies = [
        {"arm": arm, "count": 500, "sum": 500 * chance, "context": {"country": country}}
        for country, chances in CHANCES.items()
        for arm, chance in chances.items()
    ]
    for _ in range(3):
        driver.send("reward", *tallies)
        driver.wait(1)
    return driver


def test_decisions_carry_a_model_that_survives_a_crash():
    driver = gateway()
    assert "model" not in driver.last
    serve(driver, 15)
    driver.crash()
    assert serve(driver, 5) > BEST - 0.03
    assert shares(driver.last, "BR")["b"] > 0.9
    assert max(driver.last["weights"], key=driver.last["weights"].get) == driver.last["best"] == "a"
    (segment,) = (each for each in driver.summary()["context"]["best"] if each["lead"] > 0.2)
    assert (segment["arm"], segment["where"]) == ("b", {"country": ["BR"]})


def test_the_rollout_mixes_the_baseline_into_every_context():
    driver = taught('baseline = "c"\nrollout = 0.25')
    assert shares(driver.last, "BR") == pytest.approx({"a": 0, "b": 0.25, "c": 0.75}, abs=0.01)
    driver.command("rollout", share=0)
    assert "model" not in driver.last


def test_a_pin_and_a_pause_hold_in_every_context():
    driver = taught()
    driver.command("pause", arm="b")
    assert shares(driver.last, "BR").keys() == {"a", "c"}
    assert shares(driver.last, "BR")["c"] > 0.9
    driver.command("pin", arm="c")
    assert "model" not in driver.last


def test_a_maximum_holds_over_all_traffic_and_sheds_the_requests_that_lose_least():
    decision = taught("guard.max_share = { a = 0.4 }").last
    assert overall(decision, "a") == pytest.approx(0.4, abs=0.02)
    assert decision["weights"]["a"] <= 0.4
    assert shares(decision, "DE")["a"] > 0.95
    assert shares(decision, "FR")["c"] < 0.02 > shares(decision, "US")["b"]


def test_a_minimum_is_met_where_it_costs_least():
    decision = taught("guard.min_share = { c = 0.2 }").last
    assert overall(decision, "c") == pytest.approx(0.2, abs=0.02)
    assert shares(decision, "US")["c"] > 0.7


@pytest.mark.parametrize(
    ("more", "most"),
    [
        ('baseline = "a"\nrollout = 0.5\nguard.max_share = { a = 0.6 }', {"a": 0.6}),
        ('baseline = "a"\nrollout = 0.1\nguard.max_share = { a = 0.6 }', {"a": 0.6}),
        ("guard.max_share = 0.35", {"a": 0.35, "b": 0.35, "c": 0.35}),
        ("guard.max_share = { a = 0 }", {"a": 0}),
    ],
)
def test_guards_hold_with_a_baseline_and_with_each_other(more, most):
    decision = taught(more).last
    assert shares(decision, "BR") != shares(decision, "US")
    for arm, share in most.items():
        assert overall(decision, arm) <= share * 1.04


@pytest.mark.parametrize("guard", ["", "guard.max_share = { a = 0.5 }"])
@pytest.mark.slow
def test_a_request_is_drawn_by_its_context_and_its_reward_teaches_that_context(guard):
    driver, rng, played = (
        Driver(arms(CONTEXT + f"step.on_request = true\n{guard}", policy="split")),
        random.Random(0),
        [],
    )
    for batch in range(60):
        countries = dict(enumerate(rng.choices(list(CHANCES), k=20), 20 * batch))
        driver.send(
            "request", *({"request_id": n, "context": {"country": c}} for n, c in countries.items())
        )
        rewards = []
        for decision in driver.decisions[-20:]:
            assert "model" not in decision
            assert decision["probability"] == pytest.approx(decision["weights"][decision["arm"]])
            chance = CHANCES[countries[decision["request_id"]]][decision["arm"]]
            rewards.append({"step": decision["step"], "reward": int(rng.random() < chance)})
            played.append((chance, decision["arm"] == "a"))
        driver.send("reward", *rewards)
    assert fmean(chance for chance, _ in played[-400:]) > 0.83
    assert fmean(is_a for _, is_a in played[-400:]) < (0.57 if guard else 1)
    answer = driver.request("x", context={"country": "BR"}, eligible=["a", "c"])
    assert answer["weights"]["b"] == 0


@pytest.mark.parametrize("reported", [True, False])
def test_the_gain_is_right_whether_or_not_rewards_give_their_probability(reported):
    driver = gateway("rollout = 0.5")
    earned = serve(driver, 40, reported=reported)
    summary = driver.summary()
    gain, projected = summary["gain"], summary["projected_gain"]
    assert gain["low"] < earned - EVEN < gain["high"] < gain["low"] + 0.06
    assert projected["low"] < 2 * (earned - EVEN) < projected["high"] < projected["low"] + 0.12


def test_shadow_mode_says_what_choosing_by_context_would_have_earned():
    driver = gateway("rollout = 0")
    serve(driver, 40, reported=False)
    summary = driver.summary()
    assert summary["gain"]["mean"] == pytest.approx(0, abs=0.01)
    assert summary["projected_gain"]["mean"] == pytest.approx(BEST - EVEN, abs=0.035)


def test_means_are_over_all_requests_and_not_those_that_an_arm_was_given():
    covers = []
    for start in range(7):
        driver = gateway("rollout = 0.7")
        for _ in range(start):
            driver.wait(1)
        serve(driver, 40)
        for name, arm in driver.summary()["arms"].items():
            truth = fmean(each[name] for each in CHANCES.values())
            assert truth - 0.15 < arm["low"] < arm["high"] < truth + 0.15
            covers.append(arm["low"] < truth < arm["high"])
    assert sum(covers) >= 19


def test_a_router_that_ignores_the_model_is_not_given_its_probabilities():
    driver = gateway()
    serve(driver, 30, reported=False, weights_of=lambda *_: dict.fromkeys("abc", 1 / 3))
    gain = driver.summary()["gain"]
    assert -0.05 < gain["low"] < 0 < gain["high"] < 0.05


@pytest.mark.parametrize(
    ("context", "named"),
    [
        ({"country": ["DE"]}, "`context.country`"),
        ({"country": 1.5}, "`context.country`"),
        ({"country": "x" * 201}, "`context.country`"),
        ({"amount": "12"}, "`context.amount`"),
        ({"amount": True}, "`context.amount`"),
        ("DE", "context"),
    ],
)
def test_a_wrong_type_is_rejected_by_name(context, named):
    driver = gateway()
    driver.reward(1, arm="a", context=context)
    (rejection,) = driver.rejections
    assert named in rejection.message
    assert driver.summary()["rewards"] == 0


def test_odd_but_valid_contexts_all_teach():
    driver = taught()
    odd = [{}, None, {"country": None}, {"country": ""}, {"country": 7}, {"country": 7.0}]
    odd += [{"colour": []}, {"amount": -1e308}, {"amount": 10**30}, {"amount": 5e-324}]
    for _ in range(3):
        driver.send("reward", *({"arm": "a", "reward": 1, "context": each} for each in odd * 30))
        driver.wait(1)
    summary = driver.summary()
    assert (driver.rejections, summary["set_aside"], summary["rewards"]) == ([], None, 18_900)
    assert summary["context"]["features"]["country"]["values"] == len(CHANCES) + 2


def test_an_arm_that_improves_for_all_values_but_one_does_not_stop_a_busy_policy():
    driver = gateway()
    for elsewhere in [0.3] * 3 + [0.95] * 5:
        chances = {("a", country): elsewhere for country in CHANCES} | {("a", "FR"): 0.3}
        chances |= {("b", country): 0.6 for country in CHANCES}
        tallies = [
            {"arm": arm, "count": 5000, "sum": 5000 * chance, "context": {"country": country}}
            for (arm, country), chance in chances.items()
        ]
        driver.send("reward", *tallies)
        driver.wait(1)
    assert driver.incidents == []
    assert shares(driver.last, "FR")["a"] < 0.3 < 0.9 < shares(driver.last, "DE")["a"]


@pytest.mark.parametrize("step", ["", "step.on_request = true\n"])
@pytest.mark.parametrize("kinds", [("category", "number"), ("number", "category")])
def test_a_feature_can_change_its_kind_with_results_on_their_way(step, kinds):
    def table(kind):
        return arms(f'{step}context = {{ country = "category", size = "{kind}" }}', policy="split")

    def context(kind):
        return {"country": "DE", "size": "large" if kind == "category" else 2.5}

    before, after = kinds
    driver = Driver(table(before))
    if step:
        driver.request("open", context=context(before))
    driver.reward(1, arm="a", context=context(before))
    driver.crash(table(after))
    if step:
        driver.reward(1, request_id="open")
    for number in range(3):
        driver.send("reward", *[{"arm": "b", "reward": 1, "context": context(after)}] * 60)
        driver.request(number) if step else driver.wait(1)
        driver.crash()

    summary = driver.summary()
    assert (driver.incidents, driver.rejections, summary["set_aside"]) == ([], [], None)
    assert sum(driver.pulls().values()) == summary["rewards"] == 181 + bool(step)
    assert summary["context"]["features"]["size"]["values"] == 1


@pytest.mark.filterwarnings("error")
def test_a_vanishing_probability_overflows_nothing():
    driver = taught()
    driver.reward(1, arm="a", probability=5e-324, context={"country": "DE"})
    driver.wait(1)
    assert (driver.rejections, driver.incidents) == ([], [])
    assert driver.summary()["rewards"] == sum(driver.pulls().values()) == 18_001
