"""Each trial of a log is learned once, whatever the experiment has had before."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from stream_agent.admin.commands import new_command
from stream_agent.engine.split.history import Experience
from stream_agent.engine.split.state import LearnedLog
from stream_agent.errors import UserError
from stream_agent.offline.learn import plan as planning
from stream_agent.offline.learn.identity import Finder
from stream_agent.offline.learn.plan import plan_for
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.log import read_log
from tests.support.driver import Driver, arms

START = 1_767_225_600


def trials(count, start=START, pace=1.0, seed=0):
    luck = np.random.default_rng(seed).random((count, 3))
    return [
        (start + pace * n, "ab"[int(pick < 0.5)], int(won < 0.6), round(size, 6))
        for n, (pick, won, size) in enumerate(luck.tolist())
    ]


OLD, NEW = trials(10_000), trials(100, START + 10_000, seed=1)
LATE = [*NEW[:50], (OLD[-1][0] - 2, "a", 1, 0.5), *NEW[51:]]
SCATTERED = trials(60, START + 0.5, pace=150, seed=2)


class Learner:
    """`learn`, with an engine in place of the worker."""

    def __init__(self, folder):
        self.path = folder / "log"
        self.driver = Driver(
            arms('context = { size = "number" }', names=("a", "b"), policy="split")
        )

    @property
    def experiment(self):
        return self.driver.ledger.roster.active["e"]

    def read(self, rows, time="time", **layout):
        lines = (",".join(map(str, row)) for row in rows)
        self.path.write_text("\n".join(["time,psp,ok,size", *lines]))
        layout = LogLayout(arm="psp", reward="ok", time=time, **layout)
        return read_log(self.path, layout, traced=True)

    def plan(self, log, if_unsure=None, **had):
        had = replace(Experience(self.experiment.split.logs), **had)
        return plan_for(log, self.experiment.spec, had, if_unsure)

    def send(self, parts):
        for part in parts:
            sent = new_command(command="learn", history=msgspec.to_builtins(part)).history
            assert self.driver.command("learn", history=msgspec.to_builtins(sent)) is None
        self.driver.crash()

    def __call__(self, rows, if_unsure=None, **layout):
        plan = self.plan(self.read(rows, **layout), if_unsure)
        self.send(plan.unsent + plan.parts)
        return plan


@pytest.fixture
def learn(tmp_path):
    return Learner(tmp_path)


def by_arm(rows):
    return sorted(rows, key=lambda row: row[1:])


def rows_of(log):
    return sorted(zip(log.times, [log.arms[pick] for pick in log.picks], log.totals, strict=True))


@pytest.mark.parametrize(
    ("second", "new"),
    [
        pytest.param(OLD + LATE, LATE, id="grown, with a late row"),
        pytest.param(by_arm(OLD), [], id="sorted"),
        pytest.param(by_arm(OLD + LATE + SCATTERED), LATE + SCATTERED, id="sorted and grown"),
        pytest.param(OLD + (more := trials(900, pace=7, seed=3)), more, id="many late rows"),
        pytest.param(OLD[5000:] + NEW, NEW, id="a later window"),
        pytest.param(OLD[-3:] + NEW, NEW, id="a window that barely overlaps"),
        pytest.param((before := trials(9, START - 9)) + OLD[:70], before, id="an earlier window"),
        pytest.param(OLD[:4000], [], id="an older copy"),
        pytest.param(later := trials(10_000, START + 86_400), later, id="alike, on another day"),
    ],
)
def test_of_a_second_log_just_the_new_rows_are_learned(learn, second, new):
    learn(OLD)
    plan = learn(second)
    assert rows_of(plan.new) == sorted(row[:3] for row in new)
    assert plan.left_out.total() == len(second) - len(new)
    assert not learn(second).parts and not learn(OLD).parts


def test_a_log_that_is_exported_with_coarser_times_is_the_same(learn):
    rows = trials(3000, START + 0.25, pace=0.01)
    learn(rows[:2050])
    assert len(learn(by_arm((int(time), *others) for time, *others in rows)).new) == 950


@pytest.mark.parametrize(("first", "then"), [(None, None), ("time", None), (None, "time")])
def test_a_log_that_has_grown_or_been_sorted_needs_no_times(learn, first, then):
    learn(OLD, time=first)
    assert len(learn(OLD + LATE, time=then).new) == 100
    assert not learn(by_arm(OLD + LATE), time=then).parts


@pytest.mark.parametrize(
    ("second", "time", "unsure"),
    [
        pytest.param(trials(9000, START + 5000, seed=5), "time", 5000, id="another server's"),
        pytest.param(by_arm(OLD + trials(900, pace=7, seed=3)), "time", 10_900, id="sorted in"),
        pytest.param(trials(10_000, START + 8 * 3600), "time", 10_000, id="another time zone"),
        pytest.param(OLD[5000:] + NEW, None, 5100, id="no times"),
    ],
)
def test_an_overlap_that_nothing_settles_is_named_and_left_to_the_user(learn, second, time, unsure):
    learn(OLD)
    log = learn.read(second, time)
    named = f"{unsure:,} may be among the 10,000 rows from 2026-01-01T00:00:00.000Z to .*--overlap"
    with pytest.raises(UserError, match=named):
        learn.plan(log)
    assert learn.plan(log, "skip").left_out == {"--overlap skip": unsure}
    assert len(learn(second, "learn", time=time).new) == len(second)
    assert not learn(second, "learn", time=time).parts


@pytest.mark.parametrize("time", ["time", None])
def test_a_run_that_was_cut_short_is_finished_after_the_file_has_grown(learn, monkeypatch, time):
    monkeypatch.setattr(planning, "_PART_BYTES", 10_000)
    flags, grown = {"time": time, "context": ["size"]}, OLD[:400] + SCATTERED[:9]
    begun = learn.plan(learn.read(OLD[:400], **flags)).parts
    learn.send(begun[:2])
    with pytest.raises(UserError, match=f"cut short after 2 of {len(begun)} parts"):
        learn(grown, time=time)
    plan = learn(grown, **flags)
    assert (plan.unsent, len(plan.new)) == (begun[2:], 9) and plan.unsent
    assert all(log.is_whole for log in learn.experiment.split.logs.values())


def test_a_log_that_was_stored_without_an_outline_is_still_known(learn):
    logs = {"3904c5f2a8a10f83": LearnedLog(10_000, 1, 1, 10_000)}
    assert not learn.plan(learn.read(by_arm(OLD)), logs=logs).parts
    assert len(learn.plan(learn.read(OLD + LATE), logs=logs).new) == 100
    with pytest.raises(UserError, match=r"100 may be among the 10,000 rows .* without its times"):
        learn.plan(learn.read(NEW), logs=logs)


def test_rows_are_hashed_as_they_were_when_outlines_were_stored(learn):
    assert Finder(learn.read([(START, "a", 1, 0)])).outline().samples == [
        (START, 3199115403258704411)
    ]


def test_live_rewards_are_told_by_their_times(learn):
    live = {"rewards": 100, "since": 1000 * (START + 10_000) + 30, "until": 1000 * (START + 20_000)}
    log = learn.read(OLD + NEW)
    assert learn.plan(log, **live).left_out == {"came live, by their times": 100}
    for change, message in [
        ({"rewards": 99}, "100 may be among the 99 rewards that came live from 2026-01-01T02:46"),
        ({"until": live["since"]}, "100 may be among"),
        ({"since": None}, "10,100 may be among the 100 rewards that came live at unknown times"),
    ]:
        with pytest.raises(UserError, match=message):
            learn.plan(log, **live | change)


def test_live_rewards_are_told_by_their_ids_while_all_are_remembered(learn):
    learn.path.write_text("".join(f'{{"arm": "a", "reward": 1, "id": {n}}}\n' for n in range(9)))
    log = read_log(learn.path, LogLayout(), traced=True)
    ids = b"".join(xxh3_64_digest(b"%d" % n) for n in range(6, 12))
    assert learn.plan(log, rewards=6, ids=ids).left_out == {"came live, by their ids": 3}
    with pytest.raises(UserError, match="6 may be among the 50 rewards"):
        learn.plan(log, rewards=50, ids=ids)


def come_live(learn, rows):
    """As a backlog or a new source brings them. Returns the rewards and duplicates so far."""
    for time, arm, won, _ in rows:
        learn.driver.send("reward", {"arm": arm, "reward": won}, time=round(1000 * time))
    learn.driver.crash()
    summary = learn.driver.summary()
    return summary["rewards"], summary["duplicates"]


def test_rewards_that_are_read_after_the_log_that_holds_them_count_once(learn):
    learn(OLD[10:50])
    assert come_live(learn, OLD[:30]) == (10, 20)
    assert come_live(learn, OLD[30:60]) == (20, 40)
    # The log has accounted for all its trials, so any more of that time are others.
    assert come_live(learn, OLD[10:15]) == (25, 40)


def test_a_run_of_such_rewards_counts_once_too(learn):
    learn.driver = Driver(arms(names=("a", "b"), policy="split"))
    learn(OLD[:300])
    learn.driver.reward(1, arm="a")
    learn.driver.send("reward", *[{"arm": "a", "reward": 1}] * 400, time=1000 * (START + 9))
    assert come_live(learn, []) == (101, 300)


def test_a_log_of_other_trials_takes_the_place_of_no_live_reward(learn):
    learn(OLD[:40], "learn")
    assert come_live(learn, OLD[:40]) == (40, 0)


def test_a_log_whose_times_lie_ahead_takes_the_place_of_no_later_reward(learn):
    rows = trials(40, learn.driver.now // 1000 - 10)
    learn(rows)
    learn.driver.wait(60)
    assert come_live(learn, rows[10:]) == (30, 0)


def in_a_sheet(rows, spelling="%d.%m.%Y %H:%M"):
    return [(f"{datetime.fromtimestamp(time, UTC):{spelling}}", *rest) for time, *rest in rows]


SLOW = trials(3000, START + 86_400 + 20, pace=47)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p"])
def test_a_spreadsheets_dates_tell_logs_apart_as_iso_dates_do(learn, spelling):
    learn(SLOW[:2000])
    plan = learn(in_a_sheet(SLOW[500:], spelling))
    assert rows_of(plan.new) == [row[:3] for row in SLOW[2000:]]


@pytest.mark.parametrize(("first", "then"), [(list, in_a_sheet), (in_a_sheet, list)])
def test_no_row_counts_twice_for_having_lost_its_seconds(learn, first, then):
    learn(first(SLOW[:2000]))
    assert len(learn.plan(learn.read(then(SLOW))).new) == 1000
    for last in SLOW[:1], SLOW[1999:2000]:
        assert not learn.plan(learn.read(then([*last, SLOW[-1]])), "skip").new.times[:-1].size
    since = round(1000 * SLOW[2500][0])
    live = {"rewards": 500, "since": since, "until": since + 10**8}
    assert len(learn.plan(learn.read(then(SLOW[2100:])), "skip", **live).new) <= 400


def test_learn_takes_no_date_that_could_as_well_be_another(learn):
    log = learn.read(in_a_sheet(SLOW[:100], "%d/%m/%Y %H:%M"))
    assert log.times is None and "may have the day or the month first" in log.notes[0]
