"""Whatever happens between a report and Kafka, each reward is in exactly one count."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from stream_agent.client import AsyncClient, Decision
from stream_agent.client.brokers import Refusal
from stream_agent.client.link import Link
from stream_agent.client.published import from_record
from tests.client.support import decision

NAMES = st.sampled_from(["split", "single", "unborn"])
BATCH_BYTES = 300


class Kafka:
    """A rewards topic that answers when it is told to, and skips repeats as the worker does."""

    partitions = range(2)

    def __init__(self):
        self.answer, self.counted, self._highest = None, [], {}

    async def keep(self, link, session, on_fault=None):
        while link.topic.endswith("rewards"):
            with suppress(TimeoutError):
                await session(self)
        await asyncio.Future()

    async def produce(self, batches):
        self.answer = asyncio.Future()
        outcome, refusals = await self.answer, {}
        for partition, records in batches.items() if outcome != "unheard" else ():
            if sum(len(record.value) for record in records) > BATCH_BYTES:
                refusals[partition] = Refusal.MESSAGE_TOO_LARGE
                continue
            for record in records:
                number = int(record.headers[0][1].split()[1])
                if number > self._highest.get(partition, 0):
                    self._highest[partition] = number
                    self.counted.append(json.loads(record.value))
        if outcome != "answered":
            raise TimeoutError
        return refusals


class Accounts(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.kafka, self.loop = Kafka(), asyncio.new_event_loop()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(Link, "keep", lambda *given, **_: self.kafka.keep(*given))
        self.client = AsyncClient("127.0.0.1:1", max_buffered=6)
        self.taken, self.flushes = 0, []
        self.may_be_left_out = self.may_be_dropped = 0
        self.run(self.client.start(0))

    def run(self, step=None):
        async def settle():
            if step is not None:
                await step
            for _ in range(12):
                await asyncio.sleep(0)

        self.loop.run_until_complete(settle())

    @rule(
        name=NAMES,
        step=st.sampled_from([None, 1]),
        kind=st.sampled_from(["plain", "named", "large", "discard"]),
        times=st.integers(1, 4),
    )
    def report(self, name, step, kind, times):
        played = Decision(name, "a", step, weights={"a": 1.0} if name == "split" else None)

        async def calls():
            for _ in range(times):
                self.taken += 1
                is_full = (
                    self.client.health().rewards_buffered >= 6 or self.client._here()._is_closed
                )
                self.may_be_dropped += is_full or kind == "large"
                self.may_be_left_out += not step and (name == "single" or kind == "discard")
                if kind == "discard":
                    self.client.discard(played)
                else:
                    ids = {"named": self.taken, "large": str(self.taken).ljust(256)}
                    self.client.reward(played, 1, id=ids.get(kind))

        self.run(calls())

    @rule(name=NAMES)
    def look_up(self, name):
        weights = {"a": 1.0} if name == "split" else None
        found = from_record(json.dumps(decision(name, 1, "a", weights=weights)).encode())
        self.client._here()._cache.post(name, None if name == "unborn" else found)
        self.run()

    @rule(outcome=st.sampled_from(["answered", "answered", "unanswered", "unheard"]))
    def kafka_acts(self, outcome):
        if self.kafka.answer and not self.kafka.answer.done():
            self.kafka.answer.set_result(outcome)
        self.run()

    @rule()
    def flush(self):
        async def flush(taken):
            assert await self.client.flush(90)
            health = self.client.health()
            assert health.rewards_buffered <= self.taken - taken
            assert self.counted() >= health.rewards_sent

        self.flushes.append(self.loop.create_task(flush(self.taken)))
        self.run()

    @rule(really=st.integers(0, 9))
    def close(self, really):
        if really == 9:
            self.may_be_dropped += self.client.health().rewards_buffered
            self.run(self.client.close(0))

    @invariant()
    def every_reward_is_in_one_count(self):
        h = self.client.health()
        counts = h.rewards_sent, h.rewards_buffered, h.rewards_dropped, h.rewards_left_out
        assert sum(counts) == self.taken
        assert min(counts) >= 0
        assert h.rewards_left_out <= self.may_be_left_out
        assert self.may_be_dropped or not h.rewards_dropped

    @invariant()
    def what_is_called_sent_has_arrived_once(self):
        assert self.client.health().rewards_sent <= self.counted() <= self.taken
        ids = [value["id"] for value in self.kafka.counted if "id" in value]
        assert len(ids) == len(set(ids))

    def counted(self):
        return sum(value.get("count", 1) for value in self.kafka.counted)

    def teardown(self):
        try:
            self.flush()
            for name in "split", "single", "unborn":
                self.look_up(name)
            for _ in range(30):
                if self.client.health().rewards_buffered:
                    self.kafka_acts("answered")
            assert self.client.health().rewards_buffered == 0
            for flush in self.flushes:
                flush.result()
        finally:
            self.run(self.client.close(0))
            self.loop.close()
            self.patch.undo()


@pytest.mark.slow
def test_every_reward_is_sent_buffered_dropped_or_left_out_and_flush_waits_for_it():
    quick = settings(max_examples=100, stateful_step_count=25, deadline=None, database=None)
    run_state_machine_as_test(seed(1)(Accounts), settings=quick)
