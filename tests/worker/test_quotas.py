"""The worker and the operator's commands under a real broker's quotas.

Kafka measures a rate over about 10 s by default. This broker takes 2 s, and the time limits are
shortened to match.
"""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from stream_agent.admin.session import visit
from stream_agent.config.file import load_config
from stream_agent.kafka.provision import provision
from stream_agent.kafka.topics import home_finder
from stream_agent.kafka.transaction import Writer
from stream_agent.local.broker import Broker
from tests.support import topics
from tests.support.cluster import set_quotas
from tests.support.deployment import wait_until
from tests.support.patched import QUICK_TIMERS, patched
from tests.support.programs import run

pytestmark = [pytest.mark.broker, pytest.mark.slow]

# Each of these experiments stores about 5 kB, which one small reward brings about.
ARMS = [f"{number:02}{'x' * 90}" for number in range(20)]
TABLES = f"""
[limits]
metric_series = 0
[experiments."big.*"]
arms = {ARMS}
policy = "remix-auto"
step = {{ rewards = 1000000 }}
"""
SHORT_STALLS = """
    from unittest.mock import patch
    patch("stream_agent.kafka.cluster._STALL_SECONDS", 5).start()
"""
SHORT_COMMITS = """
    from unittest.mock import patch
    patch("stream_agent.kafka.transaction._COMMIT_SECONDS", 3).start()
"""


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    # The second is less than a command asks for at first.
    properties = {"quota.window.num": 3, "transaction.max.timeout.ms": 100_000}
    broker = Broker(tmp_path_factory.mktemp("kafka"), properties=properties)
    broker.start()
    yield broker
    broker.kill()


def limit(app, **quotas):
    set_quotas(app.bootstrap_servers, app.app_id, **quotas)


def reward_each(app, count, times=1):
    rewards = [{"experiment": f"big.{n}", "step": 1, "reward": 1} for n in range(count)]
    app.send("rewards", *rewards * times)


def counts(app, *snippets):
    printed = run(*patched(*snippets), "status", app.config_path, "--json")
    return [each["rewards"] for each in json.loads(printed)["experiments"].values()]


def test_state_that_is_several_windows_of_a_fetch_quota_is_read_whole(app):
    app.configure(TABLES, partitions=1, session_timeout_seconds=10)
    worker = app.start()
    reward_each(app, 600)
    wait_until(lambda: worker.metric("rewards_total") == 600, "the rewards")
    assert worker.stop() == 0
    limit(app, consumer_byte_rate=600_000)

    worker = app.spawn(patched(SHORT_STALLS, QUICK_TIMERS)).wait_ready()

    wait_until(lambda: "Kafka throttles" in worker.log, "the warning")
    assert worker.metric("partition_failures_total") == 0
    # The worker now trims its journal many times while a command reads the snapshots.
    admin, export = app.admin(), app.directory / "export"
    command = [*patched(SHORT_STALLS), "state", "export", app.config_path, export]
    trimmed_to, sent = topics.starts(admin, app.topic("journal"))[0], 0
    with ThreadPoolExecutor() as pool:
        exporting = pool.submit(run, *command)
        while sent < 200 and not wait([exporting], 0.5).done:
            reward_each(app, 1)
            sent += 1
    exporting.result()
    assert sent < 200
    assert topics.starts(admin, app.topic("journal"))[0] > trimmed_to
    limit(app, consumer_byte_rate=None)
    wait_until(lambda: worker.metric("rewards_total") == sent, "the later rewards")
    assert sorted(counts(app)) == [1] * 599 + [1 + sent]


def test_a_backlog_that_fills_a_fetch_quota_does_not_starve_a_recovery(app):
    app.configure(TABLES, partitions=2, session_timeout_seconds=10)
    worker, home_of = app.start(), home_finder(2)
    names = [[name for n in range(200) if home_of(name := f"big.{n}") == home] for home in (0, 1)]
    app.send("rewards", *({"experiment": name, "step": 1, "reward": 1} for name in names[1]))
    wait_until(lambda: worker.metric("rewards_total") == len(names[1]), "the rewards")
    assert worker.stop() == 0
    # Partition 0 has nothing to recover, and 200 s of the quota to read, in small batches.
    backlog = [{"experiment": names[0][0], "step": 1, "reward": 1, "pad": "x" * 8000}] * 2500
    app.send("rewards", *backlog, partition=0, producer=app.producer(batch_size=10_000))
    limit(app, consumer_byte_rate=100_000)

    worker = app.spawn()

    wait_until(lambda: "Partition 1 is ready" in worker.log, "the recovery", seconds=120)
    wait_until(lambda: "Kafka throttles" in worker.log, "the warning")
    limit(app, consumer_byte_rate=None)
    wait_until(lambda: worker.metric("rewards_total") == len(backlog), "the backlog")


def test_a_commit_that_a_produce_quota_makes_too_long_gets_more_time(app):
    app.configure(TABLES, partitions=1, session_timeout_seconds=10)
    worker = app.start()
    reward_each(app, 600)
    wait_until(lambda: worker.metric("rewards_total") == 600, "the rewards")
    assert worker.stop() == 0
    # A new arm has every experiment stored anew, in the one commit that ends the recovery.
    app.configure(TABLES.replace("arms = [", "arms = ['new', "), session_timeout_seconds=10)
    reward_each(app, 600)
    limit(app, producer_byte_rate=400_000)

    worker = app.spawn(patched(SHORT_COMMITS))

    wait_until(lambda: "is ready" in worker.log, "the recovery")
    assert "throttled for 3 s; raise this client's quota" in worker.log
    limit(app, producer_byte_rate=None)
    wait_until(lambda: worker.metric("rewards_total") == 600, "the later rewards")
    assert counts(app) == [2] * 600


def test_a_worker_recovers_and_counts_under_a_quota_on_requests(app):
    app.configure(TABLES, partitions=2, session_timeout_seconds=10)
    assert app.start().stop() == 0
    reward_each(app, 8, times=100)
    limit(app, request_percentage=1)

    worker = app.spawn()

    wait_until(lambda: worker.metric("rewards_total") == 800, "the rewards", seconds=240)
    wait_until(lambda: "Kafka throttles" in worker.log, "the warning")
    limit(app, request_percentage=None)
    assert counts(app) == [100] * 8


def test_a_command_writes_on_a_broker_that_allows_only_short_transactions(app):
    app.configure(TABLES, partitions=1, session_timeout_seconds=10)

    async def scenario(cluster):
        await provision(cluster)
        async with Writer(cluster, 0) as writer:
            await writer.confirm()
        return cluster.commit_stretch

    assert visit(load_config(app.config_path, {}).kafka, scenario) == 1
