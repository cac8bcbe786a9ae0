import pytest
from aiokafka import TopicPartition

from stream_agent.admin import committed
from stream_agent.admin.session import visit
from stream_agent.admin.status import Status
from stream_agent.cli.status_view import status_lines
from stream_agent.config.file import load_config
from stream_agent.engine.events import Effects, Order, Reward
from stream_agent.errors import StateError
from stream_agent.ingest.wire.output import Output
from stream_agent.kafka import recovery
from stream_agent.kafka.provision import provision
from stream_agent.kafka.recovery import read_ledger
from stream_agent.kafka.transaction import Writer
from tests.admin.support import roster_after, status
from tests.support.deployment import wait_until
from tests.support.program import fail, succeed

EXPERIMENTS = """
[experiments."route.*"]
arms = ["fast", "slow"]
policy = "remix-auto"
reward = { min = 0, max = 1000, goal = "minimize" }
[experiments.price]
parameters = { price = { min = 1, max = 20 } }
"""
NAMES = [f"route.{n}" for n in range(8)]


def test_status_covers_two_busy_workers_and_disturbs_neither(app):
    app.configure(EXPERIMENTS, partitions=2, session_timeout_seconds=30)
    workers = app.spawn(), app.spawn()
    wait_until(lambda: all(w.is_ready() and len(w.partitions()) == 1 for w in workers), "a split")
    rebalances = [worker.metric("rebalances_total") for worker in workers]

    seen = []
    for first in range(1, 500, 100):
        steps = range(first, first + 100)
        rewards = [{"experiment": n, "step": step, "reward": 100} for step in steps for n in NAMES]
        app.send("rewards", *rewards)
        seen.append(sum(each["rewards"] for each in status(app)["experiments"].values()))
    wait_until(lambda: sum(w.metric("rewards_total") for w in workers) == 4000, "the rewards")

    assert seen == sorted(seen)
    served = workers[0].summaries() | workers[1].summaries()
    expected = {name: summary | {"retired": False} for name, summary in served.items()}
    wait_until(lambda: status(app)["experiments"] == expected, "status to match the workers")
    assert status(app)["workers"] == 2
    assert [worker.metric("rebalances_total") for worker in workers] == rebalances
    assert not any(worker.metric("partition_failures_total") for worker in workers)

    routes = succeed("status", app.config_path, "route.*").splitlines()[2:]
    assert routes[0] == f"{app.app_id}: 8 experiments, 2 workers"
    assert [line.split()[:2] for line in routes[3:]] == [[name, "501"] for name in NAMES]
    assert "no experiment 'route.?'" in fail("status", app.config_path, "route.?")


def test_a_commit_between_the_reads_of_state_and_journal_is_not_taken_for_damage(app, monkeypatch):
    app.configure(EXPERIMENTS, partitions=1)

    async def race(cluster, read):
        await provision(cluster)
        plain_read = cluster.read

        async def read_after_a_commit(partition, *start, **options):
            if partition.topic == cluster.topics.journal:
                cluster.read = plain_read
                async with Writer(cluster, 0) as writer:
                    ledger = await read_ledger(cluster, 0, 10, fenced=True)
                    await writer.commit(ledger, Output(1), (), whole=True)
                while not [batch async for batch in plain_read(partition, **options) if batch]:
                    pass
            async for batch in plain_read(partition, *start, **options):
                yield batch

        cluster.read = read_after_a_commit
        return await read(cluster, 0, 10)

    config = load_config(app.config_path, {}).kafka
    assert visit(config, lambda cluster: race(cluster, committed.committed_ledger)).sequence == 1

    # One read alone does take it for damage, so the race is real.
    monkeypatch.setattr(recovery, "_CATCH_UPS", 0)
    app.configure(EXPERIMENTS, partitions=1, app_id=f"{app.app_id}-once")
    config = load_config(app.config_path, {}).kafka
    with pytest.raises(StateError, match="damaged"):
        visit(config, lambda c: race(c, lambda *where: read_ledger(*where, fenced=False)))


def test_a_trim_while_the_journal_is_read_does_not_fail_the_read(app):
    app.configure(EXPERIMENTS, partitions=1)

    async def race(cluster):
        await provision(cluster)
        journal, plain_starts = TopicPartition(cluster.topics.journal, 0), cluster.starts
        async with Writer(cluster, 0) as writer:
            ledger = await read_ledger(cluster, 0, 10, fenced=True)
            await writer.commit(ledger, Output(1), (), whole=True)

            async def starts_before_a_trim(partitions):
                starts = await plain_starts(partitions)
                if journal in partitions:
                    cluster.starts = plain_starts
                    for now in 2, 3:
                        await writer.commit(ledger, Output(now), (), whole=True)
                    await cluster.trim({journal: ledger.replay_offset})
                return starts

            cluster.starts = starts_before_a_trim
            return await committed.committed_ledger(cluster, 0, 10)

    assert visit(load_config(app.config_path, {}).kafka, race).sequence == 3


def lines(roster, *, retired=(), everything=False, in_detail=False):
    found = Status("app", 1, dict(sorted(roster.active.items())), set(retired))
    lines = list(status_lines(found, 91_000, everything, in_detail=in_detail))
    return lines[2:] if found.experiments else lines  # Less the opening sentence.


def test_a_row_shows_the_verdict_and_the_interval_in_the_users_units():
    roster = roster_after(EXPERIMENTS, [Order("route.eu", "unpin")])
    route = roster.active["route.eu"]
    for _ in range(3000):
        cost = {"fast": 100.0, "slow": 900.0}[route.state.newest.arm]
        route.reward(Reward("route.eu", cost, 1000, route.state.step), 1000, Effects())

    price, row = lines(roster, retired=["price"])[3:]

    assert "(retired)" in price
    assert price.endswith("never")
    _, step, _, _, best, mean, low, high, *rest = row.split()
    assert (step, best, " ".join(rest)) == ("3,001", "fast", "fast wins 3,000 90 seconds ago")
    assert float(low.strip("[,")) <= float(mean) <= float(high.strip("]")) < 500


def test_orders_show_who_and_why_and_a_users_words_stay_on_their_line():
    orders = [
        Order("route.eu", "pin", "fast", 600, by="[bold]ana", why="one\n\x1b[2Jtwo"),
        Order("route.eu", "pause", "slow"),
        Order("price", "pin", {"price": 7.5}, 30, by="bo"),
    ]

    shown = lines(roster_after(EXPERIMENTS, orders), in_detail=True)

    assert shown[6:9] == [
        "price: price=7.5 pinned 90 seconds ago by bo, time is up",
        r"route.eu: fast pinned 90 seconds ago by [bold]ana, 8.5 minutes left: 'one\n\x1b[2Jtwo'",
        "route.eu: slow paused 90 seconds ago",
    ]
    assert shown[-1].split()[:4] == ["slow", "0", "-", "-"]
    assert shown[-1].endswith("paused")


@pytest.mark.slow
def test_ten_thousand_experiments_fit_a_screen_that_keeps_the_pinned_one():
    events = [Order(f"route.{n:04}", "unpin") for n in range(10_000)]
    roster = roster_after(EXPERIMENTS, [*events, Order("route.9999", "pin", "slow")])

    shown = lines(roster)

    assert shown[0] == "app: 10,001 experiments, 1 worker"
    assert len(shown) < 50
    assert shown[-4].split()[:4] == ["route.9999", "2", "slow", "(pinned)"]
    assert shown[-3].startswith("... and 9,961 more, none of them pinned or paused.")


def test_all_shortens_no_table():
    roster = roster_after(EXPERIMENTS, [Order(f"route.{n}", "unpin") for n in range(100)])

    assert len(lines(roster, everything=True)) == 3 + 101
