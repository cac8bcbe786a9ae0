"""The client is a guest in its user's process, and leaves it as it was."""

import subprocess
import sys

from tests.client.support import create_topics, decision, environment

PROGRAM = """
import asyncio, logging, random, signal, sys, threading, warnings
import aiokafka, aiokafka.admin

def surroundings():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("aiokafka", "asyncio", "logging", "socket", "ssl"):
            for member, value in vars(module).items():
                if callable(value):
                    found[name, member] = value
                if isinstance(value, type):
                    methods = vars(value).items()
                    found |= {(name, member, k): v for k, v in methods if callable(v)}
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if isinstance(logger, logging.Logger):
            found["logger", name] = logger.level, [*logger.filters], [*logger.handlers]
    found["signals"] = [signal.getsignal(number) for number in signal.valid_signals()]
    found["random"] = random.getstate()
    found["loops"] = asyncio.get_event_loop_policy()
    found["hooks"] = sys.excepthook, threading.excepthook, [*warnings.filters]
    found["threads"] = [thread for thread in threading.enumerate() if not thread.daemon]
    return found

before = surroundings()
from stream_agent.client import Client

with Client() as agent:
    agent.reward(agent.next_decision("e", "x", timeout=90), 1)
    assert agent.flush(90) and agent.health().rewards_sent == 1
    after = surroundings()

print([name for name in before if before[name] != after[name]])
heavy = {"faust", "numpy", "aiohttp", "typer", "rich", "prometheus_client", "uvloop"}
print(sorted(heavy & {*sys.modules}))
"""


def test_importing_and_using_it_patches_nothing_and_imports_nothing_heavy(app):
    create_topics(app, decisions=1, rewards=1)
    app.send("decisions", decision("e", 1, "a", weights={"a": 0.5, "b": 0.5}))

    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment(app), capture_output=True, text=True
    )

    assert (done.stdout, done.stderr) == ("[]\n[]\n", "")
