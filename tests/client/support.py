"""What the client's tests share."""

import asyncio
import itertools
import json
import os

from confluent_kafka.admin import NewTopic

from stream_agent.client import AsyncClient, Client
from stream_agent.client.brokers import Topic
from tests.support.deployment import wait_until

LONG = 90
"""A timeout that only bounds a failure."""


def settings(app):
    return {"bootstrap_servers": app.bootstrap_servers, "app_id": app.app_id}


def environment(app):
    """For a program that takes its Kafka settings from variables."""
    named = {f"STREAM_AGENT_KAFKA__{key.upper()}": value for key, value in settings(app).items()}
    return os.environ | named


def connect(app, **options):
    client = Client(**settings(app), **options)
    client.start(LONG)
    return client


def with_async_client(app, scenario, **options):
    async def main():
        client = AsyncClient(**settings(app), **options)
        try:
            await client.start(LONG)
            return await scenario(client)
        finally:
            await client.close()

    return asyncio.run(main())


def lose_every_other_answer(monkeypatch):
    """Kafka takes each batch of the clients in this process twice."""
    produce, calls = Topic.produce, itertools.count()

    async def produce_and_lose(topic, batches):
        refusals = await produce(topic, batches)
        if next(calls) % 2 == 0:
            raise TimeoutError
        return refusals

    monkeypatch.setattr(Topic, "produce", produce_and_lose)


def summary(app, experiment):
    status, body = app.workers[-1].get(f"/experiments/{experiment}")
    return json.loads(body) if status == 200 else {}


def wait_for_rewards(app, experiment, count):
    """The experiment's summary, once it has accepted this many rewards and no more."""
    wait_until(lambda: summary(app, experiment).get("rewards", 0) >= count, f"{count} rewards")
    found = summary(app, experiment)
    assert found["rewards"] == count
    return found


def create_topics(app, **partitions):
    """Topics with no worker behind them, in which a test plays the agent."""
    admin = app.admin()
    topics = [NewTopic(app.topic(role), count) for role, count in partitions.items()]
    for future in admin.create_topics(topics).values():
        future.result(LONG)
    names = {topic.topic for topic in topics}
    wait_until(lambda: names <= admin.list_topics(timeout=LONG).topics.keys(), "the topics")


def decision(experiment, step, arm, **more):
    fixed = {"reason": "explore", "probability": 1.0, "time": "2026-01-05T10:00:00.120Z"}
    return {"experiment": experiment, "step": step, "arm": arm, "best": arm} | fixed | more
