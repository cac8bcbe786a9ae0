"""Reads an experiment's past from the decisions topic and the audit topic."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

import msgspec
from aiokafka import TopicPartition

from stream_agent.admin.committed import committed_records
from stream_agent.admin.session import home_of
from stream_agent.engine.catalog import matcher
from stream_agent.engine.spec import millis
from stream_agent.kafka.cluster import Cluster
from stream_agent.protocol.messages import DecisionMessage, ReceiptMessage
from stream_agent.protocol.records import Record

MOST_DECISIONS = 10_000
_COMMIT_MILLIS = 60_000
"""A record is stamped when it is sent, which is at most so long after its decision."""

IsNews: TypeAlias = Callable[[DecisionMessage, DecisionMessage], bool]
"""Whether the second decision differs enough from the first to be kept."""

_decode = msgspec.json.Decoder(DecisionMessage).decode


@dataclass
class Past:
    """What is known of one span of time. Times are milliseconds since 1970."""

    since: int
    until: int
    in_force: DecisionMessage | None = None
    """The decision at `since`."""
    decisions: list[DecisionMessage] = field(default_factory=list)
    """Those after it."""
    left_out: int = 0
    is_cut: bool = False
    """There were too many, so `until` has been brought forward."""
    had_expired: bool = False
    oldest: DecisionMessage | None = None
    """With none in force: the first that the topic has after `since`."""
    orders: list[ReceiptMessage] = field(default_factory=list)
    """Those in force at `since`."""
    receipts: list[ReceiptMessage] = field(default_factory=list)
    """Those given after it."""

    @property
    def is_lost(self) -> bool:
        """Whether decisions from before `since` are gone from the topic."""
        return self.oldest is not None and self.oldest.step > 1 and not self.had_expired


def time_of(message: DecisionMessage | ReceiptMessage) -> int:
    return millis(datetime.fromisoformat(message.time).timestamp())


async def read_past(cluster: Cluster, name: str, since: int, until: int, is_news: IsNews) -> Past:
    home = await home_of(cluster, name)
    partition = (await cluster.require(cluster.topics.decisions))[home]
    past = Past(since, until)
    start = await cluster.offset_at(partition, since)
    await _look_back(cluster, partition, name, start, past)
    await _read_on(cluster, partition, name, start, past, is_news)
    receipts = await _receipts(cluster, name)
    past.orders = orders_in_force([each for each in receipts if time_of(each) <= since], since)
    past.receipts = [each for each in receipts if since < time_of(each) <= past.until]
    return past


def orders_in_force(receipts: list[ReceiptMessage], time: int) -> list[ReceiptMessage]:
    """The pin, the pauses and the rollout that these accepted commands leave at that time."""
    orders: dict[tuple[str, str], ReceiptMessage] = {}
    undone = {"unpin": "pin", "resume": "pause"}
    for receipt in receipts:
        kind = undone.get(receipt.command, receipt.command)
        key = kind, str(receipt.arm) if kind == "pause" else ""
        orders.pop(key, None)
        if receipt.command in ("pin", "pause", "rollout"):
            orders[key] = receipt
    return [
        order
        for order in orders.values()
        if order.seconds is None or time < time_of(order) + millis(order.seconds)
    ]


async def _look_back(
    cluster: Cluster, partition: TopicPartition, name: str, end: int, past: Past
) -> None:
    """Find the last decision before an offset, in ever longer spans, as steps may be any length.

    Compaction removes a decision only with all before it, so one that is found was in force.
    """
    first, span, key = (await cluster.starts([partition]))[partition], 5000, name.encode()
    while end > first and not (past.in_force or past.had_expired):
        start = min(end, await cluster.offset_at(partition, max(0, past.since - span)))
        start = first if span > past.since else start
        async with aclosing(committed_records(cluster, partition, start)) as records:
            async for record in records:
                if record.offset >= end:
                    break
                if record.key == key:
                    _note_earlier(past, record)
        end, span = start, span * 8


def _note_earlier(past: Past, record: Record) -> None:
    decision = _decision(record)
    if record.value is None:
        past.in_force, past.had_expired = None, True
    # A repeated request brings an earlier step's decision again.
    elif decision and (past.in_force is None or decision.step > past.in_force.step):
        past.in_force, past.had_expired = decision, False


async def _read_on(
    cluster: Cluster, partition: TopicPartition, name: str, start: int, past: Past, is_news: IsNews
) -> None:
    key, newest = name.encode(), 0
    async with aclosing(committed_records(cluster, partition, start)) as records:
        async for record in records:
            if record.timestamp > past.until + _COMMIT_MILLIS and (past.in_force or past.oldest):
                return
            if record.key != key or not (decision := _decision(record)) or decision.step <= newest:
                continue
            newest, time = decision.step, time_of(decision)
            if time <= past.since:
                _note_earlier(past, record)
                continue
            if past.in_force is None:
                past.oldest = past.oldest or decision
            if time > past.until:
                return
            last = past.decisions[-1] if past.decisions else past.in_force
            if last and not is_news(last, decision):
                past.left_out += 1
            elif len(past.decisions) < MOST_DECISIONS:
                past.decisions.append(decision)
            else:
                past.until, past.is_cut = time_of(past.decisions[-1]), True
                return


async def _receipts(cluster: Cluster, name: str) -> list[ReceiptMessage]:
    """Of the commands that took effect on this experiment, by its name or by a pattern."""
    audit, *_ = await cluster.require(cluster.topics.audit)
    found = []
    async with aclosing(committed_records(cluster, audit)) as records:
        async for record in records:
            with suppress(ValueError):
                receipt = msgspec.json.decode(record.value or b"", type=ReceiptMessage)
                if receipt.status == "accepted" and matcher(receipt.experiment).match(name):
                    time_of(receipt)  # It raises for a record that the agent did not write.
                    found.append(receipt)
    return found


def _decision(record: Record) -> DecisionMessage | None:
    """None for a tombstone, or a record that the agent did not write."""
    with suppress(ValueError):
        time_of(decision := _decode(record.value or b""))
        return decision
    return None
