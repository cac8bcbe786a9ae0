"""`tracker`: the most reward now, through outages, drift and cycles common to all arms."""

from stream_agent.policies.tracker.policy import Tracker

__all__ = ["Tracker"]
