"""Runs coroutines side by side.

asyncio.TaskGroup does that by cancelling its caller, which Python 3.11 never takes back. On 3.11.2,
which Debian 12 has, the caller's next timeout then ends it as if it had been cancelled.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def together(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Wait for all of them. The first error is raised, once the others have been stopped."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
