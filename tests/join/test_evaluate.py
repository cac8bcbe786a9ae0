"""`evaluate` on two files, against the live join."""

import random
from datetime import UTC, datetime

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import UserError
from tests.embedded.support import Clock
from tests.offline.support import figures

DAY = 86_400


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The two files, in no order, and what a live agent makes of the same events."""
    luck, clock, events = random.Random(1), Clock(), []
    for user in range(3000):
        page, time = "ab"[user % 2], clock.now + luck.randrange(12 * DAY)
        events += [(time, user, page)] + [(time + 500, user, "a")] * (user % 50 == 1)
        if luck.random() < (0.1 if page == "a" else 0.3):
            paid = time + round(luck.expovariate(1 / DAY))
            events += [(paid, user, 40), (paid + 1, user, 40)] + [(paid + 9, user, -15)] * (
                user % 2
            )
    events = sorted(each for each in events if each[0] < clock.now + 12 * DAY)
    metrics = {"amount": {"window": "2d"}, "bought": {"window": "1d", "once": True}}
    table = {
        "arms": ["a", "b"],
        "maximize": "amount",
        "metrics": metrics,
        "step": {"seconds": 3600, "grace_seconds": 0.001},
    }
    with Agent({"experiments": {"e": table}}, clock=clock) as agent:
        for clock.now, user, what in events:
            if isinstance(what, str):
                agent.expose(agent.played("e", what, probability=0.5, key=user))
            else:
                agent.track("e", user, {"amount": what, "bought": 1}, id=user)
        live = agent.summary("e")
    luck.shuffle(events)
    tmp_path = tmp_path_factory.mktemp("shop")
    views = [f"{datetime.fromtimestamp(t, UTC)},{u},{w}" for t, u, w in events if w in ("a", "b")]
    orders = [f"{t * 1000:.0f};{u};{w},00;o{u}" for t, u, w in events if w not in ("a", "b")]
    (tmp_path / "views.csv").write_text("\n".join(["time,user,page", *views]))
    (tmp_path / "orders.csv").write_text("\n".join(["paid;User;amount;order", *orders]))
    flags = "--arm", "page", "--unit", "user", "--time", "time", "--outcome-time", "paid"
    return ("evaluate", tmp_path / "views.csv", "--outcomes", tmp_path / "orders.csv", *flags), live


def test_two_files_give_what_the_live_join_gives(shop):
    command, live = shop
    metrics = "--maximize", "amount", "--metric", "bought", "--once", "bought"
    windows = "--window", "2d", "--window", "bought=1d"
    found = figures(*command, *metrics, *windows, "--outcome-id", "order")

    assert found["winner"] == live["winner"] == "b"
    for arm, each in found["arms"].items():
        for name, metric in each["metrics"].items():
            own = live["arms"][arm]["metrics"][name]
            assert metric["count"] == own["count"]
            assert metric["mean"] == pytest.approx(own["mean"], rel=0.05)
    counts = "{switched} users saw more than one arm. Outcomes: {matched} matched, {late} late"
    assert counts.format(**live["join"]) in found["notes"][-1]


def test_with_no_amounts_it_counts_conversions_and_only_while_the_outcomes_last(shop, tmp_path):
    command, _ = shop
    whole, orders = figures(*command), command[3]
    header, *rows = orders.read_text().splitlines()
    (orders := tmp_path / "fewer.csv").write_text(
        "\n".join([header, *sorted(rows)[: len(rows) * 3 // 4]])
    )
    cut = figures(*command, "--outcomes", orders)

    assert cut["rows"] < 0.7 * whole["rows"]
    assert all(each["arms"]["b"]["low"] < 0.3 < each["arms"]["b"]["high"] for each in (whole, cut))


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p"])
def test_outcomes_may_have_a_spreadsheets_dates(shop, tmp_path, spelling):
    command, _ = shop
    header, *rows = command[3].read_text().splitlines()
    cells = (row.split(";", 1) for row in rows)
    rows = [f"{datetime.fromtimestamp(int(t) / 1000, UTC):{spelling}};{rest}" for t, rest in cells]
    (orders := tmp_path / "sheet.csv").write_text("\n".join([header, *rows]))

    assert figures(*command, "--outcomes", orders)["arms"] == figures(*command)["arms"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--reward", "total"], "orders.csv: there is no column 'total'"),
        (["--reward", "order"], "orders.csv: line 2, column 'order'"),
        (["--window", "30d"], "before any trial's window has closed"),
        (["--window", "soon"], "a window is a time"),
    ],
)
def test_a_mistake_is_named(shop, flags, words):
    with pytest.raises(UserError, match=words):
        figures(*shop[0], *flags)


def test_each_part_of_a_refund_counts_once(shop, tmp_path):
    command, _ = shop
    header, *rows = command[3].read_text().splitlines()
    parts = [row.replace(";-15,", f";{part},") for row in rows for part in (-5, -10, -5)]
    (orders := tmp_path / "parts.csv").write_text("\n".join([header, *parts]))
    flags = "--reward", "amount", "--outcome-id", "order"
    whole, parted = figures(*command, *flags), figures(*command, *flags, "--outcomes", orders)

    assert parted["arms"] == whole["arms"]
