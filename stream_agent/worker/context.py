"""What the partitions of one worker share."""

from collections.abc import Callable
from dataclasses import dataclass

from stream_agent.clock import SteadyClock
from stream_agent.config.file import Config
from stream_agent.kafka.cluster import Cluster
from stream_agent.worker.announcements import Announcements
from stream_agent.worker.consumer import GroupConsumer
from stream_agent.worker.metrics.pipeline import PipelineMetrics
from stream_agent.worker.notices import Notices
from stream_agent.worker.sources import Sources
from stream_agent.worker.watermark import Watermark


@dataclass(frozen=True)
class WorkerContext:
    config: Config
    clock: SteadyClock
    announcements: Announcements
    cluster: Cluster
    partitions: int
    home_of: Callable[[str], int]
    consumer: GroupConsumer
    watermark: Watermark
    metrics: PipelineMetrics
    notices: Notices
    sources: Sources
