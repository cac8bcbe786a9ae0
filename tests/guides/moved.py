"""A guide whose example files name ports and topics, run on a copy in which those are free."""

import re

from stream_agent.local.processes import free_port
from tests.guides.page import ROOT, Page
from tests.support.deployment import Worker


class MovedPage(Page):
    def __init__(self, name, app, *topics, ports):
        super().__init__(f"docs/guides/{name}.md", app)
        self.ports = {port: free_port() for port in ports}
        self._moves = {str(port): str(free) for port, free in self.ports.items()} | {
            **{topic: app.topic(topic) for topic in topics},
            "localhost:9092": app.bootstrap_servers,
            f"examples/{name}": str(app.directory),
        }
        sidecar = self._moves.get("6067", "6067")
        self.environment |= {"STREAM_AGENT_SERVE__PORT": sidecar, "no_proxy": "*"}
        for file in (ROOT / "examples" / name).glob("*.*"):
            if not file.name.startswith("agent.db"):  # A reader's own run leaves that.
                (app.directory / file.name).write_text(self._moved(file.read_text()))
        self.commands = type(self.commands)(map(self._moved, self.commands))

    def start_sidecar(self):
        process, log = self.start("stream-agent serve")
        return Worker(process, self.ports[6067], log).wait_ready()

    def _moved(self, text):
        return re.sub("|".join(map(re.escape, self._moves)), lambda old: self._moves[old[0]], text)
