"""Clients that start cold and end early. Real Kafka, and no worker."""

import asyncio
import subprocess
import sys
import threading
from collections import Counter

import pytest

from stream_agent.client import AsyncClient, Client, loops
from tests.client.support import LONG, create_topics, decision, environment, settings

CHILDREN = """
import multiprocessing, os, sys, threading
from concurrent.futures import ProcessPoolExecutor
from stream_agent.client import Client

agent = Client()
agent.start(0)  # Under spawn and forkserver, a child does this before it has been set up.

def report(how):
    for _ in range(200):
        agent.reward(agent.played("e", how), 1)

def report_last(how):
    threading.Thread(target=lambda: (threading.main_thread().join(), report(how))).start()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    report("parent")
    for target, how in (report, "process"), (report_last, "thread"):
        child = context.Process(target=target, args=[how])
        child.start()
        child.join()
    pool = context.Pool(1)
    pool.map(report, ["pool"])
    pool.close()
    pool.join()
    with ProcessPoolExecutor(1, context) as executor:
        executor.submit(report, "executor").result()
"""

NEVER_STARTED = """
import asyncio, os, sys
from stream_agent.client import AsyncClient

def report(agent, how):
    for _ in range(200):
        agent.reward(agent.played("e", how), 1)

async def main():
    report(AsyncClient(), "loop")
    await asyncio.sleep(0)

agent = AsyncClient()
report(agent, "no loop")
if os.fork() == 0:
    report(agent, "child")
    sys.exit()
os.wait()
asyncio.run(main())
"""


@pytest.fixture
def app(app):
    create_topics(app, decisions=2, rewards=2)
    app.send("decisions", decision("e", 1, "a", weights={"a": 1.0}), partition=0)
    return app


def arms_after(app, program, *arguments):
    script = app.directory / "program.py"
    script.write_text(program)
    command = sys.executable, "-W", "ignore::DeprecationWarning", script, *arguments
    done = subprocess.run(command, env=environment(app), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return arms(app)


def arms(app):
    """Of all that has been written by now."""
    for partition in 0, 1:
        app.send("rewards", {"arm": "end"}, partition=partition)
    reader, found = app.read("rewards"), Counter()
    while found["end"] < 2:
        found = Counter()
        for value in reader.values():
            found[value["arm"]] += value.get("count", 1)
    del found["end"]
    return found


@pytest.mark.parametrize("experiment", ["e", "not.yet"])
def test_a_cold_client_delivers_all_that_it_took_before_it_closed(app, experiment):
    client = Client(**settings(app))
    for _ in range(1000):
        client.reward(client.played(experiment, "a"), 1)
    client.close(LONG)

    assert client.health().rewards_sent == 1000
    assert arms(app) == {"a": 1000}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_of_multiprocessing_deliver_all_without_closing(app, method):
    ways = "parent", "process", "thread", "pool", "executor"

    assert arms_after(app, CHILDREN, method) == dict.fromkeys(ways, 200)


def test_an_async_client_that_is_neither_started_nor_closed_delivers_all_at_exit(app):
    assert arms_after(app, NEVER_STARTED) == {"loop": 200, "no loop": 200, "child": 200}


def test_an_async_client_starts_at_its_first_reward_and_goes_on_in_a_later_loop(app):
    client = AsyncClient(**settings(app))

    async def report_and_wait(total):
        client.reward(client.played("e", "a"), 1)
        async with asyncio.timeout(LONG):
            while client.health().rewards_sent < total:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    asyncio.run(report_and_wait(1))
    asyncio.run(report_and_wait(2))
    asyncio.run(client.close())

    assert arms(app) == {"a": 2}


def test_a_host_is_looked_up_at_exit_though_no_thread_can_be_started(monkeypatch):
    found = []

    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    async def look_up():
        found.extend(await asyncio.get_running_loop().getaddrinfo("localhost", 1))

    monkeypatch.setattr(threading.Thread, "start", refuse)
    loops.run(look_up())

    assert found
