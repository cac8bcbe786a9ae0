"""`evaluate --outcomes` on times that are cut, shifted or spelt as a spreadsheet's numbers."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from stream_agent.errors import UserError
from tests.offline.support import figures

MINUTE, HOUR, DAY = 60, 3600, 86_400
START, USERS = 1_767_225_600, 2000
FLAGS = "--arm", "page", "--unit", "user", "--time", "time", "--reward", "amount"


def cut(unit, shift=0):
    return lambda time: datetime.fromtimestamp((time + shift) // unit * unit, UTC)


def date(time):
    return cut(DAY)(time).date()


def local_midnight(time):
    zone = timezone(timedelta(hours=5.5))
    return datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0)


@pytest.fixture
def shop(tmp_path):
    """Every other user of each page buys: after two minutes on `fast`, and a day on `slow`."""

    def evaluate(*flags, views=None, orders=None, gap=907, more=()):
        seen, paid = ["time,user,page"], ["time,user,amount"]
        views, orders = views or cut(1), orders or cut(1)
        for user in range(USERS):
            time, (page, delay) = START + user * gap, [("fast", 120), ("slow", DAY)][user % 2]
            seen.append(f"{views(time)},{user},{page}")
            paid += [f"{orders(time + delay)},{user},50"] * (user % 4 < 2)
        paid += [f"{orders(time)},{user},1" for time, user in more]
        for name, rows in ("views.csv", seen), ("orders.csv", paid):
            (tmp_path / name).write_text("\n".join(rows))
        files = tmp_path / "views.csv", "--outcomes", tmp_path / "orders.csv"
        return figures("evaluate", *files, *FLAGS, *flags)

    return evaluate


@pytest.mark.parametrize("file", ["views", "orders"])
@pytest.mark.parametrize("spelling", [cut(MINUTE), cut(HOUR), date, local_midnight])
def test_times_that_are_cut_lose_no_outcome(shop, file, spelling):
    found = shop(**{file: spelling})

    assert "1,000 matched, 0 late, 0 unmatched" in found["notes"][-1]
    assert found["ahead"] is None
    assert [arm["mean"] for arm in found["arms"].values()] == pytest.approx([25, 25], abs=0.5)


@pytest.mark.parametrize(
    ("orders", "window", "words"),
    [
        (date, "1h", "cut to the day, which is longer than a window"),
        (date, "1d", "cut to the day, so 500 outcomes may lie within their window or after"),
        (cut(1, -HOUR), "7d", "500 outcomes are dated up to 3 hours before .* time zone"),
        (cut(DAY, -8 * HOUR), "7d", "up to a day before"),
        (cut(1, -2 * DAY), "7d", "up to a week before"),
        (cut(1, 5 * HOUR), "1h", "after their window"),
        (cut(1, -365 * DAY), "7d", "Every outcome is dated before"),
        (cut(1, 365 * DAY), "7d", "Every outcome is dated after"),
    ],
)
def test_outcomes_that_miss_their_trials_by_their_times_make_no_claim(shop, orders, window, words):
    with pytest.raises(UserError, match=words):
        shop("--window", window, orders=orders)


@pytest.mark.parametrize(("orders", "window"), [(cut(1), "7d"), (cut(1), "1h"), (date, "7d")])
def test_regular_customers_may_buy_before_and_after_their_trials(shop, orders, window):
    regulars = range(0, USERS, 9)
    more = [(START + day * DAY + user * 43, user) for user in regulars for day in range(21)]

    assert shop("--window", window, orders=orders, more=more)["rows"] > USERS / 2


@pytest.mark.parametrize(("unit", "places"), [(1, 6), (MINUTE, 4), (DAY, None)])
def test_a_spreadsheets_serial_days_give_what_dates_give(shop, unit, places):
    def serial(time):
        return round(time // unit * unit / DAY + 25_569, places)

    found, clean = shop(views=serial, orders=serial), shop(views=cut(unit), orders=cut(unit))

    assert (found["answer"], found["arms"]) == (clean["answer"], clean["arms"])
    assert "Times such as 46023 are taken for a spreadsheet's dates." in found["notes"]


@pytest.mark.parametrize("file", ["views", "orders"])
def test_numbers_that_are_no_dates_are_refused(shop, file):
    with pytest.raises(UserError, match="serial days such as"):
        shop(**{file: lambda time: 40_000 + (time - START) / 100})
