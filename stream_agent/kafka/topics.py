"""An app's topics, and the partition in which each experiment lives."""

from collections.abc import Callable
from functools import lru_cache

import msgspec
from aiokafka.partitioner import murmur2

from stream_agent.config.kafka import KafkaConfig
from stream_agent.protocol.records import Kind

_DAY_MILLIS = 86_400_000
_SEGMENT_BYTES = 16 * 2**20

_KEEP = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# The worker deletes these records itself, once no recovery can need them.
_TRIMMED = _KEEP | {"segment.bytes": str(4 * _SEGMENT_BYTES)}
_SNAPSHOTS = {
    "cleanup.policy": "compact",
    # Recovery reads the whole partition, so little of it should be left uncompacted.
    "segment.bytes": str(_SEGMENT_BYTES),
    "min.cleanable.dirty.ratio": "0.2",
    # A reader that does not own the partition must not lose a snapshot to one written meanwhile.
    "min.compaction.lag.ms": "60000",
}
_DECISIONS = {
    "cleanup.policy": "compact",
    # A consumer that is less than a day behind sees every decision; a new one finds each newest.
    "min.compaction.lag.ms": str(_DAY_MILLIS),
    "segment.ms": str(_DAY_MILLIS),
}


class TopicLayout(msgspec.Struct, frozen=True):
    """The number of home partitions. Only the layout topic's first record counts.

    It never changes, so partitions that are added to a topic cannot split an experiment in two.
    """

    partitions: int


class Topics:
    """The names of an app's topics."""

    def __init__(self, config: KafkaConfig) -> None:
        app = config.app_id
        self.rewards = f"{app}.rewards"
        self.requests = f"{app}.requests"
        self.control = f"{app}.control"
        self.decisions = f"{app}.decisions"
        self.rejected = f"{app}.rejected"
        self.audit = f"{app}.audit"
        self.forwarded = f"{app}.forwarded"
        self.journal = f"{app}.journal"
        self.state = f"{app}.state"
        self.layout = f"{app}.layout"
        self.kinds: dict[str, Kind] = {self.requests: "request", self.control: "command"}
        """What each topic that users write holds. A record cannot claim to be of another kind."""
        self.kinds |= dict.fromkeys((self.rewards, *config.reward_topics), "reward")
        self.inputs = [*self.kinds, self.forwarded]

    def settings(self) -> dict[str, dict[str, str]]:
        """The settings with which each of the app's topics is created."""
        return {
            self.layout: _KEEP,
            self.audit: _KEEP,
            self.rewards: {},
            self.requests: {},
            self.control: {},
            self.rejected: {},
            self.decisions: _DECISIONS,
            self.forwarded: _TRIMMED,
            self.journal: _TRIMMED,
            self.state: _SNAPSHOTS,
        }


def home_finder(partitions: int) -> Callable[[str], int]:
    """Maps an experiment to its partition, as Java's default partitioner maps a key."""

    @lru_cache(maxsize=2**16)
    def home_of(experiment: str) -> int:
        return int(murmur2(experiment.encode()) & 0x7FFFFFFF) % partitions

    return home_of
