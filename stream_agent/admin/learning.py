"""Asks what a running experiment has learned from, and sends it the parts of a log."""

from collections.abc import Sequence

import msgspec

from stream_agent.admin.commands import new_command, send_command
from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_of
from stream_agent.engine.split.history import Experience
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.protocol.history import History


async def experience_of(cluster: Cluster, name: str, capacity: int) -> Experience:
    home = await home_of(cluster, name)
    experiment = (await committed_ledger(cluster, home, capacity)).roster.find(name)
    if experiment is None or experiment.state.split is None:
        return Experience()
    state, logs = experiment.state, experiment.state.split.logs
    live = state.counts
    return Experience(logs, live.rewards, live.since, state.rewarded_at or 0, experiment.id_digests)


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
