"""A log reads the same in every format and form, or is refused with the cause."""

import gzip
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_agent.errors import UserError
from stream_agent.offline.read import formats, sheet
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.log import read_log

START = 1_767_225_600
ROWS = [
    (START + 60 * n, "ab"[n % 3 == 0], n % 4 / 2, 0.25 + n % 2 / 2, ["DE", "FR"][n % 5 == 0])
    for n in range(450)
]
NAMES = ["when", "psp", "paid", "p", "country"]
COLUMNS = {"arm": "psp", "reward": "paid", "probability": "p", "time": "when"}


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


LINES = [",".join(map(str, [iso(when), *others])) for when, *others in ROWS]
HEADER = ",".join(NAMES)


def csv(lines=LINES):
    return "\n".join([HEADER, *lines, ""])


def with_times(spelling, hours=0):
    zone = timezone(timedelta(hours=hours))
    rows = ((f"{datetime.fromtimestamp(when, zone):{spelling}}", *rest) for when, *rest in ROWS)
    return csv([",".join(map(str, row)) for row in rows])


def parquet():
    table = pa.table(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True)))
    times = table["when"].cast(pa.timestamp("s", "UTC"))
    table = table.set_column(0, "when", times).set_column(
        1, "psp", table["psp"].dictionary_encode()
    )
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=100)
    return sink.getvalue().to_pybytes()


def json_lines(messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


SAME = {
    "clean": csv(),
    "semicolons and decimal commas": csv().replace(",", ";").replace(".", ","),
    "spaces and Windows line ends": "\ufeff" + csv().replace(",", " , ").replace("\n", "\r\n"),
    "title, total and note": f"Payments, January\n\n{csv()}Total,,337\nExported by the shop\n",
    "gaps and a repeated header": csv(
        [*LINES[:300], HEADER, *LINES[300:400], ",,,,", *LINES[400:]]
    ),
    "newest first": csv(LINES[::-1]),
    "sorted by arm": csv(sorted(LINES, key=lambda line: line.split(",")[1])),
    "percentages": csv().replace("0.25", "25%").replace("0.75", "75%"),
    "Unix milliseconds": csv([",".join(map(str, [1000 * t, *others])) for t, *others in ROWS]),
    "BigQuery's times": with_times("%Y-%m-%d %H:%M:%S.%f UTC"),
    "Snowflake's times": with_times("%Y-%m-%d %H:%M:%S.000 %z", -8),
    "Snowflake's times in UTC": with_times("%Y-%m-%d %H:%M:%S.000 Z"),
    "parquet": parquet(),
    "json lines": json_lines(dict(zip(NAMES, row, strict=True)) for row in ROWS),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(formats, "_BATCH_ROWS", 3)

    def read(content, name="log", **layout):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(tmp_path / name, LogLayout(**layout))

    return read


def rows_of(log):
    arms, countries = [log.arms[pick] for pick in log.picks], map(log.context, range(len(log)))
    columns = log.times, arms, log.totals, log.chances, [each["country"] for each in countries]
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("form", SAME)
def test_another_form_gives_the_same_log(read, form):
    log = read(SAME[form], context=["country"], **COLUMNS)
    assert rows_of(log) == ROWS
    assert (log.is_dated, log.notes) == (True, [])


def test_a_packed_file_is_read_and_a_cut_one_is_refused(read):
    packed = gzip.compress(csv().encode())
    assert rows_of(read(packed, "log.csv.gz", context=["country"], **COLUMNS)) == ROWS
    with pytest.raises(UserError, match="ended before"):
        read(packed[:-30], "log.csv.gz", **COLUMNS)


def write_part(path, rows):
    """As Spark does: JSON has no field for a null, and only CSV has no structs."""
    nested = [
        {"when": iso(t), "psp": a, "pay": {"net": {"paid": r}}, "p": p} for t, a, r, p in rows
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(f".{path.name}.crc").write_bytes(b"crc\0\xff")
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(nested), path)
    elif path.suffix == ".json":
        path.write_text(json_lines({k: v for k, v in each.items() if v} for each in nested))
    else:
        lines = ["when,psp,pay.net.paid,p", *(",".join(map(str, row)) for row in rows)]
        path.write_bytes(gzip.compress("\n".join(lines).replace("None", "").encode()))


@pytest.mark.parametrize("suffix", ["csv.gz", "json", "snappy.parquet"])
def test_a_folder_of_parts_is_one_log(tmp_path, suffix):
    for country in "DE", "FR":
        rows = [row[:4] for row in ROWS if row[4] == country]
        for number, some in enumerate([[(START, "NaN", 1.0, None)], rows[50:], rows[:50]]):
            write_part(tmp_path / f"country={country}" / f"part-{number}.{suffix}", some)
    if "parquet" not in suffix:
        write_part(tmp_path / "country=DE" / f"part-9.{suffix}", [])
    write_part(tmp_path / "_temporary" / f"part-0.{suffix}", [ROWS[0][:4]])
    (tmp_path / "_SUCCESS").touch()
    layout = LogLayout(**COLUMNS | {"reward": "pay.net.paid"}, context=["country"])
    log = read_log(tmp_path, layout)
    assert (rows_of(log), log.notes) == (ROWS, ["Rows left out: 2 (no arm)."])

    write_part(tmp_path / "country=FR" / f"part-7.{suffix}", [(START, "a", 1.0, 7.0)])
    with pytest.raises(UserError, match=r"country=FR.part-7.*, column 'p': '?7.* no probability"):
        read_log(tmp_path, layout)


def test_a_folder_that_is_no_export_is_refused(tmp_path):
    with pytest.raises(UserError, match="no file with rows"):
        read_log(tmp_path, LogLayout(**COLUMNS))
    (tmp_path / "a.csv").write_text(csv())
    (tmp_path / "b.csv").write_text("psp,fee\na,1\n")
    with pytest.raises(UserError, match=r"b\.csv: it has no column 'p'"):
        read_log(tmp_path, LogLayout(**COLUMNS))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(UserError, match="Delta table"):
        read_log(tmp_path, LogLayout(**COLUMNS))


def test_nan_in_a_column_of_numbers_is_no_arm_and_no_category(tmp_path):
    columns = {"psp": [1, np.nan, 2], "paid": [1, 1, 0], "tier": [np.nan, 1, 3]}
    pq.write_table(pa.table(columns), tmp_path / "log")
    log = read_log(tmp_path / "log", LogLayout(arm="psp", reward="paid", context=["tier:category"]))
    assert (log.arms, log.context(0), log.context(1)) == (("1", "2"), {}, {"tier": "3"})


def late(line):
    return csv([*LINES[:400], line, *LINES[400:]])


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (csv(), {"arm": "gateway"}, "no column 'gateway' for --arm; the columns are 'when', 'psp'"),
        (csv(), {"reward": None}, "give --reward COLUMN; the columns are 'when', 'psp', 'paid'"),
        (parquet(), {"time": "ts"}, "no column 'ts' for --time; the columns are 'when'"),
        (csv(), {"context": ["paid"]}, "'paid' names a column that has another use"),
        (csv(), {"reward": "country"}, "line 2, column 'country': 'FR' is not a number"),
        (late("2026-01-01,a,oops,0.5,DE"), {}, "line 402, column 'paid': 'oops' is not a number"),
        (late("soon,a,1,0.5,DE"), {}, "line 402, column 'when': 'soon' is not a time like those"),
        (late("2026-01-01,a,1e999,0.5,DE"), {}, "line 402.*is too large"),
        (late("2026-01-01,a,1 K,0.5,DE"), {}, "line 402.*unit"),
        (late('2026-01-01,a,"1,5",0.5,DE'), {}, "line 402.*decimal mark"),
        (late("2026-01-01,a,1,50,DE"), {}, "line 402, column 'p': '50' is no probability"),
        (late("2026-01-01,a,1,0.5,DE,x"), {}, "line 402 has 6 cells"),
        (late("2026-01-01,\x1b[2J,1,0.5,DE"), {}, "cannot be printed"),
        (csv([f"1,arm{n},1,1,DE" for n in range(1001)]), {}, "more than 1,000 arms"),
        (csv(["1,a,,1,DE"]), {}, r"no row holds a trial; left out: 1 \(no reward\)"),
        (parquet()[:-20], {}, "not a whole Parquet file"),
        (SAME["json lines"] + "{oops\n", {}, "line 451 is not a JSON object"),
        (json.dumps([{"psp": "a", "paid": 1}], indent=2), {}, "one JSON array; write an object a"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_log_is_refused_with_its_cause(read, content, changes, message):
    with pytest.raises(UserError, match=f"log: .*{message}"):
        read(content, **COLUMNS | changes)


def test_rows_without_a_trial_are_counted_and_other_dates_keep_the_order(read):
    log = read(
        csv(["1 Feb 26,b,1,,", "2 Feb 26,,1,,", "3 Feb 26,none,0,,", "1 Jan 26,b,NA,,"]), **COLUMNS
    )
    assert (log.arms, log.totals.tolist(), log.is_dated) == (("b", "none"), [1, 0], False)
    assert log.times is None and log.timed().times.tolist() == [0, 1]
    assert log.notes[0] == "Rows left out: 1 (no reward), 1 (no arm)."
    assert "'1 Feb 26' is neither a number nor a date" in log.notes[1]


@pytest.mark.parametrize(
    "spelling",
    [
        "%m/%d/%Y %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%Y/%m/%d %H:%M",
    ],
)
@pytest.mark.parametrize(("days", "time"), [(5, "when"), (40, "when"), (40, None)])
def test_a_spreadsheets_dates_are_read_like_iso_dates(read, spelling, days, time):
    times = [START + 3660 * n for n in range(24 * days)]
    lines = [f"{datetime.fromtimestamp(when, UTC):{spelling}},a,1,," for when in times[::-1]]

    log = read(csv(lines), **COLUMNS | {"time": time})

    assert (log.times.tolist(), log.is_dated) == (times, True)
    is_guess = days == 5 and spelling.startswith(("%m/", "%d/"))
    assert any("are taken to have the" in note for note in log.notes) == is_guess


@pytest.mark.parametrize("odd", ["1/13/2026", "31/2/2026", "2/1/2026 25:00", "soon"])
def test_dates_that_fit_no_one_order_keep_that_of_the_file(read, odd):
    log = read(csv(["13/1/2026,a,1,,", f"{odd},b,0,,"]), **COLUMNS)
    assert (log.times, log.totals.tolist()) == (None, [1, 0])


def test_a_row_that_is_left_out_does_not_spoil_the_times(read):
    log = read(csv([*LINES[::-1], "(450 rows)"]), context=["country"], **COLUMNS)
    assert (rows_of(log), log.notes) == (ROWS, ["Rows left out: 1 (no reward)."])


def test_t_and_f_are_rewards_but_still_name_a_column_and_a_category(read):
    lines = ["t,psp,paid,sex", "1,a,t,f", "2,b,f,f", "3,a,,f", "4,b,t,f"]
    log = read("\n".join(lines), arm="psp", reward="paid", time="t", context=["sex"])
    assert (list(log.totals), log.context(0)) == ([1, 0, 1], {"sex": "f"})


def test_two_spellings_of_an_arm_are_pointed_out(read):
    log = read(csv(["1,adyen,1,,", "2,Adyen.,1,,"]), **COLUMNS)
    assert log.notes == ["Spelt almost alike, but read as separate arms: ['adyen', 'Adyen.']."]


def test_another_programs_lines_keep_their_repeated_ids(read):
    log = read(
        json_lines([{"id": 1, "psp": "a", "pay": {"ok": 1}}] * 3), arm="psp", reward="pay.ok"
    )
    assert log.totals.tolist() == [1, 1, 1]


def test_rows_of_one_day_that_are_grouped_by_arm_are_mixed(read):
    lines = [f"2026-01-0{day},{arm},1,," for day in (1, 2) for arm in "aaaaaabbbbbb"]
    log = read(csv(lines), **COLUMNS)
    assert set(log.cut(8)) <= {0, *(1 + np.flatnonzero(np.diff(log.times))), len(log)}
    mixed = log.mixed()
    assert (np.diff(log.times[mixed]) >= 0).all()
    assert np.count_nonzero(np.diff(log.picks[mixed])) > np.count_nonzero(np.diff(log.picks))


def test_our_own_messages_need_no_flags(read):
    messages = [
        {"experiment": "pay", "step": 2, "arm": "a", "reward": True, "id": 7},
        {"experiment": "pay", "step": 1, "arm": "b", "reward": "0.5", "context": {"size": 3}},
        {"experiment": "pay", "step": 2, "arm": "a", "reward": 1, "id": "7"},
        {"experiment": "ads", "step": 3, "arm": "x", "reward": 1},
        {"experiment": "pay", "step": 4, "arm": "b", "reward": 0, "discard": True},
        {"experiment": "pay", "step": 5, "arm": "a", "count": 10, "sum": 8, "probability": 0.5},
        {"experiment": "pay", "step": 6, "arm": "a", "count": 0, "sum": 1, "eligible": ["a"]},
    ]
    log = read(json_lines(messages), experiment="pay", context=["size"])
    assert (log.picks.tolist(), log.trials) == ([1, 0, 0, 0], 12)
    assert (log.counts.tolist(), log.totals.tolist()) == ([1, 1, 10, 0], [0.5, 1, 8, 1])
    np.testing.assert_array_equal(log.chances, [np.nan, np.nan, 0.5, np.nan])
    assert [log.context(0), log.context(1), log.eligible.value(3)] == [{"size": 3}, {}, "a"]
    assert "1 (another experiment), 1 (discarded), 1 (a repeated id)" in log.notes[0]
    with pytest.raises(UserError, match=r"\['ads', 'pay'\]; pick one with --experiment"):
        read(json_lines(messages))
    with pytest.raises(UserError, match="line 1, column 'count': -1 is no number of trials"):
        read(json_lines([{"arm": "a", "count": -1, "sum": 0}]))
