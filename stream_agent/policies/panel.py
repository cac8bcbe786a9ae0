"""A policy for the objective, and beside it one of the same kind for each other measure."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from stream_agent.policies.base import ArmsReport
from stream_agent.policies.spaces import Arms, Space
from stream_agent.policies.weights import Split, Trials

_MARK = b"panel:"


class Panel:
    """It answers as the objective's policy does. The others serve only for their forecasts."""

    def __init__(self, main: Any, others: dict[str, Any]) -> None:
        self._main, self.others, self.state_version = main, others, main.state_version

    def observe(self, trials: Sequence[Trials]) -> None:
        self._main.observe(trials)

    def advance(self, elapsed: float) -> None:
        for policy in self._main, *self.others.values():
            policy.advance(elapsed)

    def split(self, eligible: Set[str] | None = None) -> Split:
        return self._main.split(eligible)  # type: ignore[no-any-return]

    def jumped(self, arm: str, count: int, total: float) -> bool:
        return bool(self._main.jumped(arm, count, total))

    def best(self) -> str:
        return self._main.best()  # type: ignore[no-any-return]

    def report(self) -> ArmsReport:
        return self._main.report()  # type: ignore[no-any-return]

    def snapshot(self) -> bytes:
        others = {name: policy.snapshot() for name, policy in self.others.items()}
        return _MARK + msgpack.encode((self._main.snapshot(), others))


def open_policy(
    build: Callable[[Space, bytes | None], Any],
    space: Space,
    others: Iterable[str],
    state: bytes | None,
) -> Any:
    """A Panel if there are `others`. Measures may have come and gone since the snapshot."""
    states: dict[str, bytes] = {}
    if state is not None and state.startswith(_MARK):
        state, states = msgpack.decode(state.removeprefix(_MARK))
    main = build(space, state)
    if not (isinstance(space, Arms) and (names := list(others))):
        return main
    own_units = replace(space, zero=0.0, bounded=False)
    return Panel(main, {name: build(own_units, states.get(name)) for name in names})
