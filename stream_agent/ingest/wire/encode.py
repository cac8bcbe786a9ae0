"""What the agent publishes, as bytes."""

from typing import Any

import msgspec
from msgspec import Struct

from stream_agent.engine.events import Cause, Order, StepDecision
from stream_agent.protocol import limits
from stream_agent.protocol.messages import DecisionMessage, ProbeMessage, ReceiptMessage, iso_time
from stream_agent.protocol.records import (
    SENDER_HEADER,
    CutRecord,
    Headers,
    Kind,
    Record,
    record_size,
)

HEADER_PREFIX = "stream-agent."
_KEPT_BYTES = 16 * 1024
_encode = msgspec.json.Encoder().encode


class Rejection(Struct, frozen=True):
    """A record that was not applied."""

    record: Record
    kind: Kind
    cause: Cause
    message: str


class Receipt(Struct, frozen=True):
    """A command, and why it was refused if it was."""

    command: Order
    refusal: str | None
    created: bool = False


def decision_value(d: StepDecision) -> bytes:
    time = iso_time(d.time)
    ranking: Any = d.ranking and msgspec.Raw(d.ranking)
    return _encode(
        DecisionMessage(
            d.experiment,
            d.step,
            d.arm,
            d.reason,
            d.best,
            d.probability,
            time,
            d.request_id,
            d.seconds,
            d.weights,
            d.estimates,
            d.model,
            ProbeMessage(d.probe.arm, d.probe.share, d.probe.since) if d.probe else None,
            d.paused,
            ranking,
            d.added,
        )
    )


def receipt_value(receipt: Receipt, now: int) -> bytes:
    command = receipt.command
    return _encode(
        ReceiptMessage(
            experiment=command.experiment,
            command=command.action,
            status="refused" if receipt.refusal else "accepted",
            time=iso_time(now),
            arm=command.arm,
            seconds=command.seconds,
            by=command.by,
            why=command.why,
            id=command.id,
            message=receipt.refusal,
            share=command.share,
            created=receipt.created,
        )
    )


def rejected_record(rejection: Rejection) -> tuple[bytes | None, bytes | None, Headers]:
    """The key, value and headers for the rejected topic. An oversized record keeps its start."""
    record = rejection.record
    key, value = record.key, record.value
    # With its sender's number, it would be taken for a retry if it were mended and sent again.
    headers: Headers = [header for header in record.headers if header[0] != SENDER_HEADER]
    notes: dict[str, object] = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "cause": rejection.cause,
        "exception.message": rejection.message,
    }
    if (size := record_size(record)) > 3 * limits.RECORD_BYTES:
        key, value, headers = key and key[:_KEPT_BYTES], value and value[:_KEPT_BYTES], ()
        notes["truncated"] = size + (record.dropped if isinstance(record, CutRecord) else 0)
    ours = [(HEADER_PREFIX + name, str(note).encode()) for name, note in notes.items()]
    return key, value, [*headers, *ours]


def rejection_line(rejection: Rejection) -> bytes:
    """A rejection as `pipe` reports it."""
    record = rejection.record
    text = (record.value or b"")[:_KEPT_BYTES].decode(errors="replace")
    return _encode(
        {"line": record.offset, "cause": rejection.cause, "error": rejection.message, "input": text}
    )


def warning_line(cause: str, text: str) -> bytes:
    """What `pipe` says where the worker would log a warning."""
    return _encode({"cause": cause, "warning": text})
