"""The JSON routes, as one table that both the server and the OpenAPI document are made from."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from stream_agent.serve import bodies, flags
from stream_agent.serve.sidecar import Sidecar


class Route(NamedTuple):
    id: str
    method: str
    path: str
    summary: str
    takes: type[Struct] | None
    gives: type[Struct]
    serve: Callable[[Sidecar, str, Any], Awaitable[Struct]]
    """Of the sidecar, the name in the path, and the body."""
    refuses: tuple[int, ...] = (400, 404)
    has_etag: bool = False

    @property
    def is_flag(self) -> bool:
        return self.path.startswith("/ofrep/")


async def _played(sidecar: Sidecar, name: str, own: bodies.OwnChoice) -> bodies.Answer:
    return sidecar.played(name, own)


async def _reward(
    sidecar: Sidecar, _: str, result: bodies.Result | bodies.Exposure
) -> bodies.Queued:
    sidecar.rewards.take(result)
    return bodies.Queued("queued")


async def _track(sidecar: Sidecar, name: str, event: bodies.Tracked) -> bodies.Queued:
    sidecar.track(name, event)
    return bodies.Queued("queued")


async def _weights(sidecar: Sidecar, name: str, _: None) -> bodies.Weights:
    return sidecar.weights(name)


ROUTES = [
    Route(
        "decide",
        "POST",
        "/decide/{name}",
        "What to play for one request.",
        bodies.Question,
        bodies.Answer,
        Sidecar.decide,
        refuses=(400, 404, 503),
    ),
    Route(
        "reward",
        "POST",
        "/reward",
        "Report what came of a decision.",
        bodies.Result,
        bodies.Queued,
        _reward,
        refuses=(400, 503),
    ),
    Route(
        "expose",
        "POST",
        "/expose",
        "Report that a decision was shown, which opens a trial for its key.",
        bodies.Exposure,
        bodies.Queued,
        _reward,
        refuses=(400, 503),
    ),
    Route(
        "track",
        "POST",
        "/track/{name}",
        "Report what a key has done since.",
        bodies.Tracked,
        bodies.Queued,
        _track,
    ),
    Route(
        "played",
        "POST",
        "/played/{name}",
        "A token for an arm that the caller chose itself, as in shadow mode.",
        bodies.OwnChoice,
        bodies.Answer,
        _played,
    ),
    Route(
        "weights",
        "GET",
        "/weights/{name}",
        "The newest weights.",
        None,
        bodies.Weights,
        _weights,
        refuses=(400, 404, 503),
    ),
    Route(
        "flag",
        "POST",
        "/ofrep/v1/evaluate/flags/{name}",
        "Evaluate an experiment as an OpenFeature flag.",
        bodies.FlagQuestion,
        bodies.Flag,
        flags.evaluate,
    ),
    Route(
        "flags",
        "POST",
        "/ofrep/v1/evaluate/flags",
        "Evaluate all the flags at once.",
        bodies.FlagQuestion,
        bodies.Flags,
        lambda sidecar, _, asked: flags.evaluate_all(sidecar, asked),
        refuses=(400,),
        has_etag=True,
    ),
]
