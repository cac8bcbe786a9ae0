"""Ends tasks that call aiokafka, which swallows a cancellation here and there."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

_PATIENCE_SECONDS = 1.0


async def end_tasks(
    find: Callable[[], Iterable[asyncio.Task[Any]]], patience: float = _PATIENCE_SECONDS
) -> None:
    """Cancel what `find` gives, again after each `patience`, until none of it is running."""
    while running := [task for task in find() if task.cancel()]:
        await asyncio.wait(running, timeout=patience)
