"""The gauntlet in miniature, and the parts on which its figures rest."""

import math
from functools import partial

import numpy as np
import pytest

from benchmarks.gauntlet import load, step_cost
from benchmarks.gauntlet.__main__ import FAMILIES, PAGE, main, play, with_reports
from benchmarks.gauntlet.family import Measure, Options
from benchmarks.gauntlet.generator import generate
from benchmarks.gauntlet.players import Embedded, Setup
from benchmarks.gauntlet.random_worlds import is_clearly_below
from benchmarks.gauntlet.rivals import Breaker, Even, FixedOrder, Thompson
from benchmarks.gauntlet.traffic import Delay, Payout, Trace, Traffic


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_world_is_played_or_said_to_be_left_out(family):
    options = Options([family.name], seeds=1, first_seed=0, random=12, longest=6)
    results = {key: job.call() for key, job in family.jobs(options).items()}
    report = family.report(options, results)

    assert results
    assert "met |" in report or "**missed** |" in report
    assert "failed to run" not in report
    assert "nan" not in report.split()
    assert all(name in report for name in family.names())
    assert report in with_reports(PAGE.read_text("utf-8"), {family.name: report})
    assert "failed to run" in family.report(options, {})


def test_the_command_plays_what_is_named_and_says_what_it_lacks(capsys):
    assert main(["one-timeout", "series-1", "--quick", "--jobs", "1"]) == 0

    printed = capsys.readouterr().out
    assert "| one-timeout |" in printed
    assert "Left out for want of `--data`: series-1." in printed
    assert "revenue" not in printed


def test_the_figures_do_not_depend_on_the_number_of_processes():
    options = Options(["revenue"], seeds=2, first_seed=0, longest=10)
    assert play(options, 1) == play(options, 2)


def test_writing_replaces_only_what_is_between_the_markers():
    page = "a\n<!-- x -->\nold\n<!-- end of x -->\nb\n"
    assert with_reports(page, {"x": "new"}) == "a\n<!-- x -->\n\nnew\n\n<!-- end of x -->\nb\n"


def test_a_target_is_judged_on_the_figure_that_is_shown():
    worst = Measure("steps", "", ".0f", most=200, over=max)
    assert (worst.show([3, 200]), worst.verdict([3, 200])) == ("200", "met")
    assert (worst.show([3, math.inf]), worst.verdict([3, math.inf])) == ("never", "**missed**")
    assert Measure("share", "", least=0.5).verdict([0.2, 0.7]) == "**missed**"


def test_a_passing_majority_is_no_lead():
    shares = np.array([0] * 3 + [1] * 9 + [0] + [1] * 10)[:, None]
    assert Trace(shares, shares).steps_to_lead(0) == 13
    assert Trace(shares[:-1], shares).steps_to_lead(0) == math.inf


@pytest.mark.parametrize("rival", [Thompson, Breaker])
@pytest.mark.parametrize("payout", [Payout(), Payout("amounts", 1e6), Payout("graded", 1e-4)])
def test_a_rival_leaves_a_dead_leader_and_returns_at_any_scale(rival, payout):
    traffic = Traffic(rival(Setup(2, 0, is_binary=payout == Payout())), payout)
    phases = [0.9, 0.6], [0.0, 0.6], [0.9, 0.6]
    shares = [traffic.hold(levels, 60).weights[-10:, 0].mean() for levels in phases]
    assert shares == pytest.approx([1, 0, 1], abs=0.1)


@pytest.mark.parametrize("amends", [False, True])
def test_late_results_all_reach_the_agent_once(amends):
    player = Embedded(Setup(2, 0))
    traffic = Traffic(player, delay=Delay.exponential([1, 4], 4, amends=amends))
    traffic.hold([1.0, 1.0], 5, trials=30, parts=3)
    assert player.summary()["mean_reward"] < 1 if amends else player.summary()["rewards"] < 100

    traffic.hold([1.0, 1.0], 12, trials=0)
    assert (player.summary()["rewards"], player.summary()["mean_reward"]) == (150, 1)
    player.finish()


@pytest.mark.parametrize("limit", [load.Window, load.Bucket])
@pytest.mark.parametrize(("maker", "served"), [(Even, 1), (partial(FixedOrder, [0]), 0.6)])
def test_a_quota_refuses_only_what_is_over_it(limit, maker, served):
    traffic = Traffic(maker(Setup(2, 0)), limit=limit(np.full(2, 120), 5))
    assert traffic.hold([1.0, 1.0], 50).earned[10:].mean() == pytest.approx(served, abs=0.001)


def test_the_oracles_agree_with_a_search_of_all_splits():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 201)
    splits = np.array([(a, b, 1 - a - b) for a in grid for b in grid if a + b <= 1])
    levels, slopes, quotas = rng.uniform(0.3, 1, (8, 3)), np.array([0.1, 0.5, 0.9]), [0.2, 0.5, 0.6]

    sloped = (levels @ (splits * (1 - slopes * splits)).T).max(1)
    capped = (levels @ np.minimum(splits, quotas).T).max(1)
    assert load.best_under_slopes(levels, slopes) == pytest.approx(sloped, abs=1e-4)
    assert load.best_under_quotas(levels, np.array(quotas)) == pytest.approx(capped)


def test_random_worlds_have_every_trait_and_repeat():
    worlds = [generate(seed, longest=5) for seed in range(200)]
    traits = " ".join(trait for world in worlds for trait in world.traits)
    wanted = "succeed pay ± calm drift cycle hourly outages slopes window bucket cold amendments"
    assert [word for word in wanted.split() if word not in traits] == []
    assert np.array_equal(generate(7, longest=5).levels, worlds[7].levels)


def test_only_a_steady_shortfall_is_clearly_below_an_even_split():
    assert is_clearly_below([-0.1, -0.2] * 6)
    assert not is_clearly_below([-0.6, 0.4] * 6)
    assert not is_clearly_below([-0.01] * 12)


def test_the_cost_of_a_step_can_be_measured_in_a_checkout():
    assert step_cost.measure(PAGE.resolve().parents[2], (5, 200, 20)) > 0
