"""Rewards on their way from callers to the client: only a token of ours gets one through."""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from stream_agent.client import Decision
from stream_agent.client.api import AsyncApi
from stream_agent.client.arguments import metric_values
from stream_agent.client.decision import from_token
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Rejected
from stream_agent.engine.metrics.goal import REWARD
from stream_agent.engine.metrics.values import checked_values
from stream_agent.errors import UserError
from stream_agent.serve.bodies import Exposure, Result
from stream_agent.serve.refusal import HttpRefusal
from stream_agent.serve.signing import Signer

log = logging.getLogger(__name__)

_MOST_HELD_BYTES = 64 * 2**20
_NOT_OURS = "the token was altered, or is from another app or another serve.signing_key"


class SignedRewards:
    """Those that come before the shared key does are held, and checked when it has come."""

    def __init__(self, client: AsyncApi, signer: Signer, catalog: Catalog, most: int) -> None:
        self._client, self._signer, self._catalog, self._most = client, signer, catalog, most
        self.held: list[Result | Exposure] = []
        self.dropped = 0
        self._held_bytes = 0
        self._has_key = asyncio.Event()

    def take(self, result: Result | Exposure) -> None:
        """Raises UserError."""
        if (token := self._signer.verify(result.token)) is not None:
            decision = self._checked(token, result)
            if isinstance(result, Exposure):
                self._client.expose(decision, key=result.key)
            elif result.discard:
                self._client.discard(decision)
            else:
                report = self._client.amend if result.amend else self._client.reward
                values = result.metrics if result.reward is None else result.reward
                report(decision, values, id=result.id)
        elif (token := self._signer.unverified(result.token)) is not None:
            self._checked(token, result)
            if len(self.held) >= self._most or self._held_bytes >= _MOST_HELD_BYTES:
                raise HttpRefusal(HTTPStatus.SERVICE_UNAVAILABLE, "too many rewards wait for Kafka")
            self.held.append(result)
            self._held_bytes += len(result.token)
        else:
            raise HttpRefusal(HTTPStatus.FORBIDDEN, _NOT_OURS)

    def use_shared_key(self, secret: bytes) -> None:
        self._signer.share(secret)
        self._has_key.set()
        held, self.held, refused = self.held, [], 0
        for result in held:
            try:
                self.take(result)
            except UserError:
                refused += 1
        self._drop(refused, _NOT_OURS)

    async def close(self, timeout: float) -> None:
        """Wait up to `timeout` in all for the key, and for Kafka to take every reward."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        if self.held:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_key.wait(), timeout)
        self._drop(len(self.held), "Kafka was not reached in time")
        self.held = []
        await self._client.close(max(0, deadline - loop.time()))

    def _checked(self, token: str, result: Result | Exposure) -> Decision[Any]:
        """The worker would reject a reward that is out of range too, but unseen by the caller."""
        try:
            decision = from_token(token)
        except UserError:
            raise HttpRefusal(HTTPStatus.FORBIDDEN, _NOT_OURS) from None
        # A sidecar with a newer file may have given a token for an experiment that is not in ours.
        spec = self._catalog.spec_for(decision.experiment)
        if isinstance(result, Exposure):
            if spec and not spec.windows:
                raise UserError("the experiment has no metric with a `window`; report a reward")
            return decision
        reward = result.reward
        if result.metrics is not None:
            metric_values(result.metrics)
        if spec and not result.discard and (spec.goal or reward is None):
            try:
                given = checked_values(spec, reward, result.metrics, 0 if result.amend else 1)
            except Rejected as error:
                raise UserError(str(error)) from None
            if summed := given.keys() & spec.windows:
                raise UserError(f"`{min(summed)}` has a `window`, so report it to /track")
            reward = result.metrics.get(REWARD) if reward is None else reward
        is_ranged = spec and spec.objective is None and spec.reward.out_of_range == "reject"
        if spec and is_ranged and reward is not None and not result.amend:
            low, high = spec.reward.min, spec.reward.max
            if not low <= reward <= high:
                raise UserError(f"the reward {reward:g} is outside {low:g} to {high:g}")
        return decision

    def _drop(self, count: int, why: str) -> None:
        if count:
            self.dropped += count
            log.warning("Dropped %d of the rewards that waited for the key: %s", count, why)
