"""How a caller's thread wakes the client's event loop."""

import asyncio
from contextlib import suppress


class Wakeup:
    """Any thread may `set` it, even before the loop runs. One task waits for it."""

    def __init__(self) -> None:
        self._is_set = False
        self._event = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self) -> None:
        # Waking the loop is a system call, which a burst of calls pays only once.
        if not self._is_set:
            self._is_set = True
            if self._loop is not None:
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._event = asyncio.Event()  # One serves only the loop that first waits for it.
            self._loop = loop
        while not self._is_set:
            await self._event.wait()
            self._event.clear()
        self._is_set = False
