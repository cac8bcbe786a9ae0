"""A table as people save it reads as the clean one does, or is refused with the cause."""

import math

import pytest
from numpy.testing import assert_array_equal

from stream_agent.errors import UserError
from stream_agent.offline.read import sheet
from stream_agent.offline.read.table import read_table

CLEAN = "time,a,b\n2026-01-01,0.5,1200\n2026-01-02,,-3.25\n2026-01-03,0.125,1\n"
REWARDS = [[0.5, 1200], [math.nan, -3.25], [0.125, 1]]
SAME = {
    "clean": CLEAN,
    "byte order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'a,b\n"0,5","1.200"\n,"-3,25"\n"0,125",1\n',
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "spaced thousands": CLEAN.replace("1200", "1\u202f200"),
    "percentages": CLEAN.replace("0.5", "50%").replace("0.125", "12.5 %"),
    "currency": "a,b\n$0.5,$1200\n,($3.25)\n$0.125,$1\n",
    "units in cells": "a,b\n0.5 ms,1.2e3 ms\n,−3.25 ms\n0.125 ms,1ms\n",
    "words for values": CLEAN.replace(",,", ",N/A,").replace(",1\n", ",TRUE\n"),
    "title": "Gateways, in 2026\n\n" + CLEAN,
    "padded title": "Gateways,,\nExported,2026-02-01,\n,,\n" + CLEAN,
    "title over two columns": "Owner,Payments\na,b\n0.5,1200\n,-3.25\n0.125,1\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": ",Europe,Europe\n" + CLEAN,
    "row of units": CLEAN.replace("b\n", "b\nUTC,ms,ms\n"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,\n \n"),
    "total and note": CLEAN + "Total,0.625,1197.75\nExported by the billing system\n",
    "total without a label": CLEAN + ",0.625,1197.75\n",
    "counter, newest first": "t,a,b\n3,0.125,1\n2,,-3.25\n1,0.5,1200\n",
    "header repeated": CLEAN.replace("2026-01-03", "time,a,b\n2026-01-03"),
    "other dates": CLEAN.replace("time", "Datum").replace("2026-01-0", "1.1.202"),
    "dates in words": CLEAN.replace("time", "When").replace("2026-01-0", "Jan "),
    "step numbers": CLEAN.replace("time", "Step").replace("2026-01-", ""),
    "unnamed index": CLEAN.replace("time", "").replace("2026-01-", ""),
    "time last, and a note": "a,b,note,t\n0.5,1200,fine,1\n,-3.25,,2\n0.125,1,odd,3\n",
    "columns swapped": "b,a\n1200,0.5\n-3.25,\n1,0.125\n",
    "newest first": "time,a,b\n" + "\n".join(reversed(CLEAN.splitlines()[1:])),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "rewards.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("form", SAME)
def test_another_form_gives_the_same_table(read, form):
    table = read(SAME[form])
    assert table.arms == ("a", "b")
    assert_array_equal(table.rewards, REWARDS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("time,a,b\n", "no rows"),
        ("0.5,0.25\n1,0\n", "line 1 holds numbers"),
        ("2026-01-01,1,0\n2026-01-02,1,0\n", "line 1 holds numbers"),
        (CLEAN.replace("-3.25", "oops"), "line 3, column 'b': 'oops' is not a number"),
        (CLEAN.replace("-3.25", "inf"), "'inf' is not a number"),
        (CLEAN.replace("-3.25", "1e308"), "'1e308' is too large"),
        (CLEAN.replace("-3.25", "-3,25"), "line 3 has 4 cells"),
        (CLEAN.replace("-3.25", '"-3,25"'), "line 3, column 'b'.*decimal mark"),
        ("a;b\n1.234;2\n", "line 2, column 'a': '1.234' can be read two ways"),
        ("a,b\n1 s,20 ms\n", "'20 ms' is not in s"),
        ("a,b\n950,1.2 K\n", "line 2, column 'a': '950' has no unit, but other cells are in k"),
        ("a,b\n$950,$1.2K\n", r"'\$1.2K' is not in \$"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a,,c\n1,2,3\n", "no name"),
        ("a,\x1b[2Jb\n1,2\n", "cannot be printed"),
        ("time,arm,reward\n1,x,1\n2,y,0\n", "only the column 'reward'"),
        ("time,arm,reward\n1,0,1\n2,1,0\n", "'arm' suggests a log with one arm a row"),
        ("a b\n1 0\n", "no column of rewards"),
        ("Zürich,b\n1,0\n".encode("cp1252"), "not utf-8 text.*--encoding"),
        ('a,b\n1,"' + "0\n" * 70_000, "quote left open"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(UserError, match=f"rewards.csv: .*{message}"):
        read(content)


def test_options_settle_what_the_file_leaves_open(read):
    assert read("a;b\n1.234;2\n", decimal=",").rewards.tolist() == [[1234, 2]]
    assert read("a;b\n1.234;2\n", decimal=".").rewards.tolist() == [[1.234, 2]]
    assert read("Zürich,b\n1,0\n".encode("utf-16"), encoding="utf-16").arms == ("b", "Zürich")
    picked = read("a,volume,b\n1,900,0\n", arms=["B", "a"])
    assert (picked.arms, picked.left_out) == (("a", "b"), ["volume"])
    with pytest.raises(UserError, match="--arm 'c'"):
        read(CLEAN, arms=["c"])


def test_a_first_column_is_the_time_only_if_it_counts(read):
    def table(name, values):
        return read(f"{name},b\n" + "".join(f"{value},1\n" for value in values)).arms

    assert table("zeit", range(1_700_000_000, 1_700_000_020)) == ("b",)
    assert table("zeit", range(1_700_000_020, 1_700_000_000, -1)) == ("b",)
    assert table("improving", [step / 20 for step in range(20)]) == ("b", "improving")
    assert table("repaired", [0] * 10 + [1] * 10) == ("b", "repaired")
    assert table("day", [5, 3, 4]) == ("b", "day")


def test_a_zero_needs_no_unit_and_a_currency_sign_may_be_left_out(read):
    assert read("a,b\n0,12 ms\n").rewards.tolist() == [[0, 12]]
    assert read("a,b\n5,$12\n").rewards.tolist() == [[5, 12]]


def test_arms_may_be_named_by_numbers(read):
    assert read("time,9.99,14.99\n1,0,1\n").arms == ("14.99", "9.99")
    assert read(",0,1\n0,0.5,0.5\n").arms == ("0", "1")


def test_a_timed_row_with_no_cells_is_a_step_whose_reward_is_lost(read):
    assert_array_equal(read("time,a,b\n1,,\n2,1,0\n3\n").rewards[:, 1], [math.nan, 0, math.nan])


def test_a_last_row_that_lost_its_first_reward_is_no_total(read):
    assert read("a,b\n0.5,1\n0.25,0\n,1\n").rewards[:, 1].tolist() == [1, 0, 1]


def test_files_past_the_limits_are_refused(read, monkeypatch):
    with pytest.raises(UserError, match="limit is 1,000"):
        read(",".join(f"arm{n}" for n in range(1001)) + "\n" + "1," * 1001)
    monkeypatch.setattr(sheet, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="larger than"):
        read(CLEAN)
