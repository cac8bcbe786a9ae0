"""`hct-auto`: the best setting of one to five parameters, with nothing to tune."""

from stream_agent.policies.hct_auto.policy import HctAuto

__all__ = ["HctAuto"]
