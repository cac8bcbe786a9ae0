"""What a mistaken caller cannot do to a sidecar or a worker. Their Kafka has never been up."""

import logging
import re
import resource
import socket
from contextlib import ExitStack, suppress

import pytest

from stream_agent.local.processes import LOOPBACK, free_port
from stream_agent.worker.logs import _without_quotations
from tests.serve.support import Served
from tests.support.deployment import PROGRAM, Deployment, wait_until

pytestmark = pytest.mark.slow

SECRET = "open-sesame"
LOGIN = {"Authorization": f"Bearer {SECRET}"}
WITH_1024_FILES = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *PROGRAM]
MALFORMED = [
    "POST /decide/gateway HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\r\n\r\n",
    "GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization : Bearer {}\r\n\r\n",
    "GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}" + " a" * 5000 + "\r\n\r\n",
    "GET /reward?token={} x HTTP/1.1\r\nHost: a\r\n\r\n",
    "GET http://user:{0}@[{0}/ HTTP/1.1\r\nHost: a\r\n\r\n",
    "GET http://a:{}/ HTTP/1.1\r\nHost: a\r\n\r\n",
    "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\ngateway adyen {}\n",
    "POST /reward HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{}\r\n",
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Deployment(f"{LOOPBACK}:{free_port()}", tmp_path_factory.mktemp("ports")) as app:
        app.configure('[log]\nlevel = "debug"\n[experiments.gateway]\narms = ["adyen", "stripe"]')
        worker = app.spawn(WITH_1024_FILES)
        served = Served(app, WITH_1024_FILES, bearer_token=SECRET).wait_listening()
        wait_until(lambda: worker.get("/healthz")[0] == 200, "the worker to listen")
        yield served, worker


def send(port, text):
    with socket.create_connection((LOOPBACK, port), timeout=60) as connection:
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            connection.makefile("rb").read()


def test_no_malformed_request_brings_its_secret_into_a_log(servers):
    served, worker = servers
    # First, as only one agent check a minute is logged.
    send(served.check_port, f"{SECRET} {SECRET} {SECRET}\n")
    for port in served.port, served.check_port, worker.port:
        for request in MALFORMED:
            send(port, request.format(SECRET))

    for server in servers:
        assert server.get("/healthz")[0] == 200
        # Older versions of aiohttp do not name the caller.
        assert re.search(r"Error handling request( from 127.0.0.1)?: \w+, at ", server.log)
        assert SECRET not in server.log
    assert "no experiment of the configuration" in served.log


def test_the_objects_that_asyncio_lists_beside_an_error_are_left_out():
    error = ValueError(SECRET)
    for text in f"Exception in callback f({SECRET})", f"Never retrieved\nfuture: {error!r}":
        record = logging.LogRecord("asyncio", 40, "", 1, text, None, (ValueError, error, None))

        assert _without_quotations(record)
        assert SECRET not in logging.Formatter().format(record)
        assert "ValueError" in record.getMessage()


@pytest.mark.parametrize("crowded", ["sidecar", "agent check", "worker"])
def test_silent_connections_give_way_to_callers(servers, crowded):
    served, worker = servers
    port = {"sidecar": served.port, "agent check": served.check_port, "worker": worker.port}[
        crowded
    ]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        silent = [
            stack.enter_context(socket.create_connection((LOOPBACK, port), timeout=60))
            for _ in range(1100)
        ]

        assert served.ok("/decide/gateway", **LOGIN)["reason"] == "default"
        assert served.agent_check(f"gateway adyen {SECRET}\n".encode()) == "\n"
        assert worker.get("/healthz")[0] == 200
        assert silent[0].makefile("rb").read().strip() == b""
