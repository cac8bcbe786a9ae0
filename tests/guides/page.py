"""Runs a page's commands, in the page's order, as a reader at the repository's root would."""

import os
import re
import subprocess
import sys
from collections import deque
from pathlib import Path

from stream_agent.local.processes import free_port, tethered
from tests.support.deployment import Worker, wait_until

ROOT = Path(__file__).parents[2]


class Page:
    """Only the addresses and the app_id differ from the page's, so that tests keep apart."""

    def __init__(self, path, app):
        self._text = (ROOT / path).read_text()
        self._app = app
        self._worker_port = free_port()
        self.commands = deque(self.blocks("sh"))
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(app.directory),
            "STREAM_AGENT_KAFKA__BOOTSTRAP_SERVERS": app.bootstrap_servers,
            "STREAM_AGENT_KAFKA__APP_ID": app.app_id,
            "STREAM_AGENT_HTTP__PORT": str(self._worker_port),
        }

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self._text, re.DOTALL | re.MULTILINE)

    def quotes(self, language, *paths):
        """Whether the page has blocks in this language, and all are taken from the files."""
        source = "\n".join(_unindented((ROOT / path).read_text()) for path in paths)
        blocks = self.blocks(language)
        return bool(blocks) and all(_unindented(block) in source for block in blocks)

    def run(self, words):
        """Run the next block, which must hold `words`, and return what it printed."""
        return next(self.runs(words, most=1))

    def runs(self, words, most):
        """The same, for a block that the page says may be run again."""
        command = self._next(words)
        for _ in range(most):
            done = self._attempt(command)
            assert done.returncode == 0, done.stdout + done.stderr
            yield done.stdout

    def run_until_it_prints(self, words):
        command = self._next(words)
        return wait_until(lambda: self._attempt(command).stdout, f"output from {command}")

    def start(self, words):
        """Start the next block, as in a terminal of its own. Returns the process and its log."""
        log = self._app.directory / f"terminal-{len(self.commands)}.log"
        with log.open("wb") as output:
            options = {"cwd": ROOT, "env": self.environment, "stdout": output, "stderr": output}
            command = ["bash", "-c", f"exec {self._next(words)}"]
            return self._app.enter_context(tethered(command, **options)), log

    def start_worker(self):
        process, log = self.start("stream-agent run")
        self._app.workers.append(Worker(process, self._worker_port, log))
        return self._app.workers[-1].wait_ready()

    def _next(self, words):
        command = self.commands.popleft()
        assert words in command
        command = command.replace("localhost:9092", self._app.bootstrap_servers)
        # Where a command begins with it, the word is the program's name and not the app_id.
        return re.sub(r"(?<= )stream-agent\b", self._app.app_id, command)

    def _attempt(self, command):
        done = subprocess.run(
            ["bash", "-e", "-c", command],
            cwd=ROOT,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(f"$ {command}{done.stdout}{done.stderr}")
        assert done.returncode != 127, done.stderr
        return done


def _unindented(text):
    return "\n".join(line.strip() for line in text.strip().splitlines())


def table(output):
    """The rows of numbers in a program's output, by the words of the line above the first."""
    lines = [line.replace("%", "").split() for line in output.splitlines() if line]
    numeric = [n for n, words in enumerate(lines) if all(word.isdigit() for word in words)]
    names = lines[numeric[0] - 1]
    return [dict(zip(names, map(int, lines[n]), strict=True)) for n in numeric]
