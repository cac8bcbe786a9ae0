"""Orders that name a pattern."""

from stream_agent.ingest.wire.bundles import pack, unpack
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol.records import PlainRecord
from tests.support.driver import Driver, arms

TABLES = arms("idle_seconds = 60", table="llm.*", policy="split") + arms(table="other")


def start(driver, *names):
    driver.send("reward", *({"experiment": name, "reward": 1, "arm": "a"} for name in names))


def paused(driver):
    return {name: list(driver.summary(name)["paused"]) for name in driver.ledger.roster.active}


def test_every_match_obeys_and_so_does_one_that_starts_later():
    driver = Driver(TABLES)
    start(driver, "llm.eu", "llm.us")
    assert driver.command("pause", experiment="llm.*", arm="a") is None
    driver.crash()
    start(driver, "llm.new")
    assert paused(driver) == {"llm.eu": ["a"], "llm.us": ["a"], "llm.new": ["a"], "other": []}
    assert [each["weights"]["a"] for each in driver.decisions[-3:]] == [0, 0, 0]

    driver.command("resume", experiment="llm.eu", arm="a")
    driver.crash()
    assert paused(driver)["llm.eu"] == []
    driver.command("resume", experiment="llm.*", arm="a")
    start(driver, "llm.later")
    assert not any(paused(driver).values())


def test_a_match_that_had_no_turn_before_a_crash_obeys_after_it():
    driver = Driver(TABLES)
    start(driver, "llm.eu")
    out, order = Output(driver.now), b'{"command": "rollout", "share": 0.5}'
    driver.processor.process("command", [PlainRecord("c", 0, 0, 0, b"llm.*", order)], out)
    driver.commit(out)
    driver.crash()
    driver.wait(0)
    assert driver.summary("llm.eu")["rollout"] == 0.5


def test_a_timed_pin_ends_at_one_time_for_all_and_no_order_keeps_an_idle_match():
    driver = Driver(TABLES)
    driver.command("pin", experiment="llm.*", arm="b", seconds=10)
    driver.command("pause", experiment="llm.*", arm="c")
    driver.wait(8)
    start(driver, "llm.eu")
    assert driver.last["reason"] == "pinned"
    driver.wait(2)
    assert driver.last["reason"] != "pinned"
    driver.wait(60)
    assert driver.tombstones == ["llm.eu"]


def test_an_order_that_no_table_could_obey_is_refused_and_one_refusal_is_reported():
    driver = Driver(TABLES)
    assert "no experiment matches" in driver.command("pause", experiment="nobody.*", arm="a")
    assert "no arm 'z'" in driver.command("pause", experiment="llm.*", arm="z")
    driver.command("pin", experiment="other", arm="a")
    assert driver.command("pause", experiment="*", arm="a") is None
    assert "'other' refuses to pause" in str(driver.incidents[0])


def test_the_patterns_home_relays_an_order_once_to_every_other_partition():
    drivers, outs = [Driver(TABLES) for _ in range(3)], [Output(1) for _ in range(3)]
    processors = [Processor(d.ledger.roster, n, lambda _: 0, 3) for n, d in enumerate(drivers)]
    order = PlainRecord("control", 0, 0, 0, b"llm.*", b'{"command": "pin", "arm": "b"}')
    processors[0].process("command", [order], outs[0])
    for (home, kind), records in outs[0].forwards.items():
        (bundle,) = pack(kind, records)
        relayed = unpack(PlainRecord("forwarded", home, 0, 0, None, bundle)).records
        processors[home].process(kind, relayed, outs[home])
    assert [driver.ledger.roster.standing.newest for driver in drivers] == [1, 1, 1]
    assert [(len(out.receipts), len(out.forwards)) for out in outs] == [(1, 2), (0, 0), (0, 0)]


def test_a_receipt_says_whether_its_order_made_the_experiment():
    driver = Driver(TABLES)
    for _ in range(2):
        driver.command("pause", experiment="llm.ue", arm="a")
    assert [receipt.created for receipt in driver.receipts] == [True, False]
