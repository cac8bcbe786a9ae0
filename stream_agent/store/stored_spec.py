"""An experiment's configuration as it is stored, which must outlast changes to the file's keys."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct, inspect

from stream_agent.engine.spec import Spec
from stream_agent.store.envelope import encode, too_new


class StoredSpec(Struct, frozen=True, array_like=True, gc=False):
    policy: str
    """Named even where the file leaves it to the default, which a release may change."""
    policy_version: int
    """The policy's `state_version` when it took its snapshot, or 0 if it has taken none."""
    table: bytes
    """Every key of the experiment's table with its value, as MessagePack."""


def store_spec(spec: Spec, policy_version: int | None) -> StoredSpec:
    return StoredSpec(spec.policy_name, policy_version or 0, encode(spec))


def open_spec(stored: StoredSpec, what: str) -> Spec:
    """Keys that this release does not know are left out. Raises Unreadable."""
    try:
        return _opened(stored.policy, stored.table)
    except msgspec.DecodeError as error:
        raise too_new(what, str(error)) from None


@lru_cache(maxsize=1024)
def _opened(policy: str, table: bytes) -> Spec:
    """Cached, so that one copy serves all the experiments of a pattern."""
    known = _known_keys(msgspec.msgpack.decode(table), inspect.type_info(Spec))
    return msgspec.convert(known | {"policy": policy}, Spec)


def _known_keys(value: Any, kind: inspect.Type) -> Any:
    if not isinstance(value, dict):
        return value
    match kind:
        case inspect.StructType(fields=fields):
            return {f.name: _known_keys(value[f.name], f.type) for f in fields if f.name in value}
        case inspect.DictType(value_type=each):
            return {key: _known_keys(item, each) for key, item in value.items()}
        case inspect.UnionType(types=types):
            for member in types:
                value = _known_keys(value, member)
    return value
