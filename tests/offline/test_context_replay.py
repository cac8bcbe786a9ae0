"""`replay --context`: whether context pays on a table of requests."""

import json
import random
import tomllib

import pytest
from typer.testing import CliRunner

from stream_agent.cli.main import app
from stream_agent.errors import UserError
from stream_agent.offline.read.table import read_table
from tests.offline.support import command


def write(path, pays, rows=2500):
    """Latencies. If context pays, `near` is the quicker only in NA."""
    rng, lines = random.Random(0), ["time,region,size,near,far"]
    for row in range(rows):
        region = rng.choice(["NA", "EU", "<b>$x$</b>"])
        near = 100 if region == "NA" or not pays else 250
        lines.append(
            f"{row},{region},{rng.randrange(999)},{rng.gauss(near, 20)},{rng.gauss(200, 20)}"
        )
    path.write_text("\n".join(lines))
    return path


def replay(file, *words):
    words = [
        "replay",
        file,
        "--context",
        "region",
        "--context",
        "size",
        "--goal",
        "minimize",
        *words,
    ]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def read(path, text, *context, arms=()):
    path.write_text(text)
    return read_table(path, context=context, arms=arms)


@pytest.mark.parametrize("pays", [True, False])
def test_it_says_whether_context_pays(tmp_path, pays):
    file = write(tmp_path / "t.csv", pays)
    figures = json.loads(replay(file, "--policy", "split", "--rows-per-step", 50, "--json").stdout)

    assert (figures["rows"], figures["steps"]) == (2500, 50)
    assert figures["mean_reward"] == pytest.approx(167 if pays else 100, abs=6)
    assert figures["context"]["features"] == {"region": "category", "size": "number"}
    assert figures["context"]["pays"] is pays


@pytest.mark.slow
def test_the_words_the_configuration_and_the_plots(tmp_path):
    page = tmp_path / "page.html"
    text = replay(write(tmp_path / "t.csv", True), "--report", page, "--plots", tmp_path).stdout

    assert "Context pays" in text
    assert "No effect was found of size" in " ".join(text.split())
    spec = tomllib.loads(text[text.index("[experiments") :])["experiments"]["my-experiment"]
    assert spec["context"] == {"region": "category", "size": "number"}
    assert {each.name for each in tmp_path.glob("*.png")} == {"gain.png", "context.png"}
    assert "<b>" not in page.read_text()


def test_contexts_stay_with_their_rows_when_the_newest_is_first(tmp_path):
    text = "date;shop;sum;a;b\n2024-01-03;7;1.200,5;1;0\n2024-01-02;;;0;0\n2024-01-01;NA;3;0;1\n"
    requests = read(tmp_path / "t.csv", text, "Shop:category", "sum")

    assert requests.arms == ("a", "b")
    assert requests.rewards[:, 0].tolist() == [0, 0, 1]
    assert requests.contexts == [{"shop": "NA", "sum": 3}, {}, {"shop": "7", "sum": 1200.5}]


@pytest.mark.parametrize(
    ("context", "arms", "message"),
    [
        ("colour", (), "--context 'colour' must name one of the columns"),
        ("shop:number", (), "line 3, column 'shop': 'x' is not a number"),
        ("a", ("a", "b"), "both an arm and context"),
    ],
)
def test_a_bad_column_is_named(tmp_path, context, arms, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "t.csv", "shop,a,b\n1,1,0\nx,0,1\n", context, arms=arms)


def test_a_feature_that_was_not_named_is_not_played_as_an_arm(tmp_path):
    rows = (f"s{n % 3},{37 * n % 101},{n % 2},{n // 2 % 2}\n" for n in range(40))
    with pytest.raises(UserError, match="Name each feature with --context"):
        read(tmp_path / "t.csv", "shop,size,a,b\n" + "".join(rows), "shop")


def test_a_policy_that_plays_one_arm_is_refused(tmp_path):
    with pytest.raises(UserError, match="--policy split"):
        replay(write(tmp_path / "t.csv", True, rows=5), "--policy", "tracker")


def test_a_table_of_one_step_is_too_short_to_judge(tmp_path):
    assert "too short" in replay(write(tmp_path / "t.csv", True, rows=3)).stdout


@pytest.mark.parametrize(
    "words", [["replay"], ["evaluate", "--arm", "near", "--reward", "far"]], ids=lambda w: w[0]
)
def test_one_flag_takes_several_columns_and_a_stray_word_is_refused(tmp_path, words):
    rows = [f"{'xy'[n % 2]},{n % 7},{n % 3 // 2},{n % 5 // 3}" for n in range(60)]
    (file := tmp_path / "t.csv").write_text("\n".join(["region,size,near,far", *rows]))
    listed = command(*words, file, "--context", "region", "size", "--rows-per-step", 30)
    assert "Context: region (a category), size (a number)." in listed
    repeated = ["--context", "region", "--context", "size"]
    assert command(*words, *repeated, file, "--rows-per-step", 30) == listed

    stray = CliRunner().invoke(app, [*words, str(file), "size"])
    assert (stray.exit_code, "unexpected extra argument" in stray.stderr) == (2, True)
