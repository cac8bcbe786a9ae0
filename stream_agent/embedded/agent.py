"""The client's API over an engine in the same process, and the orders that operators give."""

import copy
import os
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from stream_agent.client import arguments
from stream_agent.client.api import Api, AsyncApi, BlockingApi, at_once
from stream_agent.config.file import Config, config_of, load_config
from stream_agent.embedded.transport import InProcess
from stream_agent.policies.spaces import Arm
from stream_agent.protocol.messages import Action

T = TypeVar("T")


class _Embedded(Api):
    _blocks: ClassVar[bool]

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any] | Config,
        *,
        state: str | os.PathLike[str] | None = None,
        clock: Callable[[], float] | None = None,
        seed: int | None = None,
    ) -> None:
        """Open the agent. Raises ConfigError or StateError.

        Args:
            config: The TOML file, or its tables as a dict.
            state: The file that keeps what is learned. Without it, that lives in memory.
            clock: Gives seconds since 1970. With it there is no thread: each call first does what
                is due, and the same calls give the same draws.
            seed: For other draws from the same calls.
        """
        if isinstance(config, Mapping):
            config = config_of(copy.deepcopy(dict(config)), {})
        elif not isinstance(config, Config):
            config = load_config(Path(config), os.environ)
        path = None if state is None else Path(state)
        self._transport = InProcess(config, path, clock, seed, blocks=self._blocks)

    def _here(self) -> InProcess:
        return self._transport

    @property
    def secret(self) -> bytes:
        """Random bytes that last as long as the state does, with which to sign tokens."""
        return self._transport.secret

    def summary(self, experiment: str) -> dict[str, Any]:
        """What `status --json` gives for the experiment, with every reward so far counted."""
        return self._transport.summary(experiment)

    def pin(
        self,
        experiment: str,
        arm: Arm,
        *,
        seconds: float | None = None,
        by: str | None = None,
        why: str | None = None,
    ) -> None:
        """Play one arm or setting from now on, whatever the policy would choose."""
        self._order("pin", experiment, arm=arm, seconds=seconds, by=by, why=why)

    def unpin(self, experiment: str, *, by: str | None = None, why: str | None = None) -> None:
        """Hand the choice back to the policy."""
        self._order("unpin", experiment, by=by, why=why)

    def add(
        self, experiment: str, arm: str, *, by: str | None = None, why: str | None = None
    ) -> None:
        """Give an experiment one more arm. What it has learned about the others is kept."""
        self._order("add", experiment, arm=arm, by=by, why=why)

    def pause(
        self,
        experiment: str,
        arm: str,
        *,
        seconds: float | None = None,
        by: str | None = None,
        why: str | None = None,
    ) -> None:
        """Stop playing an arm. What was learned about it is kept."""
        self._order("pause", experiment, arm=arm, seconds=seconds, by=by, why=why)

    def resume(
        self, experiment: str, arm: str, *, by: str | None = None, why: str | None = None
    ) -> None:
        """Let a paused arm be played again."""
        self._order("resume", experiment, arm=arm, by=by, why=why)

    def rollout(
        self, experiment: str, share: float, *, by: str | None = None, why: str | None = None
    ) -> None:
        """Let the policy steer this share of a split experiment. The baseline keeps the rest."""
        self._order("rollout", experiment, share=share, by=by, why=why)

    def reset(self, experiment: str, *, by: str | None = None, why: str | None = None) -> None:
        """Forget what an experiment has learned. Its pin, pauses and step numbers stay."""
        self._order("reset", experiment, by=by, why=why)

    def _order(self, action: Action, experiment: str, **fields: Any) -> None:
        if fields.get("seconds") is not None:  # JSON would make null of NaN, which never ends.
            fields["seconds"] = arguments.finite(fields["seconds"], "`seconds`")
        order = {"command": action, "experiment": experiment, **fields}
        self._transport.order(arguments.message_value(order, "the order"))


class Agent(_Embedded, BlockingApi):
    """Every method of `Client`, answered by the worker's engine. Threads may share it."""

    _blocks = True

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return at_once(coroutine)


class AsyncAgent(_Embedded, AsyncApi):
    """Every method of `AsyncClient`. Orders and `summary` never wait, and are not awaited."""

    _blocks = False
