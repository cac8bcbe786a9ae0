"""What randomised traffic proves, whatever chose its weights: long-run means and a verdict."""

from stream_agent.policies.evidence.means import LongRun

__all__ = ["LongRun"]
