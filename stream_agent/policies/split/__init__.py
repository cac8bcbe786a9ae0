"""`split`: publishes traffic weights that earn the most now, and proves the best arm over time."""

from stream_agent.policies.split.policy import TrafficSplit

__all__ = ["TrafficSplit"]
