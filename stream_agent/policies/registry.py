"""Policies by name: ours, and those that other packages offer by entry point."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

import msgspec

from stream_agent.policies.base import BasePolicy, Policy
from stream_agent.policies.spaces import Space
from stream_agent.policies.weights import SplitPolicy

GROUP = "stream_agent.policies"
BUILT_IN = {
    "remix-auto": "stream_agent.policies.remix_auto:RemixAuto",
    "tracker": "stream_agent.policies.tracker:Tracker",
    "split": "stream_agent.policies.split.context.policy:ContextSplit",
    "remix-ucb": "stream_agent.policies.papers.remix_ucb:RemixUcb",
    "hct-auto": "stream_agent.policies.hct_auto:HctAuto",
    "hct": "stream_agent.policies.papers.hct:Hct",
}

PolicyT = TypeVar("PolicyT", bound=BasePolicy[Any, Any])


@cache
def _offered() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, path, GROUP) for name, path in BUILT_IN.items()}
    return ours | {
        point.name: point for point in entry_points(group=GROUP) if point.name not in ours
    }


def policy_names() -> list[str]:
    """The name of every installed policy."""
    return list(_offered())


@cache
def policy_class(name: str) -> type[Any]:
    """The Policy or SplitPolicy of that name. Raises ValueError if there is none."""
    if name not in _offered():
        raise ValueError(f"no policy is named {name!r}; there are {', '.join(_offered())}")
    found = _offered()[name].load()
    if not (isinstance(found, type) and issubclass(found, Policy | SplitPolicy)):
        raise ValueError(f"the entry point {name!r} is not a subclass of Policy or SplitPolicy")
    return found


def build_policy(
    kind: type[PolicyT],
    space: Space,
    options: Mapping[str, Any],
    seed: int,
    state: bytes | None = None,
) -> PolicyT:
    """Make a policy from options as a configuration gives them. Raises ValueError on bad ones."""
    return kind(space, parse_options(kind, options), seed, state)


def parse_options(kind: type[BasePolicy[Any, Any]], options: Mapping[str, Any]) -> msgspec.Struct:
    """Not strict, because an option that comes from an environment variable is text."""
    return msgspec.convert(options, kind.options_type, strict=False)
