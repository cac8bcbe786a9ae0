"""Records what this release stores, for every later one to open.

Run `python -m tests.store.record_fixture` when the format version is raised. A fixture is never
recorded again or deleted.
"""

import random
from pathlib import Path

import msgspec

from stream_agent.store.envelope import FORMAT_VERSION
from stream_agent.wire.records import SENDER_HEADER, PlainRecord, pack
from tests.support.driver import ARM_POLICIES, BOX_POLICIES, Driver, any_policy, arms

FIXTURES = Path(__file__).parent / "fixtures"


class Fixture(msgspec.Struct):
    config: str
    snapshots_only: dict[bytes, bytes]
    summaries_at_snapshots: dict[str, dict]
    journal_at_snapshots: int
    journal: list[PlainRecord]
    summaries_at_end: dict[str, dict]
    forwarded: bytes


def summaries(driver):
    return {name: driver.summary(name) for name in driver.ledger.roster.active}


def traffic(driver, rounds, draw):
    for _ in range(rounds):
        for name, experiment in list(driver.ledger.roster.active.items()):
            step = experiment.state.step
            if name == "asked":
                driver.request(f"r{step}", experiment=name, eligible=["a", "b"])
                step = max(1, step - 2)
            driver.reward(draw(), experiment=name, step=step, id=f"{driver.now}")
            if name in ("split", "context"):
                tallies = [
                    {
                        "arm": arm,
                        "count": 20,
                        "sum": 18 if arm == size else 8,
                        "context": {"size": size},
                    }
                    for arm in "abc"
                    for size in "ab"
                ]
                sender = [(SENDER_HEADER, f"web-1 {driver.now}".encode())]
                driver.send("reward", *({"experiment": name} | each for each in tallies))
                driver.send("reward", {"experiment": name, "arm": "a", "reward": 1}, headers=sender)
        driver.wait(0.25)


def record():
    grace = "step = { rewards = 1, grace_seconds = 1 }"
    config = "".join(
        [
            *(any_policy(name, grace, table=name) for name in ARM_POLICIES + BOX_POLICIES),
            arms("step = { on_request = true }\nguard = { min_share = 0.1 }", table="asked"),
            arms("step = { seconds = 1 }\nreward = { missing = 0 }", table="timed"),
            arms('baseline = "a"\nrollout = 0.8', table="split", policy="split"),
            arms('context = { size = "category" }', table="context", policy="split"),
            arms("idle_seconds = 0.5", table="idle.*"),
        ]
    )
    driver, draw = Driver(config + arms(table="retired")), random.Random(0).random
    driver.reward(1, experiment="idle.gone")
    driver.wait(1)
    traffic(driver, 300, draw)
    driver.command("pause", experiment="asked", arm="c", by="ada", why="maintenance")
    driver.command("pin", experiment="timed", arm="b", seconds=3600)
    driver.command("pause", experiment="idle.*", arm="c")
    driver.crash(config)
    state, at_snapshots, entries = dict(driver.state), summaries(driver), len(driver.journal)

    driver.reward(1, experiment="idle.brief")
    driver.command("unpin", experiment="timed")
    driver.wait(1)
    traffic(driver, 8, draw)
    assert driver.state == state, "the tail must be in the journal alone"
    start = driver.ledger.replay_offset
    (bundle,) = pack("reward", [PlainRecord("t", 1, 2, 3, b"k", b"v", [("h", b"1")])])
    return Fixture(
        config,
        state,
        at_snapshots,
        entries - start,
        driver.journal[start:],
        summaries(driver),
        bundle,
    )


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    with (FIXTURES / f"format-{FORMAT_VERSION}.msgpack").open("xb") as file:
        file.write(msgspec.msgpack.encode(record()))
