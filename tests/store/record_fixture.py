"""Records what this release stores, for every later one to open.

Run `python -m tests.store.record_fixture` when the format version is raised. A fixture is never
recorded again or deleted.
"""

import random
from itertools import product
from pathlib import Path

import msgspec

from stream_agent.ingest.wire.bundles import pack
from stream_agent.protocol.records import SENDER_HEADER, PlainRecord
from stream_agent.store.envelope import FORMAT_VERSION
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


def tallies(draw, down):
    """Each arm suits one size, b suits heavy requests, and the pair `down` fails."""
    for arm, size in product("abc", "ab"):
        weight = round(draw(), 2)
        hits = (15 if arm == size else 8) + round(5 * weight) * (arm == "b")
        tally = {"arm": arm, "count": 20, "sum": 0 if (arm, size) == down else hits}
        yield tally | {"context": {"size": size, "weight": weight}}


def traffic(driver, rounds, draw, down=None):
    for _ in range(rounds):
        for name, experiment in list(driver.ledger.roster.active.items()):
            step, named = experiment.state.step, {}
            if name == "joined":
                user = driver.now // 250
                shown = {"key": user, "expose": True, "arm": "abc"[user % 3]}
                bought = {"key": user - round(90 * draw()), "metrics": {"revenue": draw()}}
                driver.send("reward", *({"experiment": name} | each for each in (shown, bought)))
                continue
            if name == "asked":
                driver.request(f"r{step}", experiment=name, eligible=["a", "b"])
                step = max(1, step - 2)
            if name == "safe":
                decision = next(d for d in reversed(driver.decisions) if d["experiment"] == name)
                named = {"arm": decision["arm"]}
                if probe := decision.get("probe"):
                    driver.reward(draw(), experiment=name, step=step, arm=probe["arm"])
            driver.reward(draw(), experiment=name, step=step, id=f"{driver.now}", **named)
            if name in ("split", "context"):
                sender = [(SENDER_HEADER, f"web-1 {driver.now}".encode())]
                driver.send("reward", *({"experiment": name} | t for t in tallies(draw, down)))
                driver.send("reward", {"experiment": name, "arm": "a", "reward": 1}, headers=sender)
        driver.wait(0.25)


def record():
    grace = "step = { rewards = 1, grace_seconds = 1 }"
    features = 'context = { size = "category", weight = "number" }'
    axis = "{ min = 0, max = 1, start = 0.2, max_change = 0.1 }"
    config = "".join(
        [
            *(any_policy(name, grace, table=name) for name in ARM_POLICIES + BOX_POLICIES),
            arms("step = { on_request = true }\nguard = { min_share = 0.1 }", table="asked"),
            arms("step = { seconds = 1 }\nreward = { missing = 0 }", table="timed"),
            arms('baseline = "a"\nrollout = 0.8', table="split", policy="split"),
            arms(features, table="context", policy="split"),
            arms(
                'maximize = "revenue"\nmetrics.revenue.window = 20', table="joined", policy="split"
            ),
            f"[experiments.safe]\nguard.probe_share = 0.2\nparameters.x = {axis}\n",
            arms("idle_seconds = 0.5", table="idle.*"),
        ]
    )
    driver, draw = Driver(config + arms(table="retired")), random.Random(0).random
    driver.reward(1, experiment="idle.gone")
    driver.wait(1)
    traffic(driver, 292, draw)
    traffic(driver, 8, draw, down=("a", "a"))
    assert driver.summary("context")["context"]["down"], "an outage for one value must be stored"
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
