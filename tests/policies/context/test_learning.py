"""What `split` learns from context, and what that costs it."""

import json
import math
import random

import numpy as np
import pytest

from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.context.bulk import Scores
from stream_agent.policies.split.context.effects import MOST_VALUES
from stream_agent.policies.weights import Trials
from stream_agent.protocol.draw import draw
from stream_agent.protocol.rule import Model

COUNTRIES = ["DE", "FR", "US", "BR"]


def build(features, arms="abc", state=None):
    space = Arms(tuple(arms), tuple(features.items()))
    return build_policy(policy_class("split"), space, {}, 0, state)


def shares(policy, **context):
    split = policy.split()
    return Model(split.model).probabilities(context) if split.model else split.weights


def play(policy, steps, context_of, chance_of, rows=200, seed=0):
    """Gives the mean chance of what was played."""
    rng, earned = random.Random(seed), 0.0
    for _ in range(steps):
        split, trials = policy.split(), []
        model = Model(split.model) if split.model else None
        for _ in range(rows):
            context = context_of(rng)
            weights = model.probabilities(context) if model and context else split.weights
            arm, probability = draw(weights, rng.random())
            earned += (chance := chance_of(arm, context))
            reward = float(rng.random() < chance)
            trials.append(Trials(arm, 1, reward, reward, probability, context=context or None))
        policy.observe(trials)
        policy.advance(1.0)
    return earned / (steps * rows)


def country_and_card(rng):
    return {"country": rng.choice(COUNTRIES), "card": rng.choice(["visa", "amex"])}


def by_country(arm, context):
    """a is best, but b in Brazil. The card makes no difference."""
    if context.get("country") == "BR":
        return {"a": 0.6, "b": 0.9, "c": 0.6}[arm]
    return {"a": 0.95, "b": 0.65, "c": 0.6}[arm]


@pytest.fixture(scope="module")
def learned():
    policy = build({"country": "category", "card": "category"})
    play(policy, 40, country_and_card, by_country)
    return policy.snapshot()


@pytest.fixture
def policy(learned):
    return build({"country": "category", "card": "category"}, state=learned)


def test_each_value_gets_its_best_arm(policy):
    assert shares(policy, country="BR", card="visa")["b"] > 0.9
    assert shares(policy, country="DE", card="visa")["a"] > 0.9
    assert policy.best() == "a"
    found = policy.report().context
    assert [(each.arm, each.where) for each in found.best] == [("b", {"country": ["BR"]})]
    assert found.best[0].share == pytest.approx(0.25, abs=0.05)
    assert found.best[0].lead == pytest.approx(0.3, abs=0.12)
    assert (found.features["country"].matters, found.features["card"].matters) == (True, False)


def test_a_new_value_and_a_missing_feature_lean_on_the_known_ones(policy):
    for context in {"country": "JP"}, {"card": "visa"}:
        chances = shares(policy, **context)
        assert sum(chances.values()) == pytest.approx(1)
        assert chances["a"] > 0.9


def test_features_of_pure_noise_change_no_weight():
    plain, noisy = build({}), build({"country": "category", "card": "category"})
    for each in plain, noisy:
        play(each, 30, country_and_card, lambda arm, _: by_country(arm, {}))
    assert noisy.split().model is None
    assert noisy.split().weights == pytest.approx(plain.split().weights)


def test_an_arm_that_starts_badly_is_found_where_it_is_best():
    def chance(arm, context):
        return 0.7 if arm == "a" else 0.99 if context["country"] == "BR" else 0.45

    def steps_to_find(seed):
        policy = build({"country": "category"}, "ab")
        play(policy, 1, country_and_card, lambda arm, _: 0.7 if arm == "a" else 0.2, 24, seed)
        for step in range(100):
            play(policy, 1, country_and_card, chance, 50, 1000 * seed + step + 100)
            if shares(policy, country="BR")["b"] > 0.8 > 0.2 > shares(policy, country="DE")["b"]:
                return step
        return math.inf

    assert max(map(steps_to_find, range(20))) < 100


def test_trials_that_come_one_at_a_time_teach_a_rare_arms_effects():
    policy = build({"country": "category"}, "ab")
    steady = [Trials("a", 15, 10.5, 7.35, context={"country": each}) for each in COUNTRIES]
    for country in COUNTRIES * 12:
        reward = float(country == "BR")
        policy.observe([*steady, Trials("b", 1, reward, reward, context={"country": country})])
        policy.advance(1.0)
    best = policy.report().context.best
    assert [(each.arm, each.where) for each in best] == [("b", {"country": ["BR"]})]


def test_swings_of_whole_arms_are_blamed_on_no_value():
    def shop(rng):
        return {"shop": str(int(rng.expovariate(0.2)))}

    policy, rng = build({"shop": "category"}), random.Random(0)
    for step in range(150):
        chances = {arm: rng.choice([0.99, 0.99, 0.6, 0.2]) for arm in "abc"}
        play(policy, 1, shop, lambda arm, _, chances=chances: chances[arm], seed=step)
        assert not policy.report().context.down


def test_a_value_that_was_always_hard_is_in_no_outage():
    def shop(rng):
        return {"shop": "hard" if rng.random() < 0.1 else "easy"}

    policy = build({"shop": "category"}, "ab")
    play(policy, 10, lambda _: {"shop": "easy"}, lambda *_: 0.9)
    for step in range(10):
        play(policy, 1, shop, lambda _, at: 0.1 if at["shop"] == "hard" else 0.9, seed=step)
        assert not policy.report().context.down


def test_an_interaction_is_found_where_neither_feature_matters_alone():
    def chance(arm, context):
        return (
            0.9 if (arm == "a") == ((context["country"] < "F") == (context["card"] < "v")) else 0.5
        )

    policy = build({"country": "category", "card": "category"}, "ab")
    play(policy, 15, country_and_card, chance)
    assert play(policy, 5, country_and_card, chance, seed=1) > 0.88
    found = policy.report().context
    assert found.interactions == [("card", "country")]
    assert {len(each.where) for each in found.best} == {2}


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_a_number_needs_no_scaling_and_no_straight_line(unit):
    def amount(rng):
        return {"amount": unit * math.exp(rng.gauss(0, 3))}

    def chance(arm, context):
        return 0.7 if arm == "a" else 0.95 if 0.2 < context["amount"] / unit < 5 else 0.4

    policy = build({"amount": "number"}, "ab")
    play(policy, 25, amount, chance)
    assert [shares(policy, amount=unit * each)["b"] > 0.5 for each in (1e-3, 1, 1e3)] == [0, 1, 0]


def test_a_number_is_cut_anew_when_its_values_move_away():
    def chance(arm, context):
        return 0.7 if arm == "a" else 0.95 if context["size"] > 1000.5 else 0.45

    policy = build({"size": "number"}, "ab")
    play(policy, 2, lambda rng: {"size": rng.random()}, lambda *_: 0.7)
    play(policy, 30, lambda rng: {"size": 1000 + rng.random()}, chance)
    assert shares(policy, size=1000.9)["b"] > 0.8 > 0.2 > shares(policy, size=1000.1)["b"]


def test_an_outage_for_one_value_is_left_there_alone_and_forgotten_when_it_ends(policy):
    def broken(arm, context):
        return 0.02 if (arm, context["country"]) == ("a", "FR") else by_country(arm, context)

    play(policy, 2, country_and_card, broken)
    assert shares(policy, country="FR", card="visa")["a"] < 0.1
    assert shares(policy, country="DE", card="visa")["a"] > 0.9
    report = policy.report()
    assert [(each.arm, each.feature, each.value) for each in report.context.down] == [
        ("a", "country", "FR")
    ]
    assert not report.arms["a"].down

    play(policy, 10, country_and_card, broken, seed=1)
    play(policy, 25, country_and_card, by_country, seed=2)
    assert not policy.report().context.down
    assert shares(policy, country="FR", card="visa")["a"] > 0.9


def test_an_outage_is_named_where_a_failure_earns_more_than_the_least():
    def step(failing):
        for arm, good in ("a", 0.7), ("b", 0.5):
            for country in COUNTRIES:
                wins = 0 if (arm, country) == failing else 10 * good
                sums = wins + 0.4 * (10 - wins), wins + 0.16 * (10 - wins)
                policy.observe([Trials(arm, 10, *sums, context={"country": country})])
        policy.advance(1.0)
        return [(each.arm, each.value) for each in policy.report().context.down]

    policy = build({"country": "category"}, "ab")
    assert not any(step(None) for _ in range(20))
    assert [step(("a", "FR")) for _ in range(10)][2:] == [[("a", "FR")]] * 8
    assert [step(None) for _ in range(3)][-1] == []


def test_an_outage_of_a_whole_arm_is_learned_once_for_all_contexts(policy):
    def broken(arm, context):
        return 0.0 if arm == "a" else by_country(arm, context)

    # Only one country has traffic, and the others learn from it.
    play(policy, 2, lambda rng: country_and_card(rng) | {"country": "DE"}, broken)
    assert shares(policy, country="US", card="visa")["a"] < 0.1
    report = policy.report()
    assert report.arms["a"].down
    assert not report.context.down

    play(policy, 30, country_and_card, by_country, seed=1)
    assert shares(policy, country="US", card="visa")["a"] > 0.8
    assert shares(policy, country="BR", card="visa")["b"] > 0.8


@pytest.mark.slow
def test_a_feature_with_endless_values_stays_bounded_and_is_reported():
    def context(rng):
        return {"country": rng.choice(COUNTRIES), "user": f"{rng.getrandbits(128):x}"}

    policy = build({"country": "category", "user": "category"})
    play(policy, 20, context, by_country, rows=1000)
    early = len(policy.snapshot())
    assert play(policy, 30, context, by_country, rows=1000, seed=1) > 0.92
    assert len(policy.snapshot()) < 1.2 * early < 500_000
    features = policy.report().context.features
    assert features["user"].values <= MOST_VALUES
    assert (features["user"].crowded, features["country"].crowded) == (True, False)


@pytest.mark.parametrize(("length", "least_rows"), [(8, 1000), (200, 100)])
def test_a_model_of_a_thousand_values_fits_in_a_message(length, least_rows):
    rng, policy = random.Random(0), build({"shop": "category"}, "abcde")
    names = [f"{number:é>{length}}" for number in range(1000)]
    tallies = [
        Trials(arm, 100, total, total, context={"shop": name})
        for name in names
        for arm in "abcde"
        if (total := rng.randint(60, 99))
    ]
    policy.observe(tallies)
    policy.advance(1.0)
    model = policy.split().model
    assert len(json.dumps(model, separators=",:", ensure_ascii=False).encode()) < 60_000
    assert len(model["terms"][0]["rows"]) >= least_rows


def test_a_restored_policy_goes_on_exactly_alike():
    def context(rng):
        return country_and_card(rng) | {"amount": rng.expovariate(1)}

    def chance(arm, context):
        return by_country(arm, context) * (0.5 if arm == "b" and context["amount"] > 1 else 1)

    features = {"country": "category", "card": "category", "amount": "number"}
    kept, restored = build(features), build(features)
    for step in range(40):
        restored = build(features, state=restored.snapshot())
        for each in kept, restored:
            play(each, 1, context, chance, rows=(7, 150)[step % 2], seed=step)
    assert kept.split().model
    given, read = (
        Scores(m, kept.split().contexts) for m in (kept.split().tables, kept.split().model)
    )
    assert (given.steered() == read.steered()).all()
    assert (restored.split(), restored.report()) == (kept.split(), kept.report())
    assert restored.snapshot() == kept.snapshot()


def test_arms_and_features_may_change_without_losing_the_rest(learned):
    policy = build({"country": "category", "card": "number", "hour": "number"}, "dba", learned)
    assert shares(policy, country="BR")["b"] > 10 * shares(policy, country="BR")["a"]
    play(policy, 3, lambda rng: {"country": "DE", "card": rng.random()}, lambda *_: 0.9)

    plain = build({}, state=learned)
    assert plain.split().model is None
    pulls = {name: each.pulls for name, each in plain.report().arms.items()}
    assert sum(pulls.values()) == 8000
    again = build({"country": "category"}, state=plain.snapshot())
    assert {name: each.pulls for name, each in again.report().arms.items()} == pulls


def test_history_teaches_the_effects():
    policy = build({"country": "category"})
    for arm in "abc":
        contexts = [{"country": country} for country in COUNTRIES]
        totals = [500 * by_country(arm, context) for context in contexts]
        policy.observe(
            [
                Trials(arm, 500, t, t, None, None, None, c)
                for t, c in zip(totals, contexts, strict=True)
            ]
        )
    policy.advance(1.0)
    assert shares(policy, country="BR")["b"] > 0.5 < shares(policy, country="DE")["a"]


def test_the_rule_for_many_contexts_agrees_with_the_rule_for_one(policy):
    model = policy.split().model | {"share": 0.5, "fixed": [0.5, 0.0, 0.0]}
    contexts = [
        {"country": "BR"},
        {"country": "DE", "card": "visa"},
        {"country": "JP"},
        {"card": "x"},
    ]
    eligible = ["abc", "bc", "ac", "abc"]
    mask = np.array([[arm in each for each in eligible] for arm in "abc"], float)
    for context, some, column in zip(
        contexts, eligible, Scores(model, contexts).probabilities(mask).T, strict=True
    ):
        one = Model(model).probabilities(context, some)
        assert column == pytest.approx([one.get(arm, 0.0) for arm in "abc"])
