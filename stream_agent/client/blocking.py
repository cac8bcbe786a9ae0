"""The client for programs that use threads, or that fork."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from stream_agent.client import exits, loops
from stream_agent.client.api import BlockingApi, at_once
from stream_agent.client.kafka import MAX_BUFFERED, KafkaTransport

T = TypeVar("T")


class _Background:
    """A transport, and the thread that runs its event loop."""

    def __init__(self, transport: KafkaTransport) -> None:
        self.transport = transport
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
                return at_once(coroutine)  # A closed transport waits for nothing.
            call = asyncio.run_coroutine_threadsafe(coroutine, self._loop.result())
            self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call.result()

    def close(self, timeout: float) -> None:
        if self._is_closed:
            return
        self.call(self.transport.close(timeout))
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                wait(self._calls.copy())
                self._loop.result().call_soon_threadsafe(self._stop.set)
        self.thread.join()

    async def _serve(self) -> None:
        self._loop.set_result(asyncio.get_running_loop())
        await self.transport.start(timeout=0)
        await self._stop.wait()


class Client(BlockingApi):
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
        self._latest = KafkaTransport(bootstrap_servers, experiments, max_buffered, kafka)
        self._by_process: dict[int, _Background] = {}

    def close(self, timeout: float = 5.0) -> None:
        """Wait up to `timeout` for buffered rewards to be sent, drop the rest, and disconnect."""
        if here := self._by_process.get(os.getpid()):
            here.close(timeout)
            exits.forget(self.close)

    def _here(self) -> KafkaTransport:
        return (self._by_process.get(os.getpid()) or self._background()).transport

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._background().call(coroutine)

    def _background(self) -> _Background:
        """This process's own. A child shares no socket, lock or buffered reward with its parent."""
        process = os.getpid()
        if here := self._by_process.get(process):
            return here
        made = _Background(self._latest.successor())
        # Not under a lock, which another thread could be holding at the moment of a fork.
        here = self._by_process.setdefault(process, made)
        if here is made:
            self._latest = here.transport
            here.thread.start()
            exits.close_at_exit(self.close)
        return here
