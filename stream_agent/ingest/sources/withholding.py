"""Keeps what a source mapped out of the rejections and the incidents that it leads to.

The engine quotes the reward that it refuses, and a mapping that is wrong can put anything in one.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_agent.engine.events import Cause
from stream_agent.ingest.sources.fields import FIELDS
from stream_agent.ingest.wire.encode import Rejection
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.records import PlainRecord, Record

_SOURCE = re.compile(rb'\{"source":"([^"]{1,400})"')


def without_payload(record: Record) -> PlainRecord:
    """Only where the record came from."""
    return PlainRecord(record.topic, record.partition, record.offset, record.timestamp, None, None)


def source_of(reward: Record) -> str | None:
    found = _SOURCE.match(reward.value or b"")
    return found[1].decode(errors="replace") if found else None


@contextmanager
def withholding(out: Output, may_copy: Callable[[Record], bool]) -> Iterator[None]:
    """Strips the rejections that are added meanwhile, unless their record may be copied."""
    rejections, incidents = len(out.rejections), len(out.incidents)
    yield
    has_failed = False
    for place, each in enumerate(out.rejections[rejections:], rejections):
        # A source has seen to its own.
        if each.record.value and each.cause is not Cause.UNMAPPABLE and not may_copy(each.record):
            out.rejections[place] = _stripped(each)
            has_failed |= each.cause is Cause.FAULT
    for place, incident in enumerate(out.incidents[incidents:] if has_failed else (), incidents):
        if error := incident.error:
            bare = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
            out.incidents[place] = incident._replace(error=bare)


def _stripped(rejection: Rejection) -> Rejection:
    source = source_of(rejection.record)
    key = next((word for word in re.findall(r"`(\w+)", rejection.message) if word in FIELDS), None)
    message = (
        f"{'.'.join(filter(None, ('sources', source, key)))}: the reward is rejected as "
        f"{rejection.cause}; rejected_payloads = true would show it"
    )
    return Rejection(without_payload(rejection.record), rejection.kind, rejection.cause, message)
