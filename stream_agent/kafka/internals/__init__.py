"""Mends and extends aiokafka through its private names, so its version is pinned.

Importing this changes aiokafka for the whole process, so the client never does.
"""

from stream_agent.kafka.internals.admin import Admin
from stream_agent.kafka.internals.consumer import Reader
from stream_agent.kafka.internals.metadata import TopicInfo
from stream_agent.kafka.internals.producer import (
    drop_producer,
    naming_the_failure,
    never_repeat_a_commit,
    new_producer,
)

__all__ = [
    "Admin",
    "Reader",
    "TopicInfo",
    "drop_producer",
    "naming_the_failure",
    "never_repeat_a_commit",
    "new_producer",
]
