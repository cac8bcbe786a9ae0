"""Writes an export into an app whose workers are stopped, as a worker would commit it."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from aiokafka import TopicPartition

from stream_agent.admin.transfer.adoption import Adoption
from stream_agent.admin.transfer.origin import Origin, find_origin, published_steps
from stream_agent.clock import wall_clock
from stream_agent.config.file import Config
from stream_agent.errors import UserError
from stream_agent.ingest.wire.output import Output
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.provision import provision
from stream_agent.kafka.recovery import read_ledger
from stream_agent.kafka.topics import home_finder
from stream_agent.kafka.transaction import Writer
from stream_agent.protocol.names import quoted
from stream_agent.store.export_file import Backup
from stream_agent.store.ledger import Ledger
from stream_agent.store.values import Position


@dataclass(frozen=True)
class Imported:
    """`skipped` is how many step numbers were left out, for a source that may have used them."""

    partitions: int
    skipped: int


async def import_state(
    cluster: Cluster, config: Config, backup: Backup, *, replace: bool, skip_steps: int
) -> Imported:
    """Check every partition, and only then commit each. Raises UserError."""
    if running := await cluster.workers():
        raise UserError(
            f"{config.kafka.app_id} has running workers ({running}); stop them first. One that was "
            "killed counts until its session times out"
        )
    origin = await find_origin(cluster, backup)
    _check_sharing(config, backup, origin)
    homes = await provision(cluster)
    skipped = 0 if origin.in_sight and not origin.is_running else skip_steps

    async with AsyncExitStack() as stack:
        # Each fences, so a worker that starts meanwhile cannot write beside the import.
        writers = [await stack.enter_async_context(Writer(cluster, n)) for n in range(homes)]
        capacity = config.limits.experiments
        ledgers = [await read_ledger(cluster, n, capacity, fenced=True) for n in range(homes)]
        existing = {name for each in ledgers for name in each.roster.active | each.roster.retired}
        incoming = {each.name for each in backup.experiments}
        if (both := existing & incoming) and not replace:
            more = f" and {len(both) - 1:,} more" if len(both) > 1 else ""
            raise UserError(
                f"{config.kafka.app_id} already has {quoted(min(both))}{more} of the file's "
                "experiments; --replace discards what it has learned about them"
            )
        await _place_inputs(cluster, ledgers, backup, origin, has_others=bool(existing - incoming))

        own_steps = await published_steps(cluster)
        adoption = Adoption(
            config,
            home_finder(homes),
            backup.experiments,
            backup.orders,
            last_steps=_last_steps(backup, origin, own_steps, skipped),
            rivals=set() if origin.is_target else existing | own_steps.keys(),
        )
        outputs = [Output(wall_clock()) for _ in ledgers]
        for partition, ledger in enumerate(ledgers):
            ledger.set_time(outputs[partition])
            adoption.apply(ledger, partition, outputs[partition])
        try:
            for writer, ledger, out in zip(writers, ledgers, outputs, strict=True):
                await writer.commit(ledger, out, (), whole=True)
        except KAFKA_FAULTS as error:
            raise_if_denied(error)
            raise UserError(
                f"the import may be incomplete ({error!r}); see that no worker runs, and repeat "
                "it with --replace"
            ) from None
    return Imported(homes, skipped)


def _check_sharing(config: Config, backup: Backup, origin: Origin) -> None:
    shared = {topic for topic, _, _ in backup.positions} & set(config.kafka.reward_topics)
    if shared and origin.is_running:
        raise UserError(
            f"{backup.app_id} still runs and reads {min(shared)} too, so the two apps would take "
            "each other's rewards; stop its workers first"
        )


def _last_steps(
    backup: Backup, origin: Origin, own_steps: dict[str, int], skipped: int
) -> dict[str, int]:
    exported = backup.expired | {e.name: e.image.state.step for e in backup.experiments}
    last_steps = dict(own_steps)
    for name, step in (*exported.items(), *origin.last_steps.items()):
        last_steps[name] = max(step + skipped, last_steps.get(name, 0))
    return last_steps


async def _place_inputs(
    cluster: Cluster, ledgers: list[Ledger], backup: Backup, origin: Origin, *, has_others: bool
) -> None:
    """Start each input past every record that the export may have counted."""
    cuts = {(topic, number): within for topic, number, within in backup.cuts}
    counted = {
        TopicPartition(topic, number): Position(offset, within=cuts.get((topic, number), 0))
        for topic, number, offset in (backup.positions if origin.in_sight else ())
    }
    ends = await cluster.ends(await cluster.partitions_of(*cluster.topics.kinds))
    for source, end in ends.items():
        ledger = ledgers[source.partition % len(ledgers)]
        if source not in ledger.positions:
            ledger.move(source, counted.get(source, Position(end)))
        elif source in counted and ledger.positions[source].is_before(counted[source]):
            if has_others:
                raise UserError(
                    f"{cluster.config.app_id} has yet to read records of {source.topic} that the "
                    "export has counted; run its workers until they catch up, then import"
                )
            ledger.move(source, counted[source])
