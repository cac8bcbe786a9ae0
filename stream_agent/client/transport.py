"""What the API needs of the way to an agent, which is Kafka or a call within the process."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from random import Random
from typing import Any

from msgspec import Struct

from stream_agent.client.decision import Decision
from stream_agent.client.published import Published
from stream_agent.client.rewards import Result


class Health(Struct, frozen=True, kw_only=True):
    """How a client is doing. The counts run from its start in this process."""

    connected: bool
    """It is reading the agent's decisions."""
    fault: str | None
    """What is wrong now, in plain words."""
    defaults: int
    """Calls that returned the caller's default."""
    rewards_buffered: int
    rewards_sent: int
    rewards_dropped: int
    rewards_left_out: int
    """Of no use to their experiment, and so no loss. The four add up to all that were reported."""
    rewards_rejected: int = 0
    """Those of the sent ones that an embedded agent has rejected. On Kafka, workers count them."""


class Transport(ABC):
    """Any thread may call the methods that do not wait. The arguments have been checked."""

    def __init__(self, random: Random) -> None:
        self.luck = random.random
        self.defaults = 0
        self._defaults_lock = threading.Lock()

    def count_default(self) -> None:
        with self._defaults_lock:
            self.defaults += 1

    @abstractmethod
    def newest(self, experiment: str) -> tuple[Published | None, bool]:
        """The newest decision, and whether the next is overdue. Raises UserError for a bad name."""

    @abstractmethod
    def peek(self, experiment: str) -> Published | None:
        """The newest decision that is at hand, with no search for one."""

    @abstractmethod
    def report(self, decision: Decision[Any], result: Result, name: str | None) -> None: ...

    @abstractmethod
    def new_request_id(self) -> str: ...

    @abstractmethod
    def health(self) -> Health: ...

    @abstractmethod
    async def start(self, timeout: float) -> None: ...

    @abstractmethod
    async def close(self, timeout: float) -> None: ...

    @abstractmethod
    async def flush(self, timeout: float) -> bool: ...

    @abstractmethod
    async def wait_until(self, experiment: str, holds: Callable[[], bool], timeout: float) -> None:
        """`holds` is asked again after each decision of the experiment."""

    @abstractmethod
    async def ask(
        self, experiment: str, request_id: str, value: bytes, timeout: float
    ) -> Published | None:
        """The answer to a request, if one comes in time."""
