"""HAProxy's agent check: it connects, sends a line that names an arm, and reads its weight."""

import asyncio
import logging
import shlex
from contextlib import closing, suppress

from stream_agent.client.log_limit import LogLimit
from stream_agent.errors import UserError
from stream_agent.protocol.names import name_fault, quoted
from stream_agent.serve.sidecar import Sidecar
from stream_agent.serve.web import is_same

log = logging.getLogger(__name__)

_LINE_BYTES = 4096
_LINE_SECONDS = 2
_USAGE = r'set agent-send to "EXPERIMENT ARM\n", with serve.bearer_token as a third word if set'


class AgentCheck:
    def __init__(self, sidecar: Sidecar, bearer_token: str | None) -> None:
        self._sidecar, self._bearer_token = sidecar, bearer_token
        self._warnings = LogLimit()

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_LINE_BYTES), self._answer)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """An answer with no weight leaves the server as it is, so a fault takes none down."""
        with closing(writer), suppress(ConnectionError):
            try:
                answer, outcome = f"{self._percent(await _words(reader))}%\n", "weight"
            except UserError as error:
                answer, outcome = "\n", "no_weight"
                if self._warnings.allows():
                    log.warning("An agent check gets no weight: %s", error)
            self._sidecar.metrics.agent_checks.labels(outcome).inc()
            writer.write(answer.encode())

    def _percent(self, words: list[str]) -> int:
        """Against the leader's, which makes the most of HAProxy's whole numbers."""
        secret = self._bearer_token
        if len(words) != (3 if secret else 2) or (secret and not is_same(words[2], secret)):
            raise UserError(_USAGE)
        experiment, arm = words[:2]
        # A word that is no name may be a secret in the wrong place, so the log does not quote it.
        if self._sidecar.catalog.spec_for(experiment) is None or name_fault(experiment):
            raise UserError("its first word is no experiment of the configuration")
        weights = self._sidecar.weights(experiment).weights
        if arm not in weights:
            raise UserError(f"its second word is no arm of {quoted(experiment)}")
        # A probe must not round to nothing, or its arm's recovery would never be seen.
        return max(1, round(100 * weights[arm] / max(weights.values()))) if weights[arm] else 0


async def _words(reader: asyncio.StreamReader) -> list[str]:
    try:
        async with asyncio.timeout(_LINE_SECONDS):
            return shlex.split((await reader.readline()).decode())
    except (TimeoutError, ValueError):
        raise UserError(_USAGE) from None
