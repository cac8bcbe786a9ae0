"""On PYTHONPATH, this refuses every lookup and connection that is not for loopback.

Each is noted in the file that LOOPBACK_LOG names, in a line that begins "allowed" or "refused".
"""

import asyncio
import os
import sys
import types
from pathlib import Path

_LOOPBACK = {"127.0.0.1", "::1", "localhost", None}
_ADDRESS_AT = {
    "socket.bind": 1,
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.sendmsg": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
    "socket.getnameinfo": 0,
}
_noted = set()


def _audit(event, arguments):
    if (place := _ADDRESS_AT.get(event)) is None:
        return
    address = arguments[place]
    host = address[0] if isinstance(address, tuple) else address
    host = host.decode() if isinstance(host, bytes) else host
    line = f"{'allowed' if host in _LOOPBACK else 'refused'} {event} {address}\n"
    if line not in _noted:
        _noted.add(line)
        with Path(os.environ["LOOPBACK_LOG"]).open("a") as log:
            log.write(line)
    if host not in _LOOPBACK:
        raise PermissionError(f"{host} is not loopback")


sys.addaudithook(_audit)
# uvloop connects in C, where no audit hook would see it.
sys.modules["uvloop"] = types.ModuleType("uvloop")
sys.modules["uvloop"].new_event_loop = asyncio.SelectorEventLoop
