"""What the partitions of one worker share."""

from collections.abc import Callable
from dataclasses import dataclass

from stream_agent.config import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.kafka.cluster import Cluster
from stream_agent.worker.consumer import GroupConsumer
from stream_agent.worker.metrics.pipeline import Metrics
from stream_agent.worker.notices import Notices
from stream_agent.worker.watermark import Watermark


@dataclass(frozen=True)
class Context:
    config: Config
    catalog: Catalog
    cluster: Cluster
    partitions: int
    home_of: Callable[[str], int]
    consumer: GroupConsumer
    watermark: Watermark
    metrics: Metrics
    notices: Notices
