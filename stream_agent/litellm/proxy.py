"""All that depends on LiteLLM's own names: its hooks, its router and its web app."""

import asyncio
import json
import logging
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import Body, Depends, HTTPException
from litellm import Router
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server

from stream_agent.client.api import BlockingApi
from stream_agent.errors import UserError
from stream_agent.litellm.attempts import Attempts

log = logging.getLogger("stream_agent.litellm")

_KEY = "stream_agent"
_TIMEOUTS = 408, 499, 504
"""With 499 the caller has given up waiting."""
_healthy: ContextVar[list[Any]] = ContextVar("healthy")


class _Rider(str):
    """Carries the attempts in a request's metadata. Logs see text, and no caller can send one."""

    attempts: Attempts
    retries: object

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _metadata(request: Mapping[str, Any]) -> Any:
    """The newer endpoints leave `metadata` to the provider."""
    return request.get("litellm_metadata") or request.get("metadata") or {}


def _attempts(request: Mapping[str, Any]) -> Attempts | None:
    rider = _metadata(request).get(_KEY)
    return rider.attempts if isinstance(rider, _Rider) else None


def _id(deployment: Mapping[str, Any]) -> str:
    return str(deployment["model_info"]["id"])


def _is_refusal(response: object) -> bool:
    for choice in getattr(response, "choices", None) or ():
        fields = getattr(getattr(choice, "message", None), "provider_specific_fields", None) or {}
        if choice.finish_reason == "content_filter" or fields.get("refusal"):
            return True
    return False


def _fail(request: Mapping[str, Any], error: Exception) -> None:
    if attempts := _attempts(request):
        attempts.fail(is_timeout=getattr(error, "status_code", None) in _TIMEOUTS)


class _Callback(CustomLogger):  # type: ignore[misc]
    """Tells each attempt how it ended. LiteLLM logs and survives an error in any of these."""

    async def async_log_success_event(
        self, kwargs: dict[str, Any], response_obj: object, start_time: datetime, end_time: datetime
    ) -> None:
        if (attempts := _attempts(kwargs["litellm_params"])) is None:
            return
        if kwargs.get("cache_hit"):
            attempts.discard()
        else:
            first = (kwargs.get("stream") and kwargs.get("completion_start_time")) or end_time
            cost, is_refusal = kwargs.get("response_cost"), _is_refusal(response_obj)
            attempts.answer(first.timestamp(), end_time.timestamp(), cost, is_refusal)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, *_: object, **__: object
    ) -> None:
        _fail(request_data, exception)

    async def async_post_call_failure_hook(
        self, request_data: dict[str, Any], original_exception: Exception, **_: object
    ) -> None:
        """The only hook that is sure to tell of a stream that broke."""
        _fail(request_data, original_exception)

    async def async_post_call_response_headers_hook(
        self, data: dict[str, Any], response: object, **_: object
    ) -> dict[str, str] | None:
        attempts = None if response is None else _attempts(data)
        cached = getattr(data.get("litellm_logging_obj"), "caching_details", None) or {}
        if attempts is None or attempts.decision is None or cached.get("cache_hit"):
            return None
        # A token is JSON, so it means the same with only the ASCII that a header may hold.
        token = json.dumps(json.loads(attempts.decision.token), separators=(",", ":"))
        return {"x-stream-agent-token": token}


def install(agent: BlockingApi) -> object:
    """Join the proxy that is starting in this process, and return the callback for its list."""
    agent.start(timeout=0)
    _steer_routers(agent)
    _serve_amendments(agent)
    shut_down = proxy_server.proxy_shutdown_event

    # After SIGTERM the server ends by that signal, so `atexit` would not save the last rewards.
    async def close_and_shut_down(*args: object, **kwargs: object) -> None:
        await asyncio.to_thread(agent.close)
        await shut_down(*args, **kwargs)

    proxy_server.proxy_shutdown_event = close_and_shut_down
    return _Callback()


def _steer_routers(agent: BlockingApi) -> None:
    """Let LiteLLM choose, and then let the agent choose among the same deployments.

    The hook `async_filter_deployments` will not do. It runs before the filters by tag, region,
    context window and order, which would be left with a deployment that the request may not use.
    """
    list_healthy = Router.async_get_healthy_deployments
    choose = Router.async_get_available_deployment

    async def list_and_note(*args: Any, **kwargs: Any) -> Any:
        healthy = await list_healthy(*args, **kwargs)
        _healthy.get([])[:] = healthy if isinstance(healthy, list) else ()
        return healthy

    async def choose_again(
        router: object, model: str, request_kwargs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        healthy: list[Any] = []
        outer = _healthy.set(healthy)
        try:
            own = await choose(router, model, request_kwargs, *args, **kwargs)
        finally:
            _healthy.reset(outer)
        try:
            return _choice(agent, _metadata(request_kwargs), healthy, own)
        except Exception:
            log.exception("the agent could not choose, so LiteLLM's own choice stands")
            return own

    Router.async_get_healthy_deployments = list_and_note
    Router.async_get_available_deployment = choose_again


def _choice(agent: BlockingApi, metadata: dict[str, Any], healthy: list[Any], own: Any) -> Any:
    if not metadata:
        return own  # It is no call of a model, and no result would come.
    rider, retries = metadata.get(_KEY), metadata.get("request_retry_count")
    # With no retry since, this is a call on the side that has copied its request's metadata.
    if not isinstance(rider, _Rider) or rider.retries == retries:
        rider = metadata[_KEY] = _Rider("attempts")
        rider.attempts = Attempts(agent)
    rider.retries, group = retries, own["model_name"]
    peers = {_id(each): each for each in healthy if each["model_name"] == group}
    if _id(own) not in peers:  # The request has named its deployment.
        peers = {_id(own): own}
    return peers[rider.attempts.begin(group, list(peers), _id(own))]


def _serve_amendments(agent: BlockingApi) -> None:
    """An embedded agent can be reached in no other way."""

    async def amend(
        key: Annotated[Any, Depends(proxy_server.user_api_key_auth)],
        token: Annotated[str | list[Any], Body()],
        metrics: Annotated[dict[str, float], Body()],
        id: Annotated[str | None, Body()] = None,
    ) -> None:
        # Tokens are not signed, so whoever may amend can steer everyone's traffic.
        if proxy_server.master_key is not None and key.user_role != "proxy_admin":
            raise HTTPException(403, "only the proxy's admin may amend")
        try:
            agent.amend(token if isinstance(token, str) else json.dumps(token), metrics, id=id)
        except UserError as error:
            raise HTTPException(400, str(error)) from None

    proxy_server.app.add_api_route("/stream-agent/amend", amend, methods=["POST"], status_code=202)
