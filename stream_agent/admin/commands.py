"""Sends a command to the control topic, and waits for its receipt on the audit topic."""

import asyncio
import contextlib
import uuid
from itertools import chain

import msgspec

from stream_agent.admin.session import home_of
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.internals import Reader
from stream_agent.protocol.messages import CommandMessage, ReceiptMessage


def new_command(**fields: object) -> CommandMessage:
    """A command with an id of its own. It is checked here, as a malformed one gets no receipt."""
    try:
        command = msgspec.convert(fields | {"id": uuid.uuid4().hex}, CommandMessage)
        msgspec.json.encode(command)
    except msgspec.ValidationError as error:
        raise UserError(f"not a valid command: {str(error).replace('`$.', '`')}") from None
    except UnicodeEncodeError:
        raise UserError("not a valid command: it holds text that is not UTF-8") from None
    return command


async def send_command(
    cluster: Cluster, command: CommandMessage, wait_seconds: float
) -> ReceiptMessage | None:
    """The receipt, or None if the command is stored but no worker has answered in time."""
    name = command.experiment or ""
    home = await home_of(cluster, name)
    control = await cluster.require(cluster.topics.control)
    audit, *_ = await cluster.require(cluster.topics.audit)
    reader = Reader(cluster.options, fetch_max_wait_ms=100)
    try:
        end = (await cluster.ends([audit]))[audit]
        await reader.start()
        reader.assign([audit])
        reader.seek(audit, end)
        # A client may have had the topic created, with fewer partitions than there are homes.
        await cluster.append(
            control[home % len(control)], name.encode(), msgspec.json.encode(command)
        )
        try:
            return await asyncio.wait_for(_receipt(reader, command), wait_seconds)
        except KAFKA_FAULTS as error:
            try:
                raise_if_denied(error)
            except UserError as denial:
                raise UserError(f"the command was sent, but gets no receipt: {denial}") from None
            return None
    finally:
        await reader.stop()


async def _receipt(reader: Reader, command: CommandMessage) -> ReceiptMessage:
    while True:
        for record in chain.from_iterable((await reader.getone()).chunks()):
            with contextlib.suppress(msgspec.DecodeError):
                receipt = msgspec.json.decode(record.value or b"", type=ReceiptMessage)
                if receipt.id == command.id:
                    return receipt
