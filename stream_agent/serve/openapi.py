"""The OpenAPI document."""

from typing import Any

import msgspec

from stream_agent.serve import flags
from stream_agent.serve.bodies import FlagProblem, Problem
from stream_agent.serve.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/{name}"
_PLAIN = {
    "/healthz": "200 for as long as the process runs.",
    "/readyz": "200 while it reads the decisions topic, and otherwise 503.",
    "/metrics": "Metrics for Prometheus.",
}
_MEANINGS = {
    200: "Done.",
    304: "The answer still has the ETag in If-None-Match.",
    400: "The request is mistaken, or a flag has no value.",
    401: "The bearer token is missing or wrong.",
    403: "The decision's token is not ours, or a web page has sent the request.",
    404: "No such experiment is configured.",
    408: "The body did not arrive in time.",
    413: "The body is too large.",
    503: "No decision is known yet, or too many rewards wait.",
}
PROBES = ("/healthz", "/readyz")
"""They need no bearer token."""


def document() -> dict[str, Any]:
    kinds = [kind for route in ROUTES for kind in (route.takes, route.gives) if kind]
    _, schemas = msgspec.json.schema_components(
        [*kinds, Problem, FlagProblem], ref_template=_REFERENCE
    )
    paths = {route.path: {route.method.lower(): _operation(route)} for route in ROUTES}
    for path, summary in _PLAIN.items():
        text = {"description": "OK", "content": {"text/plain": {"schema": {"type": "string"}}}}
        operation = {"operationId": path[1:], "summary": summary, "responses": {"200": text}}
        paths[path] = {"get": operation | ({"security": []} if path in PROBES else {})}
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-agent serve", "version": "1"},
        "paths": paths,
        "security": [{"bearer": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> dict[str, Any]:
    problem = FlagProblem if route.is_flag else Problem
    refusals = sorted({*route.refuses, 401, 403, *((408, 413) if route.takes else ())})
    if route.is_flag:
        refusals = [status for status in refusals if status in flags.STATUSES]
    answers = {200: route.gives} | dict.fromkeys(refusals, problem)
    operation: dict[str, Any] = {"operationId": route.id, "summary": route.summary}
    if "{name}" in route.path:
        name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
        operation["parameters"] = [name | {"description": "The experiment's name."}]
    if route.takes:
        is_required = any(field.required for field in msgspec.structs.fields(route.takes))
        operation["requestBody"] = {"required": is_required} | _content(route.takes)
    operation["responses"] = {
        str(status): {"description": _MEANINGS[status]} | _content(kind)
        for status, kind in answers.items()
    }
    if route.has_etag:
        text = {"schema": {"type": "string"}}
        operation["parameters"] = [{"name": "If-None-Match", "in": "header"} | text]
        operation["responses"]["200"]["headers"] = {"ETag": text}
        operation["responses"]["304"] = {"description": _MEANINGS[304]}
    return operation


def _content(kind: type) -> dict[str, Any]:
    schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
    return {"content": {"application/json": {"schema": schema}}}
