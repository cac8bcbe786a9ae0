"""A schema registry on loopback, with as much of Confluent's API as serializers and readers use."""

import base64
import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient


class Registry(ThreadingHTTPServer):
    """A context manager. While `fault` is set, it is the answer to every request.

    That is an HTTP status, or a status and a body. `login` is "name:password" or "Bearer TOKEN".
    The subjects in `hidden` seem not to exist, as in Karapace for a login that may not read them.
    `formatted(version, path)` gives the status and the body that answer `?format=serialized`.
    """

    def __init__(self, login=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login = login
        self.fault = None
        self.hidden = set()
        self.formatted = lambda version, path: (200, version)
        self.refusals = 0
        self.versions = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        login = {"basic.auth.user.info": self.login} if self.login else {}
        return SchemaRegistryClient({"url": self.url} | login)

    def register(self, subject, body):
        known = [each for each in self.versions if each["subject"] == subject]
        for each in known:
            if each["schema"] == body["schema"]:
                return each
        number = len(self.versions) + 1
        place = {"subject": subject, "version": len(known) + 1}
        self.versions.append(body | place | {"id": number, "guid": str(uuid.UUID(int=number))})
        return self.versions[-1]

    def find(self, **wanted):
        wanted = {key: value for key, value in wanted.items() if value != "latest"}
        for each in reversed(self.versions):
            if each["subject"] not in self.hidden and all(
                str(each[key]) == value for key, value in wanted.items()
            ):
                return each
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self._serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        self._serve(None)

    def _serve(self, body):
        registry = self.server
        if (login := registry.login) and not login.startswith("Bearer "):
            login = f"Basic {base64.b64encode(login.encode()).decode()}"
        if fault := registry.fault or (login and self.headers["Authorization"] != login and 401):
            registry.refusals += 1
            if isinstance(fault, tuple):
                return self._answer(*fault)
            return self._answer(fault, {"error_code": fault, "message": "not now"})
        found, code = None, 404
        match [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]:
            case ["subjects", subject, "versions"] | ["subjects", subject] if body:
                found = registry.register(subject, body)
            case ["subjects", subject, "versions", version]:
                found, code = registry.find(subject=subject, version=version), 40402
            case ["schemas", "ids", number]:
                found, code = registry.find(id=number), 40403
            case ["schemas", "guids", guid]:
                found, code = registry.find(guid=guid), 40403
        if found and not body and "format=serialized" in self.path:
            return self._answer(*registry.formatted(found, self.path))
        return self._answer(200 if found else 404, found or {"error_code": code, "message": "none"})

    def _answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Registry(port=int(sys.argv[1])).serve_forever()
