"""Child processes that cannot outlive this one, and loopback ports for them."""

import random
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stream_agent.errors import UserError

LOOPBACK = "127.0.0.1"

# Below the range from which Linux and macOS number outgoing connections, so that none of those
# takes a server's port before it starts or while it restarts. No port is offered twice.
_candidate_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until the block ends or this process dies, even by SIGKILL.

    The command shares a process group with a shell that waits for a pipe from this process to
    close, and then kills the group. The terminal's Ctrl-C does not reach that group, so the caller
    decides what stops first. `options` go to `subprocess.Popen`.
    """
    with (
        subprocess.Popen(
            ["/bin/sh", "-c", "read -r _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        ) as guard,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=guard.pid, **options
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            process.wait()  # Leaving the block would not, after a KeyboardInterrupt.


def free_port() -> int:
    """A loopback port that nothing listens on."""
    for port in _candidate_ports:
        try:
            require_free(port)
        except UserError:
            continue
        return port
    raise UserError(f"no port is free on {LOOPBACK}")


def require_free(port: int) -> None:
    """Raise `UserError` unless a server could listen on this loopback port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            raise UserError(
                f"cannot listen on port {port}: {error.strerror}; choose another port"
            ) from error


def is_listening(port: int) -> bool:
    """Whether a server accepts connections on this loopback port."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
