"""Runs and ends tasks that call aiokafka, which swallows a cancellation here and there."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0


async def end_tasks(
    find: Callable[[], Iterable[asyncio.Task[Any]]], patience: float = _PATIENCE_SECONDS
) -> None:
    """Cancel what `find` gives, again after each `patience`, until none of it is running."""
    while running := [task for task in find() if task.cancel()]:
        await asyncio.wait(running, timeout=patience)


async def together(*coroutines: Coroutine[Any, Any, T]) -> list[T]:
    """Wait for all of them. The first error is raised, once the others have been stopped.

    asyncio.TaskGroup cancels its caller, which Python 3.11 never takes back: on 3.11.2, the
    caller's next timeout ends it as if it had been cancelled. And `gather` cannot be cancelled if
    its tasks swallow that.
    """
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        for finished in asyncio.as_completed(tasks):
            await finished
    finally:
        # Sooner than whoever ends the caller, whose next cancellation would cut this short.
        await end_tasks(lambda: tasks, _PATIENCE_SECONDS / 10)
    return [task.result() for task in tasks]
