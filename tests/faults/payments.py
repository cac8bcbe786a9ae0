"""A source of Avro events: its schema registry, which can misbehave, and its sender's own book."""

import io
import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import fastavro

from stream_agent.local.processes import LOOPBACK, free_port
from tests.faults.experiments import ARMS

_ANSWERS = {
    "5xx": (503, {"error_code": 50003, "message": "no leader"}),
    "nonsense": (200, {"status": "starting"}),
    "403": (403, {"error_code": 40301, "message": "denied"}),
}
MISBEHAVIOURS = ["down", "hangs", *_ANSWERS]


class Payments:
    """A context manager. `book` has the count and the sum of the events' rewards, by arm."""

    def __init__(self):
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.book = defaultdict(lambda: [0, 0.0])
        self.schemas = []
        """The first has the id 1."""
        self.fault = None
        self.asked_in_vain, self.mended = threading.Event(), threading.Event()
        self.evolve()

    def __enter__(self):
        self._server = ThreadingHTTPServer((LOOPBACK, self._port), _Handler)
        self._server.payments = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def evolve(self):
        """Later events have a schema that no worker has looked up yet."""
        fields = {"psp": "string", f"filler{len(self.schemas)}": "null", "margin": "double"}
        listed = [{"name": name, "type": kind} for name, kind in fields.items()]
        self.schemas.append({"type": "record", "name": "Payment", "fields": listed})

    def event(self, random):
        arm, margin = random.choice(ARMS), random.randrange(2**16) / 2**16
        self.book[arm][0] += 1
        self.book[arm][1] += margin
        number, body = len(self.schemas), io.BytesIO()
        fastavro.schemaless_writer(body, self.schemas[number - 1], {"psp": arm, "margin": margin})
        return b"\0" + number.to_bytes(4) + body.getvalue()

    @contextmanager
    def misbehaving(self, how):
        self.asked_in_vain.clear()
        self.mended.clear()
        self.fault = how
        if how == "down":
            self.__exit__()
        try:
            yield
        finally:
            self.fault = None
            self.mended.set()
            if how == "down":
                self.__enter__()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        payments = self.server.payments
        if fault := payments.fault:
            payments.asked_in_vain.set()
            return self._answer(*_ANSWERS[fault]) if fault in _ANSWERS else payments.mended.wait()
        match urlsplit(self.path).path.strip("/").split("/"):
            case ["schemas", "ids", number] if 0 < int(number) <= len(payments.schemas):
                return self._answer(200, {"schema": json.dumps(payments.schemas[int(number) - 1])})
            case ["schemas", "ids", number] if int(number) < 2**31:
                return self._answer(404, {"error_code": 40403, "message": "Schema not found"})
            case ["subjects", _, "versions", "latest"]:
                return self._answer(200, {"schema": json.dumps(payments.schemas[-1])})
        return self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})

    def _answer(self, status, body):
        content = json.dumps(body).encode()
        with suppress(OSError):  # The worker may have been killed.
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
