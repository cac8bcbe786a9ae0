"""The agent in one process, with no broker. docs/embedded.md is its manual."""

from stream_agent.embedded.agent import Agent, AsyncAgent
from stream_agent.errors import ConfigError, StateError, UserError

__all__ = ["Agent", "AsyncAgent", "ConfigError", "StateError", "UserError"]
