"""Whether context pays on a table of requests, by a run with it and a run without."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from stream_agent.errors import UserError
from stream_agent.offline.simulate.advice import Lead
from stream_agent.offline.simulate.contenders import Contender, line_up
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.policies.weights import SplitPolicy
from stream_agent.protocol.words import where_in_words


def with_and_without(labels: Sequence[str], world: ArmsWorld) -> list[Contender]:
    """Both draw with the same luck, so they differ only by what the context changes."""
    first, *others = line_up(labels or ["split"], world)
    if others or not issubclass(first.kind, SplitPolicy):
        raise UserError(
            "--context and --rows-per-step play one policy that splits traffic; "
            "give --policy split, or no policy"
        )
    blind = replace(first, label=f"{first.label} without context", sees_context=False)
    return [first, blind] if world.space.features else [first]


def verdict_on_context(worth: Lead, style: str) -> str:
    change = f"it changes a request's reward by {worth:{style}}, where + is better"
    if worth.is_clear:
        return f"Context pays on this table: {change}."
    if math.isinf(worth.margin):
        return "The table is too short to say whether context pays."
    if -worth.size > worth.margin:
        return f"Context does not pay on this table: {change}."
    return f"Context makes no clear difference on this table: {change}."


def learned_of_context(summary: dict[str, Any]) -> Iterator[str]:
    if not (found := summary.get("context")):
        return
    lines = [
        f"{each['arm']} is best where {where_in_words(each['where'])}: {each['share']:.0%} of "
        f"requests, by {float(format(each['lead'], '.2g')):g} over {summary['best']}."
        for each in found["best"]
    ]
    if idle := [name for name, each in found["features"].items() if not each["matters"]]:
        lines.append(f"No effect was found of {', '.join(idle)}.")
    if crowded := [name for name, each in found["features"].items() if each["crowded"]]:
        lines.append(f"Too many values to learn from: {', '.join(crowded)}.")
    if lines:
        yield "By the last row: " + " ".join(lines)
