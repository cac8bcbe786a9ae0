"""An event loop of the client's own, which still works while the program exits."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, None]) -> None:
    """Unlike `asyncio.run`, it needs no new thread to end."""
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_Errands())
        loop.run_until_complete(main)
        # The readers of connections that have just been closed.
        if rest := asyncio.all_tasks(loop):
            for task in rest:
                task.cancel()
            loop.run_until_complete(asyncio.wait(rest))
        loop.run_until_complete(loop.shutdown_asyncgens())


class _Errands(ThreadPoolExecutor):
    """Runs the loop's look-ups of host names and its SASL steps, each on a daemon thread.

    A real pool takes no work once the main thread has ended, which is before the last rewards are
    sent, and closing the loop would wait for a look-up that hangs.
    """

    def submit(self, job: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(job(*args, **kwargs))
            except Exception as error:
                outcome.set_exception(error)

        try:
            threading.Thread(target=run, name="stream-agent-errand", daemon=True).start()
        except RuntimeError:  # The first releases of Python 3.12 start no thread at exit.
            run()
        return outcome
