"""Sends a log's tallies to a running experiment, in parts that each fit one record."""

from collections.abc import Sequence

import msgspec

from stream_agent.admin.commands import new_command, send_command
from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_of
from stream_agent.engine.results import LearnedLog
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.protocol import limits
from stream_agent.protocol.history import History, PastTally

_PART_BYTES = limits.RECORD_BYTES * 3 // 4


async def learned_logs(cluster: Cluster, name: str, capacity: int) -> dict[str, LearnedLog]:
    """By their fingerprints, the logs that the experiment has learned or begun to."""
    home = await home_of(cluster, name)
    experiment = (await committed_ledger(cluster, home, capacity)).roster.find(name)
    return experiment.state.split.logs if experiment and experiment.state.split else {}


def in_parts(log: str, rows: int, tallies: Sequence[PastTally]) -> list[History]:
    """The same tallies are always cut alike, so that a later run can finish an earlier one."""
    pieces: list[list[PastTally]] = []
    room = 0
    for tally in tallies:
        size = len(msgspec.json.encode(tally)) + 1
        if size > room or len(pieces[-1]) == limits.PAST_TALLIES:
            pieces.append([])
            room = _PART_BYTES
        pieces[-1].append(tally)
        room -= size
    return [History(log, rows, number, len(pieces), each) for number, each in enumerate(pieces, 1)]


async def send_parts(
    cluster: Cluster, name: str, parts: Sequence[History], by: str | None, wait_seconds: float
) -> bool:
    """False if no worker has answered in time. Raises UserError if one refuses."""
    for part in parts:
        history = msgspec.to_builtins(part)
        command = new_command(command="learn", experiment=name, history=history, by=by)
        receipt = await send_command(cluster, command, wait_seconds)
        if receipt is None:
            return False
        if receipt.status == "refused":
            raise UserError(f"refused: learn {name}: {receipt.message}")
    return True
