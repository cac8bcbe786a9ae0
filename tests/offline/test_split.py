"""`simulate` and `replay` with policies that publish weights, and with many trials in a step."""

import tomllib

import msgspec
import numpy as np
import pytest

from stream_agent.engine.spec import RewardSpec, Spec
from stream_agent.errors import UserError
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.baselines import Uniform
from stream_agent.offline.simulate.contenders import Contender
from stream_agent.offline.simulate.runner import Conditions, play
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.policies.base import ArmEstimate, ArmsReport, WeighsRewards
from stream_agent.policies.weights import Split, SplitPolicy
from tests.offline.support import command, figures, images


def run(kind, rows, reward, **settings):
    world = ArmsWorld.of_table(Table(("a", "b"), np.array(rows, dtype=float)), reward)
    return play(Contender("plug-in", kind, {}), world, reward, len(rows), Conditions(**settings))


def fixed_weights(calls):
    class Fixed(SplitPolicy):
        def __init__(self, space, options, seed, state):
            pass

        def observe(self, trials):
            calls.extend(trials)

        def advance(self, elapsed):
            calls.append("advance")

        def split(self, eligible=None):
            return Split({"a": 0.75, "b": 0.25})

        def best(self):
            return "a"

        def report(self):
            return ArmsReport(arms=dict.fromkeys("ab", ArmEstimate(pulls=0, mean=None)))

        def snapshot(self):
            return b""

    return Fixed


@pytest.mark.parametrize("delay", [0, 2])
def test_a_plug_in_gets_every_trial_by_its_weights_after_the_delay(delay):
    calls = []
    costs = RewardSpec(100, 300, "minimize")
    done = run(fixed_weights(calls), [[100, 200]] * 50, costs, trials=400, delay=delay)
    trials = [each for each in calls if each != "advance"]
    assert calls.index(trials[0]) == delay == trials[0].age
    assert {(t.arm, t.total / t.count, t.probability) for t in trials} == {
        ("a", 1, 0.75),
        ("b", 0.5, 0.25),
    }
    assert done.pulls == [sum(t.count for t in trials if t.arm == arm) for arm in "ab"]
    assert (sum(done.pulls), done.mean_reward) == (20_000, pytest.approx(125, abs=1))
    assert done.summary["gain"]["low"] < 25 < done.summary["gain"]["high"] < 30


def test_a_one_arm_policy_gets_as_many_trials_and_a_rate_is_a_chance():
    steps = []

    class Spy(Uniform, WeighsRewards):
        def learn_many(self, choice, mean, count):
            steps.append((mean, count))

    done = run(Spy, [[0.3, 0.3]] * 200, RewardSpec(), trials=100)
    means, counts = np.array(steps).T
    assert (set(counts), sum(done.pulls)) == ({100}, 20_000)
    assert (means.mean(), means.std()) == pytest.approx((0.3, 0.046), abs=0.01)


def test_simulate_draws_each_trial_from_the_scenarios_rate():
    flags = ["--steps", 400, "--seeds", 1, "--trials", 50, "--policy", "split"]
    found = figures("simulate", "iid-wide", *flags, "--policy", "best-fixed")["policies"]
    assert found["best-fixed"]["mean_reward"] == pytest.approx(0.9)
    split = found["split"]
    assert split["regret"] == pytest.approx(400 * (0.9 - split["mean_reward"]))
    assert split["true_gain"] == pytest.approx(split["mean_reward"] - 0.5)
    assert split["gain"]["mean"] == pytest.approx(split["true_gain"], abs=0.1)
    assert split["weights"][max(split["weights"], key=split["weights"].get)] > 0.9
    with pytest.raises(UserError, match="--trials needs named arms"):
        command("simulate", "garland", "--trials", 2)


@pytest.fixture
def outage(tmp_path):
    rows = ["0.05,0.8" if 150 <= step < 180 else "0.97,0.8" for step in range(400)]
    (path := tmp_path / "rates.csv").write_text("\n".join(["a,b", *rows]))
    return path


def test_weights_over_time_show_an_outage(outage):
    found = figures("replay", outage, "--policy", "split", "--trials", 200)
    over_time = found["weights_over_time"]
    weight_at = dict(zip(over_time["steps"], over_time["arms"]["a"], strict=True))
    assert weight_at[140] > 0.8 and weight_at[170] < 0.1 and weight_at[400] > 0.8
    assert found["mean_reward"] > found["best_fixed_mean"]


@pytest.mark.slow
def test_replay_advises_split_for_many_trials_and_shows_its_gain(outage, tmp_path):
    text = command("replay", outage, "--trials", 200)
    assert "Use split." in text and "Weights of split over time" in text
    assert "split measured its gain as +" in text
    [table] = tomllib.loads(text[text.index("[experiments") :])["experiments"].values()
    spec = msgspec.convert(table, Spec)
    spec.validate()
    assert (spec.policy, spec.reward.min, spec.reward.max) == ("split", 0, 1)
    command("replay", outage, "--policy", "split", "--report", tmp_path / "report.html")
    assert "gain a trial" in images((tmp_path / "report.html").read_text())[-1]


def test_replay_of_single_trials_says_what_split_does_with_many(outage):
    advice = figures("replay", outage)["advice"]
    assert advice["policy"] == "split" or "with --trials 100 its mean" in advice["reasons"][-1]


@pytest.mark.parametrize(
    ("times", "flags", "seconds"),
    [
        ([1, 2, 3, 4], [], 3600),
        ([f"2026-01-05T10:0{minute}Z" for minute in (6, 4, 2, 0)], [], 120),
        ([1_767_571_200_000 + 500 * n for n in range(4)], ["--rows-per-step", 2], 1),
        ([f"2026-01-0{day}" for day in range(1, 5)], ["--step-seconds", 5], 5),
    ],
)
def test_a_step_lasts_as_the_dates_say_or_else_an_hour(tmp_path, times, flags, seconds):
    (path := tmp_path / "t.csv").write_text("time,a,b\n" + "".join(f"{t},1,0\n" for t in times))
    assert figures("replay", path, "--policy", "split", *flags)["step_seconds"] == seconds


def test_a_policy_is_told_how_long_a_step_is_and_each_takes_that_long():
    told = []

    class Timed(fixed_weights([])):
        def __init__(self, space, options, seed, state):
            told.append(space.step_seconds)

        def advance(self, elapsed):
            told.append(elapsed)

        def jumped(self, arm, count, total):
            return True

    run(Timed, [[0, 1]] * 3, RewardSpec(), trials=50)
    assert told == [3600, 1, 1, 1, 1]


def test_a_policys_fault_ends_the_run():
    class Broken(fixed_weights([])):
        def advance(self, elapsed):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(Broken, [[0, 1]] * 3, RewardSpec())
