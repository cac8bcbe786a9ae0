"""HTTP: who may ask, how large a body may be, and how a refusal is spelled."""

import asyncio
import hashlib
import hmac
import time
from codecs import BOM_UTF8
from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stream_agent.errors import UserError
from stream_agent.protocol import limits
from stream_agent.protocol.names import quoted
from stream_agent.serve import flags, openapi
from stream_agent.serve.bodies import Problem
from stream_agent.serve.refusal import HttpRefusal
from stream_agent.serve.routes import ROUTES, Route
from stream_agent.serve.sidecar import Sidecar

_BODY_SECONDS = 10
_TOO_LARGE = f"the body is larger than the limit of {limits.RECORD_BYTES} bytes"
_encode = msgspec.json.Encoder().encode


class Server:
    def __init__(self, sidecar: Sidecar, bearer_token: str | None) -> None:
        self._sidecar, self._bearer_token = sidecar, bearer_token

    def application(self) -> web.Application:
        app = web.Application(client_max_size=limits.RECORD_BYTES)
        for route in ROUTES:
            # A name may hold a slash.
            path = route.path.replace("{name}", "{name:.+}")
            app.router.add_route(route.method, path, self._handler(route))
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/openapi.json", self._document)
        return app

    def _handler(self, route: Route) -> Handler:
        sidecar = self._sidecar
        decoder = msgspec.json.Decoder(route.takes) if route.takes else None
        timer = cache(lambda status: sidecar.metrics.requests.labels(route.id, status))

        async def handle(request: web.Request) -> web.Response:
            began, name = time.perf_counter(), request.match_info.get("name", "")
            try:
                self._admit(request)
                body = await _read(request, decoder) if decoder else None
                response = _json(await route.serve(sidecar, name, body))
                if route.has_etag:
                    response = _unless_unchanged(request, response)
            except UserError as error:
                problem = flags.problem(name, error) if route.is_flag else Problem(str(error))
                response = _refused(error, problem)
                if route.is_flag and response.status not in flags.STATUSES:
                    response.set_status(HTTPStatus.BAD_REQUEST)
            timer(response.status).observe(time.perf_counter() - began)
            return response

        return handle

    def _admit(self, request: web.Request) -> None:
        if self._bearer_token is not None:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not is_same(given.strip(), self._bearer_token):
                raise HttpRefusal(
                    HTTPStatus.UNAUTHORIZED, "send serve.bearer_token as a bearer token"
                )
        elif "Origin" in request.headers:
            # Any page that a browser on this machine shows can post to loopback.
            raise HttpRefusal(HTTPStatus.FORBIDDEN, "a web page is served only with a bearer token")

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        if self._sidecar.client.health().connected:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not reading the decisions; the log says why\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        try:
            self._admit(request)
        except HttpRefusal as refusal:
            return _refused(refusal, Problem(str(refusal)))
        body = generate_latest(self._sidecar.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _document(self, _: web.Request) -> web.Response:
        return _json(_document())


def is_same(given: str, secret: str) -> bool:
    """In a time that does not show how much of it was right."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


@cache
def _document() -> msgspec.Raw:
    return msgspec.Raw(_encode(openapi.document()))


async def _read(request: web.Request, decoder: "msgspec.json.Decoder[Any]") -> Any:
    """As JSON whatever its stated type, which `curl -d` gets wrong. An empty one is `{}`."""
    if (request.content_length or 0) > limits.RECORD_BYTES:
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE)
    try:
        if request.content.is_eof():  # Nearly always, and then a timer would only cost time.
            body = await request.read()
        else:
            body = await asyncio.wait_for(request.read(), _BODY_SECONDS)
        return decoder.decode(body.removeprefix(BOM_UTF8).strip() or b"{}")
    except web.HTTPRequestEntityTooLarge:
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE) from None
    except (TimeoutError, ConnectionError):
        raise HttpRefusal(HTTPStatus.REQUEST_TIMEOUT, "the body did not arrive in time") from None
    except msgspec.ValidationError as error:
        raise UserError(quoted(str(error))[1:-1].replace("`$.", "`")) from None
    except RecursionError:
        raise HttpRefusal(HTTPStatus.BAD_REQUEST, "the body is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError, web.RequestPayloadError):
        raise HttpRefusal(HTTPStatus.BAD_REQUEST, "the body is not JSON in UTF-8") from None


def _unless_unchanged(request: web.Request, response: web.Response) -> web.Response:
    """The tag is of the whole answer, so a provider never keeps an old token or another's flags."""
    assert isinstance(response.body, bytes)
    tag = hashlib.blake2b(response.body, digest_size=16).hexdigest()
    if any(known.value == tag for known in request.if_none_match or ()):
        response = web.Response(status=304)
    response.etag = tag
    return response


def _refused(error: UserError, problem: object) -> web.Response:
    response = _json(problem, int(error.status) if isinstance(error, HttpRefusal) else 400)
    if response.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _json(content: object, status: int = 200) -> web.Response:
    headers = {
        "Content-Type": "application/json",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(body=_encode(content), status=status, headers=headers)
