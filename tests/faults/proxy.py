"""A loopback proxy between the workers and the brokers, which fails as networks do."""

import asyncio
import contextlib
import threading

from stream_agent.local.processes import LOOPBACK

PRODUCE, END_TRANSACTION = 0, 26
"""Kafka's numbers for these requests."""


class Proxy:
    """`routes` maps each port to listen on to a broker's port."""

    def __init__(self, routes):
        self._routes = routes
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers = []
        self._links = set()
        self._refusing = False
        self._ambush = None
        self._held = []

    def __enter__(self):
        self._thread.start()
        self._call(self._listen())
        return self

    def __exit__(self, *_):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self, seconds=0):
        """Break every connection, and refuse new ones for this long."""
        self._call(self._cut(seconds))

    def lose_reply(self, kind):
        """Let the next request of this kind reach the broker, but cut off its sender.

        Returns an event that is set once that has happened.
        """
        self._ambush = kind, False, threading.Event()
        return self._ambush[2]

    def delay_commit(self):
        """Cut off the sender of the next commit, and deliver it in mid-transaction later on."""
        self._ambush = END_TRANSACTION, True, threading.Event()
        return self._ambush[2]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        for port in self._routes:
            self._servers.append(await asyncio.start_server(self._link, LOOPBACK, port))

    async def _close(self):
        for server in self._servers:
            server.close()
        await self._cut(0)

    async def _cut(self, seconds):
        self._refusing = True
        links = list(self._links)
        for link in links:
            link.cancel()
        await asyncio.gather(*links, asyncio.sleep(seconds), return_exceptions=True)
        self._refusing = False

    async def _link(self, requests, client):
        self._links.add(link := asyncio.current_task())
        with contextlib.ExitStack() as ends:
            ends.callback(self._links.discard, link)
            ends.callback(client.transport.abort)
            ends.enter_context(contextlib.suppress(OSError, EOFError, asyncio.CancelledError))
            if not self._refusing:
                port = self._routes[client.get_extra_info("sockname")[1]]
                replies, broker = await asyncio.open_connection(LOOPBACK, port)
                ends.callback(broker.close)
                ends.callback(asyncio.create_task(_relay(replies, client)).cancel)
                await self._pass_requests(requests, client, broker)

    async def _pass_requests(self, requests, client, broker):
        while True:
            size = await requests.readexactly(4)
            request = await requests.readexactly(int.from_bytes(size))
            kind = int.from_bytes(request[:2])
            if self._ambush and self._ambush[0] == kind:
                (_, delayed, sprung), self._ambush = self._ambush, None
                client.transport.abort()
                sprung.set()
                if delayed:
                    await self._next_write_of(_first_string(request))
                broker.write(size + request)
                # A broker may skip a request whose connection has closed.
                await asyncio.sleep(1)
                return
            broker.write(size + request)
            if kind == PRODUCE:
                for writer, written in self._held:
                    if writer == _first_string(request):
                        written.set()

    async def _next_write_of(self, writer):
        self._held.append(held := (writer, asyncio.Event()))
        try:
            await held[1].wait()
        finally:
            self._held.remove(held)


async def _relay(replies, client):
    with contextlib.suppress(OSError):
        while (data := await replies.read(2**16)) and not client.is_closing():
            client.write(data)
            await client.drain()
    client.close()


def _first_string(request):
    """The transactional id, which follows the header's client id in a write and in a commit."""
    start = 10 + int.from_bytes(request[8:10])
    return request[start + 2 : start + 2 + int.from_bytes(request[start : start + 2], signed=True)]
