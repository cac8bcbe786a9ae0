"""A loopback proxy between the workers and the brokers, which fails as networks do."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stream_agent.local.processes import LOOPBACK, free_port

PRODUCE, END_TRANSACTION = 0, 26
"""Kafka's numbers for these requests."""


class _Ambush(NamedTuple):
    awaits: Callable[[int, bytes], bool]
    """Takes a request's kind and its transactional id."""
    delays: bool
    sprung: threading.Event


class Proxy:
    """`routes` maps the port that each broker advertises to the one on which it listens.

    `servers` names those addresses, and then the others to which `move` takes the brokers.
    """

    def __init__(self, routes):
        self._routes = routes
        self._fronts = {port: port for port in routes}
        self._spares = {port: free_port() for port in routes}
        self.servers = ",".join(f"{LOOPBACK}:{p}" for p in [*routes, *self._spares.values()])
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

    def move(self):
        """Every broker leaves its address for another, as when its machine is replaced."""
        self._call(self._close())
        self._fronts, self._spares = self._spares, self._fronts
        self._call(self._listen())

    def lose_reply(self, kind):
        """Let a worker's next request of this kind reach the broker, but cut off the worker.

        Returns an event that is set once that has happened.
        """
        return self._lay(lambda seen, writer: seen == kind and bool(writer), delays=False)

    def delay_commit(self):
        """Cut off the sender of the next commit, and deliver it in mid-transaction later on."""
        return self._lay(lambda kind, _: kind == END_TRANSACTION, delays=True)

    def delay_clients_write(self):
        """Cut off the Python client, and deliver its write once it has sent that again."""
        return self._lay(lambda kind, writer: kind == PRODUCE and not writer, delays=True)

    def _lay(self, awaits, delays):
        self._ambush = ambush = _Ambush(awaits, delays, threading.Event())
        return ambush.sprung

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        for advertised, port in self._fronts.items():
            link = partial(self._link, self._routes[advertised])
            self._servers.append(await asyncio.start_server(link, LOOPBACK, port))

    async def _close(self):
        while self._servers:
            self._servers.pop().close()
        await self._cut(0)

    async def _cut(self, seconds):
        self._refusing = True
        links = list(self._links)
        for link in links:
            link.cancel()
        await asyncio.gather(*links, asyncio.sleep(seconds), return_exceptions=True)
        self._refusing = False

    async def _link(self, port, requests, client):
        self._links.add(link := asyncio.current_task())
        with contextlib.ExitStack() as ends:
            ends.callback(self._links.discard, link)
            ends.callback(client.transport.abort)
            ends.enter_context(contextlib.suppress(OSError, EOFError, asyncio.CancelledError))
            if not self._refusing:
                replies, broker = await asyncio.open_connection(LOOPBACK, port)
                ends.callback(broker.close)
                ends.callback(asyncio.create_task(self._pass_replies(replies, client)).cancel)
                await self._pass_requests(requests, client, broker)

    async def _pass_requests(self, requests, client, broker):
        while True:
            size = await requests.readexactly(4)
            request = await requests.readexactly(int.from_bytes(size))
            kind = int.from_bytes(request[:2])
            if (ambush := self._ambush) and ambush.awaits(kind, _first_string(request)):
                self._ambush = None
                client.transport.abort()
                ambush.sprung.set()
                if ambush.delays:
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

    async def _pass_replies(self, replies, client):
        with contextlib.suppress(OSError, EOFError):
            while not client.is_closing():
                size = await replies.readexactly(4)
                reply = await replies.readexactly(int.from_bytes(size))
                for advertised, port in self._fronts.items():
                    reply = reply.replace(_address(advertised), _address(port))
                client.write(size + reply)
                await client.drain()
        client.close()


def _address(port):
    """As every reply that names a broker has it."""
    return LOOPBACK.encode() + port.to_bytes(4)


def _first_string(request):
    """The transactional id, which follows the header's client id in a write and in a commit."""
    start = 10 + int.from_bytes(request[8:10])
    return request[start + 2 : start + 2 + int.from_bytes(request[start : start + 2], signed=True)]
