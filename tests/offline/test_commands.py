"""`simulate` and `replay`, as a user runs them."""

import re
import sys
import tomllib

import msgspec
import numpy as np
import pytest

from stream_agent.engine.spec import Spec
from stream_agent.errors import UserError
from stream_agent.offline.simulate.scenarios import arms, curves, incidents
from tests.offline.support import command, figures, images


@pytest.fixture
def save(tmp_path):
    def save(rows, header="a,b,c"):
        lines = [",".join("" if np.isnan(cell) else str(cell) for cell in row) for row in rows]
        path = tmp_path / "rewards.csv"
        path.write_text("\n".join([header, *lines]), encoding="utf-8")
        return path

    return save


def steady(steps=1500):
    return (np.random.default_rng(0).random((steps, 3)) < [0.3, 0.7, 0.5]).astype(float)


def taking_turns(steps=1500):
    healthy = np.arange(steps)[:, None] // 50 % 3 == np.arange(3)
    return (np.random.default_rng(0).random((steps, 3)) < np.where(healthy, 0.9, 0.1)).astype(float)


def test_replay_gives_costs_in_their_own_units(save):
    path = save([[300.0, 100.0, 200.0]] * 600)
    found = figures("replay", path, "--policy", "remix-auto", "--goal", "minimize")
    assert (found["steps"], found["best_fixed_mean"], found["uniform_mean"]) == (600, 100, 200)
    pulls = found["pulls"]
    assert sum(pulls.values()) == 600
    assert found["best"] == max(pulls, key=pulls.get) == "b"
    assert found["mean_reward"] == pytest.approx(np.dot([*pulls.values()], [300, 100, 200]) / 600)


def test_units_change_no_choice(save):
    plain = figures("replay", save(steady(300)), "--policy", "tracker")
    scaled = figures("replay", save(steady(300) * 5000 - 20), "--policy", "tracker")
    assert scaled["pulls"] == plain["pulls"]
    assert scaled["mean_reward"] == pytest.approx(plain["mean_reward"] * 5000 - 20)


def test_an_empty_cell_is_lost_and_not_a_zero(save):
    path = save([[1.0, 0.5, 0.0], [np.nan, 0.5, 0.0]] * 10)
    found = figures("replay", path, "--policy", "best-fixed")
    assert (found["mean_reward"], found["lost"], found["pulls"]["a"]) == (1, 10, 20)


@pytest.mark.parametrize("kept", [1, 2])
@pytest.mark.slow
def test_leads_are_not_shrunk_by_empty_cells(save, kept):
    rows = steady()
    rows[np.random.default_rng(1).random(rows.shape).argsort() >= kept] = np.nan
    text = command("replay", save(rows))
    found = re.search(r"uniform +(\S+) +(\S+) ± (\S+)", text)
    mean, lead, margin = map(float, found.groups())
    assert lead == pytest.approx(mean - np.nanmean(rows[:, 1]), abs=2e-4)
    assert 0.02 < margin < 0.1
    assert "did not clearly beat an even split" not in " ".join(text.split())


def test_the_seed_decides_the_run(save):
    arguments = ["replay", save(steady(200)), "--policy", "thompson", "--seed"]
    assert figures(*arguments, 1) == figures(*arguments, 1)
    assert figures(*arguments, 1)["pulls"] != figures(*arguments, 2)["pulls"]


@pytest.mark.slow
def test_streaks_call_for_tracker_and_the_printed_configuration_is_valid(save):
    text = command("replay", save(taking_turns()))
    words = " ".join(text.split())
    assert "Use tracker. It did better than remix-auto" in words
    assert "still shows clearly" in words
    [table] = tomllib.loads(text[text.index("[experiments") :])["experiments"].values()
    spec = msgspec.convert(table, Spec)
    spec.validate()
    assert (spec.arms, spec.policy) == (("a", "b", "c"), "tracker")


@pytest.mark.slow
def test_independent_rewards_call_for_remix_auto(save):
    found = figures("replay", save(steady(400)))
    assert found["policy"] == found["advice"]["policy"] == "remix-auto"
    assert "says nothing clear" in " ".join(found["advice"]["reasons"])
    assert found["mean_reward"] == found["policies"]["remix-auto"]["mean_reward"]


@pytest.mark.parametrize(
    ("rows", "header", "reason"),
    [
        ([[1.0, 0.0]], "a,b", "200 rows or more"),
        ([[7.0]] * 250, "only", "two arms"),
        ([[0.0, 0.0]] * 250, "a,b", "did not clearly beat an even split"),
        ([[5.0, 5.0]] * 250, "a,b", "did as well as tracker."),
    ],
)
def test_a_table_that_cannot_tell_policies_apart_says_so(save, rows, header, reason):
    assert reason in " ".join(figures("replay", save(rows, header))["advice"]["reasons"])


def test_simulate_lists_every_scenario_once():
    names = [line.split()[0] for line in command("simulate").splitlines()]
    assert names == [*arms.SCENARIOS, *incidents.SCENARIOS, *curves.SCENARIOS]


@pytest.mark.slow
def test_simulate_counts_regret_from_the_true_means():
    found = figures("simulate", "iid-wide", "--steps", 1000, "--seeds", 2)["policies"]
    assert [*found][:3] == ["remix-auto", "tracker", "remix-ucb"]
    assert found["best-fixed"]["regret"] == 0
    assert found["uniform"]["regret"] == pytest.approx(400, rel=0.1)
    assert found["thompson"]["regret"] < found["ucb1"]["regret"] < 200


def test_one_policy_can_be_compared_under_two_sets_of_options():
    wary = 'remix-ucb:alpha=2,waiting="epoch"'
    arguments = ["--steps", 400, "--seeds", 1, "--policy", "remix-ucb", "--policy", wary]
    found = figures("simulate", "iid-wide", *arguments)["policies"]
    assert found[wary]["regret"] == pytest.approx(400 * 0.4)
    assert found["remix-ucb"]["regret"] < 100
    assert found[wary]["regret_error"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "nope"], "no scenario is named 'nope'; there are iid"),
        (["simulate", "iid", "--policy", "nope"], "no policy is named 'nope'.*thompson"),
        (["simulate", "iid", "--policy", "hct"], "hct: it does not take named arms"),
        (["simulate", "iid", "--policy", "remix-ucb:alpha=0"], "alpha"),
        (["simulate", "iid", "--policy", "remix-ucb:alpha"], "cannot read the options"),
        (["simulate", "iid", "--policy", "ucb1:c=2"], "takes no options"),
        (["simulate", "iid", "--delay", 10**6], "--delay is at most 99,999"),
        (["simulate", "iid", "--report", "absent/report.html"], "there is no folder absent"),
        (["replay", "absent.csv"], "absent.csv: No such file"),
        (["replay", "rewards.csv", "--min", 5], "cannot run from 5 to 1"),
        (["replay", "rewards.csv", "--report", "rewards.csv"], "would overwrite"),
    ],
)
def test_a_mistake_is_named(arguments, message, save, monkeypatch):
    monkeypatch.chdir(save(steady(10)).parent)
    with pytest.raises(UserError, match=message):
        command(*arguments)


def test_a_report_without_matplotlib_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UserError, match=r"pip install .*\[report\]"):
        command("simulate", "iid", "--report", tmp_path / "report.html")


@pytest.mark.slow
def test_names_stay_text_in_the_terminal_and_in_a_self_contained_report(save, tmp_path):
    names = ["<script>x</script>", "[red]$\\x$:smile:", "_東京"]
    path, report = save(steady(300)[:, [1, 0, 2]], ",".join(names)), tmp_path / "report.html"
    text = command("replay", path, "--policy", "remix-auto", "--report", report)
    page = report.read_text(encoding="utf-8")
    _, traffic, intervals = images(page)
    assert all(name in text and name in traffic and name in intervals for name in names)
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("src=") == 3
    assert "href=" not in page


@pytest.mark.parametrize(("scenario", "axis"), [("timeout", "milliseconds"), ("hartmann", "y")])
@pytest.mark.slow
def test_a_report_on_parameters_draws_the_tree(tmp_path, scenario, axis):
    report = tmp_path / "report.html"
    options = ["--steps", 500, "--seeds", 2, "--policy", "hct", "--policy", "thompson"]
    command("simulate", scenario, *options, "--report", report)
    regret, traffic, tree = images(report.read_text(encoding="utf-8"))
    assert "thompson" in regret
    assert "thompson" in traffic
    assert axis in tree.split()
    assert "thompson" not in tree
    assert "$" not in traffic + tree
    assert ("10,000" in traffic and "10,000" in tree) == (scenario == "timeout")


def test_plots_are_saved_as_png_even_for_one_row(save, tmp_path):
    command("replay", save([[1.0, 1.0, 1.0]]), "--policy", "ucb1", "--plots", tmp_path / "plots")
    saved = {path.name: path.read_bytes()[:4] for path in (tmp_path / "plots").iterdir()}
    assert saved == {"gain.png": b"\x89PNG", "traffic.png": b"\x89PNG"}
