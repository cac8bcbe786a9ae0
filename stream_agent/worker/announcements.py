"""The tables of the other workers, so that a rolling restart which adds one rejects nothing.

Each configuration is written once to the layout topic, after the layout itself. A worker names
its own by offset when it joins the group, and is told those of all the members.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing

from aiokafka import TopicPartition, errors

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.spec import Spec
from stream_agent.errors import StateError
from stream_agent.kafka.cluster import Cluster
from stream_agent.store.envelope import BETWEEN_WORKERS, seal, unseal
from stream_agent.store.stored_spec import StoredSpec, open_spec, store_spec
from stream_agent.worker.assignor import HomeAssignor

log = logging.getLogger(__name__)

_KEY = b"tables"


async def announce(cluster: Cluster, specs: Mapping[str, Spec]) -> int | None:
    """The offset of these tables in the layout topic, or None if Kafka will not take them."""
    layout = TopicPartition(cluster.topics.layout, 0)
    sealed = seal({name: store_spec(spec, None) for name, spec in specs.items()}, BETWEEN_WORKERS)
    async with aclosing(cluster.read(layout)) as chunks:
        async for records in chunks:
            for record in records:
                if record.value == sealed:
                    return record.offset
    try:
        return await cluster.append(layout, _KEY, sealed)
    except (errors.TopicAuthorizationFailedError, errors.MessageSizeTooLargeError) as error:
        log.warning(
            "Could not write this configuration to %s (%s). Until every worker has it, the others "
            "reject events for the experiments that it adds.",
            *(layout.topic, type(error).__name__),
        )
        return None


class Announcements:
    def __init__(self, cluster: Cluster, specs: Mapping[str, Spec], assignor: HomeAssignor) -> None:
        self._cluster, self._specs, self._assignor = cluster, specs, assignor
        self._catalog, self._read = Catalog(specs), list[int]()
        self._lock = asyncio.Lock()

    async def catalog(self) -> Catalog:
        """This worker's tables, and behind them those of the group's other members."""
        async with self._lock:
            if (offsets := self._assignor.announced_by_others) != self._read:
                fallback: dict[str, Spec] = {}
                for offset in offsets:
                    fallback |= await self._tables_at(offset)
                self._catalog, self._read = Catalog(self._specs, fallback), offsets
            return self._catalog

    async def _tables_at(self, offset: int) -> dict[str, Spec]:
        """Less those that this worker cannot run, as for want of a plug-in."""
        record = await self._cluster.first(TopicPartition(self._cluster.topics.layout, 0), offset)
        what, specs = "another worker's configuration", {}
        try:
            tables = unseal((record and record.value) or b"", dict[str, StoredSpec], what)
        except StateError as error:
            log.warning("%s", error)
            return {}
        for name in tables.keys() - self._specs.keys():
            try:
                spec = open_spec(tables[name], what)
                spec.validate()
                specs[name] = spec
            except (StateError, ValueError) as error:
                log.warning("Cannot stand in for %r of %s: %s", name, what, error)
        return dict(sorted(specs.items()))
