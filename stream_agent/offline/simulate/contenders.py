"""The policies of a comparison, as `--policy` names them."""

import tomllib
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from stream_agent.errors import UserError
from stream_agent.offline.simulate.baselines import BASELINES, BestFixed
from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.policies.base import BasePolicy
from stream_agent.policies.registry import BUILT_IN, build_policy, policy_class, policy_names
from stream_agent.policies.spaces import Arms
from stream_agent.policies.weights import SplitPolicy


class Contender(Struct, frozen=True):
    """A policy with its options. `label` is what the user typed."""

    label: str
    kind: type[BasePolicy[Any, Any]]
    options: dict[str, Any]
    sees_context: bool = True

    @property
    def is_baseline(self) -> bool:
        return self.kind in BASELINES.values()

    def options_in(self, world: Environment) -> dict[str, Any]:
        """`best-fixed` alone is told the answer."""
        return {"arm": world.best_arm} if self.kind is BestFixed else self.options


def line_up(labels: Sequence[str], world: Environment) -> list[Contender]:
    """The policies named as NAME or NAME:KEY=VALUE,...; or, with none named, all that apply."""
    if not labels:
        ours = [name for name in BUILT_IN if isinstance(world.space, policy_class(name).space_type)]
        ours.sort(key=lambda name: issubclass(policy_class(name), SplitPolicy))
        labels = [*ours, *BASELINES]
    return [_contender(label, world) for label in dict.fromkeys(labels)]


def _contender(label: str, world: Environment) -> Contender:
    name, _, settings = label.partition(":")
    known = [*policy_names(), *BASELINES]
    if name not in known:
        raise UserError(f"no policy is named {name!r}; there are {', '.join(known)}")
    if settings and name in BASELINES:
        raise UserError(f"the baseline {name} takes no options")
    try:
        options = tomllib.loads(f"options = {{{settings}}}")["options"]
    except tomllib.TOMLDecodeError:
        example = """'remix-ucb:alpha=0.75,waiting="epoch"'"""
        raise UserError(f"cannot read the options in {label!r}; write them as {example}") from None
    try:
        contender = Contender(label, BASELINES.get(name) or policy_class(name), options)
        if not (contender.is_baseline or isinstance(world.space, contender.kind.space_type)):
            offered = "named arms" if isinstance(world.space, Arms) else "numeric parameters"
            raise ValueError(f"it does not take {offered}")
        build_policy(contender.kind, world.space, contender.options_in(world), seed=0)
    except ValueError as error:
        raise UserError(f"--policy {label}: {error}") from None
    return contender
