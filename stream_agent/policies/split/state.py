"""All that `split` stores."""

from typing import Any

from msgspec import Struct, field, msgpack

from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.first_version import upgraded
from stream_agent.policies.split.inbox import Inbox
from stream_agent.policies.split.model.model import LevelModel
from stream_agent.policies.split.model.scale import Readings, Span
from stream_agent.policies.split.strata import Strata


class SplitMemory(Struct):
    model: LevelModel
    inbox: Inbox = field(default_factory=Inbox)
    strata: Strata = field(default_factory=Strata)
    lifetime: Readings = {}
    rewards: Readings = {}
    """Those of the open step as they came, from which the range is learned."""
    weights: dict[str, float] = {}


def opened(snapshot: bytes | None, space: Arms) -> SplitMemory:
    """Without the arms that have left."""
    if snapshot is None:
        return SplitMemory(LevelModel(Span(space.zero, space.zero, space.zero)))
    stored, names = msgpack.decode(snapshot, type=SplitMemory | list[Any]), set(space.names)
    state = (
        stored if isinstance(stored, SplitMemory) else SplitMemory(*upgraded(stored, space.zero))
    )
    for by_arm in state.model.arms, state.lifetime:
        for name in by_arm.keys() - names:
            del by_arm[name]
    state.inbox.keep(names)
    state.strata.keep(names)
    return state
