"""The client for programs that use threads, or that fork."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any, Self, SupportsFloat, TypeVar

from stream_agent.client import exits, loops
from stream_agent.client.asynchronous import MAX_BUFFERED, AsyncClient, Health
from stream_agent.client.decision import A, Decision

T = TypeVar("T")


class _Background:
    """An AsyncClient, and the thread that runs its event loop."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.thread = threading.Thread(
            target=lambda: loops.run(self._serve()), name="stream-agent-client", daemon=True
        )
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._stop = asyncio.Event()
        self._lock = threading.Lock()
        self._calls: set[Future[Any]] = set()
        self._is_closed = False

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._is_closed:
                return _at_once(coroutine)
            call = asyncio.run_coroutine_threadsafe(coroutine, self._loop.result())
            self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call.result()

    def close(self, timeout: float) -> None:
        if self._is_closed:
            return
        self.call(self.client.close(timeout))
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                wait(self._calls.copy())
                self._loop.result().call_soon_threadsafe(self._stop.set)
        self.thread.join()

    async def _serve(self) -> None:
        self._loop.set_result(asyncio.get_running_loop())
        await self.client.start(timeout=0)
        await self._stop.wait()


def _at_once(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a call to a closed client, which waits for nothing and so needs no loop."""
    try:
        coroutine.send(None)
    except StopIteration as returned:
        result: T = returned.value
        return result
    raise RuntimeError("a call to a closed client has tried to wait")


class Client:
    """AsyncClient's arguments and methods, blocking and safe to share between threads.

    It connects on its first use in each process, so it may be made before a fork. It closes when
    the process ends, if not before.
    """

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        *,
        experiments: Iterable[str] = (),
        max_buffered: int = MAX_BUFFERED,
        **kafka: Any,
    ) -> None:
        self._latest = AsyncClient(
            bootstrap_servers, experiments=experiments, max_buffered=max_buffered, **kafka
        )
        self._by_process: dict[int, _Background] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, timeout: float = 5.0) -> None:
        """Wait for the newest decisions, the first fault or the timeout, whichever comes first."""
        here = self._here()
        here.call(here.client.start(timeout))

    def close(self, timeout: float = 5.0) -> None:
        """Wait up to `timeout` for buffered rewards to be sent, drop the rest, and disconnect."""
        if here := self._by_process.get(os.getpid()):
            here.close(timeout)
            exits.forget(self.close)

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until Kafka has the rewards reported so far. False if the timeout came first."""
        here = self._here()
        return here.call(here.client.flush(timeout))

    def decision(
        self,
        experiment: str,
        default: A,
        *,
        key: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Decision[A]:
        """What to play now, from memory: by the newest decision that is known, or the default."""
        client = self._here().client
        return client.decision(experiment, default, key=key, eligible=eligible, context=context)

    def next_decision(
        self, experiment: str, default: A, *, after: Decision[A] | None = None, timeout: float = 5.0
    ) -> Decision[A]:
        """Wait for a decision of another step than `after`. At the timeout, it is as `decision`."""
        here = self._here()
        return here.call(
            here.client.next_decision(experiment, default, after=after, timeout=timeout)
        )

    def request(
        self,
        experiment: str,
        default: A,
        *,
        request_id: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        timeout: float = 1.0,
    ) -> Decision[A]:
        """Ask for a decision of one's own, from an experiment with `step.on_request`."""
        here = self._here()
        return here.call(
            here.client.request(
                experiment,
                default,
                request_id=request_id,
                eligible=eligible,
                context=context,
                timeout=timeout,
            )
        )

    def played(
        self,
        experiment: str,
        arm: str,
        *,
        probability: float | None = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Decision[str]:
        """A choice of the caller's own, as a decision whose reward teaches a split experiment."""
        return self._here().client.played(
            experiment, arm, probability=probability, eligible=eligible, context=context
        )

    def reward(
        self, decision: Decision[Any] | str, reward: SupportsFloat, *, id: object = None
    ) -> None:
        """Report what came of a decision, or of its `token`. It is sent in the background."""
        self._here().client.reward(decision, reward, id=id)

    def discard(self, decision: Decision[Any] | str) -> None:
        """Report that a decision was not played, or failed through the caller's own fault."""
        self._here().client.discard(decision)

    def health(self) -> Health:
        return self._here().client.health()

    def _here(self) -> _Background:
        """This process's own. A child shares no socket, lock or buffered reward with its parent."""
        process = os.getpid()
        if here := self._by_process.get(process):
            return here
        made = _Background(self._latest._successor())
        # Not under a lock, which another thread could be holding at the moment of a fork.
        here = self._by_process.setdefault(process, made)
        if here is made:
            self._latest = here.client
            here.thread.start()
            exits.close_at_exit(self.close)
        return here
