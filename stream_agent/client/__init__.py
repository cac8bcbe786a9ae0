"""What a server imports to follow decisions and report rewards. docs/client.md is its manual."""

from stream_agent.client.asynchronous import AsyncClient
from stream_agent.client.blocking import Client
from stream_agent.client.decision import Decision
from stream_agent.client.transport import Health
from stream_agent.errors import UserError

__all__ = ["AsyncClient", "Client", "Decision", "Health", "UserError"]
