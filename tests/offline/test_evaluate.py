"""`evaluate` on logs whose true means are known, and `replay` given a log."""

import json

import numpy as np
import pytest

from stream_agent.errors import UserError
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.shadow import Shadow
from stream_agent.offline.read.rows import Log
from tests.offline.support import command, figures, images

MEANS = np.array([0.66, 0.6])
"""Of the arms a and b, over good and bad hours."""


@pytest.fixture
def save(tmp_path):
    def save(**columns):
        lines = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
        (path := tmp_path / "log.csv").write_text("\n".join([",".join(columns), *lines]))
        return path

    return save


def draw(share_of_a, chances, seed=0):
    """`chances` has a row for each request and a column for each arm."""
    rng = np.random.default_rng(seed)
    picks = (rng.random(len(chances)) >= share_of_a).astype(int)
    return {
        "psp": np.array(["a", "b"])[picks],
        "ok": (rng.random(len(picks)) < chances[np.arange(len(picks)), picks]).astype(int),
        "p": np.where(picks, 1 - share_of_a, share_of_a),
    }


def dated(columns, days=1):
    """With a column of times, which `evaluate` finds by itself."""
    seconds = np.arange(len(columns["psp"])) * (days * 86_400 / len(columns["psp"]))
    return columns | {"when": np.datetime64("2026-03-02") + (1000 * seconds).astype("m8[ms]")}


def steady(means, rows, share_of_a=0.5):
    return draw(share_of_a, np.tile(means, (rows, 1)))


def favoured_when_bad(bad, share=0.85):
    chances = MEANS + np.where(bad, -0.25, 0.25)[:, None]
    return dated(draw(np.where(bad, share, 1 - share), chances), days=10)


def evaluate(path, *flags):
    return figures(
        "evaluate", path, "--arm", "psp", "--reward", "ok", "--rows-per-step", 200, *flags
    )


def holds(found, truth, width):
    return found["low"] <= truth <= found["high"] < found["low"] + width


@pytest.mark.parametrize("flags", [["--probability", "p"], []])
def test_an_arm_favoured_in_bad_hours_does_not_look_bad(save, flags):
    found = evaluate(save(**favoured_when_bad(np.arange(20_000) // 500 % 2)), *flags)
    a, b = found["arms"].values()
    assert a["logged_mean"] < b["logged_mean"] - 0.2
    assert holds(a, 0.66, 0.07) and holds(b, 0.6, 0.07)
    assert holds(b["difference"], -0.06, 0.1)
    assert holds(found["policies"]["uniform"], 0.63, 0.05)
    assert (found["winner"], found["rows"]) == ("a", 20_000)
    assert [w[:28] for w in found["warnings"]] == ["The log has no probabilities"] * (not flags)


def test_it_explains_why_the_plain_averages_disagree(save):
    path = save(**favoured_when_bad(np.arange(12_000) // 3000 % 2))
    text = command("evaluate", path, "--arm", "psp", "--reward", "ok", "--rows-per-step", 500)
    assert "By the plain averages b looks better" in text


def test_context_corrects_for_a_router_that_went_by_it(save):
    hard = np.random.default_rng(1).random(12_000) < 0.5
    path = save(**favoured_when_bad(hard), kind=np.where(hard, "hard", "easy"))
    assert evaluate(path)["leader"] == "b"
    found = evaluate(path, "--context", "kind")
    assert holds(found["arms"]["a"], 0.66, 0.07) and holds(found["arms"]["b"], 0.6, 0.07)


def test_probabilities_that_do_not_fit_the_counts_are_not_used(save):
    columns = favoured_when_bad(np.arange(8000) >= 4000)
    found = evaluate(
        save(**columns | {"p": np.where(columns["psp"] == "a", 0.2, 0.8)}), "--probability", "p"
    )
    assert "do not fit the counts: a was played 2." in found["warnings"][0]
    assert found["probabilities"] == "counted"
    assert holds(found["arms"]["a"], 0.66, 0.1)
    assert [(each["cause"], each["arm"]) for each in found["alarms"]] == [("lost_results", "b")]


def test_tiny_and_missing_probabilities_and_a_rare_arm_are_named(save):
    columns = {name: values.tolist() for name, values in steady(MEANS, 3000).items()}
    columns["p"][5], columns["p"][6], columns["ok"][5], columns["psp"][7] = 1e-9, "", 0, "c"
    found = evaluate(save(**columns), "--probability", "p")
    text = " ".join(found["warnings"])
    assert "missing or 0 in 1 of" in text and "down to 1e-09" in text and "trials: c." in text
    assert holds(found["arms"]["a"], 0.66, 0.2)
    assert found["arms"]["c"]["high"] - found["arms"]["c"]["low"] > 0.7


def test_arms_that_were_played_one_after_the_other_have_no_winner(save):
    path = save(**favoured_when_bad(np.arange(4000) >= 2000, share=1.0), t=range(4000))
    found = evaluate(path, "--time", "t")
    assert (found["winner"], found["verdict"]) == (None, "cannot_tell")
    assert "little or no chance of being played" in found["warnings"][1]


def test_long_streaks_make_no_winner_of_equal_arms(save):
    streaks = np.repeat(np.random.default_rng(3).uniform(0.2, 0.8, (20, 2)), 500, axis=0)
    found = evaluate(save(**dated(draw(0.5, streaks), days=20)))
    a, b = found["arms"].values()
    assert abs(a["logged_mean"] - b["logged_mean"]) > 0.03, "a z-test would name a winner"
    assert (found["ahead"], found["winner"], found["verdict"]) == ("b", None, "ahead")
    assert holds(a["difference"], streaks.mean(axis=0) @ [1, -1], 0.04)


def test_it_says_how_much_more_it_needs_or_that_the_gap_does_not_matter(save):
    path = save(**steady([0.52, 0.5], 2000))
    found = evaluate(path)
    gap = abs(found["arms"]["a"]["mean"] - found["arms"]["b"]["mean"])
    textbook = 2.8**2 / max(gap, found["tolerance"]) ** 2
    assert found["verdict"] == "needs_data"
    assert textbook * 0.8 < 2000 + found["rows_needed"] < textbook * 2
    assert evaluate(path, "--tolerance", 0.1)["verdict"] == "too_close"


def test_an_even_log_gives_the_plain_means_and_the_plain_estimators(save):
    columns = steady([0.02, 0.05], 4000, share_of_a=0.8)
    found = evaluate(save(**columns), "--probability", "p")
    for arm in found["arms"].values():
        assert arm["mean"] == pytest.approx(arm["logged_mean"])
    weights, uniform = 0.5 / columns["p"], found["policies"]["uniform"]
    assert uniform["ips"] == pytest.approx(np.mean(weights * columns["ok"]))
    assert uniform["snips"] == pytest.approx(np.average(columns["ok"], weights=weights))
    assert uniform["effective_samples"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def test_tallies_and_eligible_arms_are_allowed_for(tmp_path):
    """b is the better arm by 0.05, but can take only the hard requests."""
    rng, lines = np.random.default_rng(0), []
    for step in range(1, 201):
        for arm, rate, eligible in ("a", 0.9, ["a"]), ("a", 0.5, None), ("b", 0.55, None):
            tally = {"step": step, "arm": arm, "count": 100, "sum": int(rng.binomial(100, rate))}
            drawn = {"eligible": eligible, "probability": 1} if eligible else {"probability": 0.5}
            lines.append(json.dumps(tally | drawn))
    (path := tmp_path / "rewards.jsonl").write_text("\n".join(lines))
    found = figures("evaluate", path)
    a, b = found["arms"].values()
    assert (found["rows"], found["leader"]) == (60_000, "b")
    assert a["mean"] == pytest.approx((0.9 + 2 * 0.5) / 3, abs=0.01)
    assert b["mean"] - a["mean"] == pytest.approx(0.05, abs=0.015)
    assert b["unseen"] == pytest.approx(1 / 3, abs=0.02)


def test_a_lead_of_one_day_is_no_winner_unless_a_day_is_enough(save):
    path = save(**dated(steady([0.6, 0.5], 8000)))
    assert [evaluate(path)[key] for key in ("ahead", "winner")] == ["a", None]
    assert evaluate(path)["answer"].startswith("a is ahead, but keep testing")
    assert evaluate(path, "--days", 1)["winner"] == "a"
    assert evaluate(save(**dated(steady([0.6, 0.5], 8000), days=7)))["winner"] == "a"


def test_a_log_without_times_gives_the_same_answer_in_every_order(save):
    columns, answers = steady([0.23, 0.2], 20_000), []
    luck = np.random.default_rng(0).random(20_000)
    for order in luck, (columns["psp"] == "a") + 1.02 * luck, columns["ok"]:
        found = evaluate(save(**{k: v[np.argsort(order)] for k, v in columns.items() if k != "p"}))
        answers.append([found["arms"][arm][key] for arm in "ab" for key in ("mean", "low", "high")])
        assert found["winner"] == "a" and "has no times" in found["notes"][0]
    assert answers[1:] == [pytest.approx(answers[0])] * 2


def test_the_column_of_users_is_found_and_widens_the_intervals(save):
    rng = np.random.default_rng(0)
    users = rng.integers(200, size=20_000)
    bought = rng.random(20_000) < rng.beta(0.5, 0.5, 200)[users]
    others = {"request": range(20_000), "country": users % 7 + rng.integers(30, size=20_000)}
    columns = {"psp": np.where(users % 2, "a", "b"), "ok": bought.astype(int), **others}
    blind = evaluate(save(**columns | {"price": 5 + users % 2}))
    path = save(**columns, who=users)
    found = evaluate(path)
    assert blind["arms"]["a"]["high"] - blind["arms"]["a"]["low"] < 0.02
    assert found["arms"]["a"]["high"] - found["arms"]["a"]["low"] > 0.1
    assert "same 'who'" in found["notes"][0] and holds(found["arms"]["a"], 0.5, 0.2)
    assert evaluate(path, "--unit", "who")["arms"] == found["arms"]


def test_lost_results_raise_an_alarm_and_make_no_claim(save):
    columns = steady([0.1, 0.09], 40_000)
    is_lost = (columns["psp"] == "b") & (columns["ok"] == 0) & (np.arange(40_000) % 10 < 3)
    path = save(**{name: values[~is_lost] for name, values in columns.items()})
    found = evaluate(path, "--probability", "p", "--control", "a")
    assert [(each["cause"], each["arm"]) for each in found["alarms"]] == [("lost_results", "b")]
    assert {found[key] for key in ("leader", "ahead", "winner")} == {None}
    assert found["arms"]["b"]["mean"] is found["arms"]["b"]["lift"] is None
    text = command("evaluate", path, "--arm", "psp", "--reward", "ok", "--probability", "p")
    assert text.startswith("Choose no arm until")


@pytest.mark.parametrize(("of_b", "is_noted"), [(45_489, True), (44_900, False), (80_000, False)])
def test_a_split_that_misses_an_even_plan_is_noted(tmp_path, of_b, is_noted):
    tallies = [{"arm": "a", "count": 44_700, "sum": 8502}, {"arm": "b", "count": of_b, "sum": 8279}]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, tallies)))
    found = figures("evaluate", path)
    assert any("do not match an even split" in each for each in found["warnings"]) == is_noted
    assert not found["alarms"]


def test_tallies_of_amounts_without_squares_are_not_taken_for_exact(tmp_path):
    tallies = [{"arm": "a", "count": 1000, "sum": 4840.5}, {"arm": "b", "count": 1000, "sum": 5100}]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, tallies)))
    assert figures("evaluate", path)["ahead"] is None


def test_lift_is_over_the_control_and_above_0_is_better(save):
    path = save(**steady([0.4, 0.5], 20_000))
    lift = evaluate(path, "--control", "a")["arms"]["b"]["lift"]
    assert holds(lift["absolute"], 0.1, 0.03) and holds(lift["relative"], 0.25, 0.09)
    lift = evaluate(path, "--control", "a", "--goal", "minimize")["arms"]["b"]["lift"]
    assert holds(lift["absolute"], -0.1, 0.03) and holds(lift["relative"], -0.25, 0.09)
    with pytest.raises(UserError, match="none of the arms"):
        evaluate(path, "--control", "c")


@pytest.mark.slow
def test_split_is_found_to_gain_from_context(save):
    abroad = np.random.default_rng(1).random(6000) < 0.5
    columns = draw(0.5, np.where(abroad[:, None], [0.9, 0.3], [0.3, 0.9]))
    path = save(**columns, country=np.where(abroad, "FR", "DE"))
    with_it, without = (
        evaluate(path, "--probability", "p", *flags)["policies"]["split"]
        for flags in (["--context", "country"], [])
    )
    assert holds(without, 0.6, 0.1)
    assert 0.8 < with_it["low"] < 0.9


@pytest.mark.parametrize(("sign", "more"), [(1, [-0.01, 0.03]), (-1, [-0.03, 0.01])])
def test_a_live_split_may_do_better_than_one_that_learns_from_half_of_the_requests(sign, more):
    rows = np.arange(4000)
    log = Log(arms=("a", "b"), picks=rows % 2, totals=rows // 2 % 2 * 1.0, counts=np.ones(4000))
    scorer = Scorer(log, np.full(4000, 2.0), sign)
    sums, _ = scorer.uniform()
    shadow = Shadow(sums, [], 0.5, np.zeros(0), 1, 1, regret=0.04, unlearned=0.5)
    along, live = scorer.claims.of_any(sums, []), shadow.earned(scorer.claims)
    assert [live.low - along.low, live.high - along.high] == pytest.approx(more)


def test_split_is_found_to_beat_every_fixed_arm_through_outages_of_costs(save):
    down = (np.arange(20_000)[:, None] // 4000 == [1, 3]).astype(float)
    columns = dated(draw(0.5, 0.1 + 0.85 * down))
    found = evaluate(save(**columns | {"ok": 100 + 900 * columns["ok"]}), "--goal", "minimize")
    split = found["policies"]["split"]
    # Always avoiding the outage costs 190.
    assert split["mean"] > 190
    assert split["high"] < min(a["mean"] for a in found["arms"].values()) - 100
    assert split["gain"]["mean"] == pytest.approx(split["mean"] - found["logged_mean"])


@pytest.mark.parametrize(
    ("arms", "rewards"), [("a", [1]), ("ab", [0, 0]), ("abab", [-5] * 4), ("aab", [1e90, -1e90, 0])]
)
def test_a_tiny_log_has_figures_and_no_winner(save, tmp_path, arms, rewards):
    found = evaluate(save(psp=arms, ok=rewards))
    assert found["winner"] is None
    assert found["arms"]["a"]["mean"] == pytest.approx(np.mean(rewards[: arms.count("a")]))


@pytest.mark.slow
def test_the_report_has_dates_on_its_axes_and_names_stay_text(save, tmp_path):
    columns, report = steady([0.9, 0.5], 600), tmp_path / "report.html"
    names = np.where(columns["psp"] == "a", "<b>[red]$x$", "_b")
    times = np.datetime64("2026-03-01T00:00") + np.arange(600) * np.timedelta64(20, "m")
    path = save(**columns | {"psp": names}, when=times)
    flags = ["--arm", "psp", "--reward", "ok", "--time", "when", "--report", report]
    assert "<b>[red]$x$ wins" in command("evaluate", path, *flags)
    page = report.read_text(encoding="utf-8")
    assert "<b>" not in page
    _, rewards, traffic = images(page)
    assert all(
        "Mar" in plot and "<b>[red]$x$" in plot and "_b" in plot for plot in (rewards, traffic)
    )


def columns_of(kinds, rows=300):
    rng = np.random.default_rng(0)
    makers = {
        "time": lambda: 1_700_000_000 + np.arange(rows),
        "label": lambda: rng.choice(["x", "y", "z"], rows),
        "id": lambda: rng.integers(0, 12, rows),
        "code": lambda: rng.choice([101, 205, 990], rows),
        "flag": lambda: rng.integers(0, 2, rows),
        "share": lambda: rng.random(rows).round(3),
        "millis": lambda: rng.lognormal(5, 1, rows).astype(int),
        "price": lambda: rng.integers(0, 2, rows) * rng.choice([5, 9.99]),
        "count": lambda: rng.poisson(0.3, rows),
        "stars": lambda: rng.integers(1, 6, rows),
    }
    return {f"c{place}": makers[kind]() for place, kind in enumerate(kinds.split())}


@pytest.mark.parametrize(
    "kinds",
    [
        *("time id flag", "id stars flag share", "code share", "time id millis", "flag millis"),
        *("time label flag", "label flag share", "label flag millis", "label share millis"),
    ],
)
def test_replay_sends_a_log_to_evaluate_whatever_its_columns_are_called(save, kinds):
    with pytest.raises(UserError, match="stream-agent evaluate"):
        command("replay", save(**columns_of(kinds)))


@pytest.mark.parametrize("kind", ["flag", "share", "millis", "price", "count", "stars"])
def test_replay_plays_a_table_whose_columns_are_alike(save, kind):
    path = save(**columns_of(f"time label {kind} {kind} {kind}"))
    assert [*figures("replay", path, "--policy", "best-fixed")["arms"]] == ["c2", "c3", "c4"]


def test_replay_gives_a_verdict_and_intervals(save):
    cells = np.random.default_rng(1).random((2, 1319)) < [[0.86], [0.64]]
    path = save(large=cells[0].astype(int), small=cells[1].astype(int))
    found = figures("replay", path, "--policy", "best-fixed")
    assert found["winner"] == "large"
    for arm, column in zip(found["arms"].values(), cells, strict=True):
        textbook = 2 * 1.96 * column.std() / 1319**0.5
        assert arm["mean"] == pytest.approx(column.mean())
        assert textbook < arm["high"] - arm["low"] < 1.3 * textbook
    assert "small wins" in command("replay", path, "--policy", "best-fixed", "--goal", "minimize")


def test_split_is_played_along_messages_that_a_worker_would_not_all_take(tmp_path):
    lines = []
    for n in range(600):
        trial = {"arm": "ab"[n % 2], "probability": 0.5, "context": {"agent": "x" * 999}}
        lines.append(trial | {"count": 10, "sum": 2 + 6 * (n % 2), "eligible": ["a", "b", "gone"]})
    lines += [trial | {"count": 0, "sum": total} for total in [10**6] * 5 + [-(10**6)] * 5]
    lines[-5:-5] = lines[:20]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    split = figures("evaluate", path, "--context", "agent")["policies"]["split"]
    assert split["effective_samples"] == pytest.approx(3100, rel=0.2)


@pytest.mark.parametrize(("goal", "good"), [("maximize", 1), ("minimize", 0)])
def test_a_rare_arms_wild_mean_does_not_lead_and_more_rows_are_not_the_remedy(save, goal, good):
    rows = [("a", 0.99, row % 2) for row in range(1980)]
    rows += [("b", 0.01, good if row < 12 else 1 - good) for row in range(20)]
    path = save(**dict(zip(("psp", "p", "ok"), zip(*rows, strict=True), strict=True)))
    found = evaluate(path, "--probability", "p", "--goal", goal)

    assert (found["leader"], found["ahead"], found["verdict"]) == ("a", None, "needs_data")
    assert found["answer"].startswith("Split the traffic more evenly")
    assert "best supports a, which differs from b by -0." in found["answer"]
    assert "far off, as b has had hardly any traffic: a `rollout` below 1" in found["answer"]
