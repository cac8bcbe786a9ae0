"""A `stream-agent serve` process, whose every answer is checked against its OpenAPI document."""

import http.client
import json
import os
import re
import socket
from contextlib import closing

from jsonschema import Draft202012Validator

from stream_agent.local.processes import LOOPBACK, free_port, tethered
from stream_agent.serve.openapi import document
from tests.support.deployment import PROGRAM, Worker, wait_until

DOCUMENT = document()


class Served(Worker):
    def __init__(self, app, program=PROGRAM, embedded=None, **settings):
        port, self.check_port = free_port(), free_port()
        log = app.directory / f"serve-{port}.log"
        named = {f"STREAM_AGENT_SERVE__{key.upper()}": value for key, value in settings.items()}
        flags = "--port", str(port), "--agent-check-port", str(self.check_port)
        flags += ("--embedded", str(embedded)) if embedded else ()
        with log.open("wb") as output:
            options = {"env": os.environ | named, "stdout": output, "stderr": output}
            command = [*program, "serve", str(app.config_path), *flags]
            super().__init__(app.enter_context(tethered(command, **options)), port, log)

    def wait_listening(self):
        def is_listening():
            assert self.process.poll() is None, self.log
            return self.get("/healthz")[0] == 200

        wait_until(is_listening, "the sidecar to listen")
        return self

    def exchange(self, method, path, body, headers):
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response, response.read()

    def call(self, path, body=None, method="POST", **headers):
        """The status and the JSON of the answer. A dict is sent as JSON, and the rest as it is."""
        sent = json.dumps(body) if isinstance(body, dict) else body
        response, text = self.exchange(method, path, sent, headers)
        status, answer = response.status, json.loads(text)
        (template,) = (
            p for p in DOCUMENT["paths"] if re.fullmatch(p.replace("{name}", ".+"), path)
        )
        described = DOCUMENT["paths"][template][method.lower()]["responses"][str(status)]
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(answer)
        return status, answer

    def ok(self, path, body=None, **options):
        status, answer = self.call(path, body, **options)
        assert status == 200, answer
        return answer

    def agent_check(self, line):
        with socket.create_connection((LOOPBACK, self.check_port), timeout=60) as connection:
            connection.sendall(line)
            return connection.makefile("rb").readline().decode()
