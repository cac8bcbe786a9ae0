"""A partition's writer, on real Kafka."""

from contextlib import suppress

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import ProducerFenced

from stream_agent.admin.session import visit
from stream_agent.config.file import load_config
from stream_agent.ingest.wire.output import Output
from stream_agent.kafka.provision import provision
from stream_agent.kafka.recovery import read_ledger
from stream_agent.kafka.transaction import Writer
from stream_agent.store.values import Position


@pytest.mark.parametrize(
    "call", ["send_batch", "send_offsets_to_transaction", "commit_transaction"]
)
def test_a_fence_that_is_noticed_between_two_calls_is_raised_as_a_fence(app, monkeypatch, call):
    app.configure('[experiments.gateway]\narms = ["a", "b"]', partitions=1)
    plain = getattr(AIOKafkaProducer, call)

    async def scenario(cluster):
        await provision(cluster)
        source = TopicPartition(app.topic("rewards"), 0)

        async def after_a_fence(producer, *arguments, **options):
            monkeypatch.setattr(AIOKafkaProducer, call, plain)
            async with Writer(cluster, 0):
                with suppress(ProducerFenced):
                    await producer.send_and_wait(cluster.topics.audit, b"refused")
            return await plain(producer, *arguments, **options)

        async with Writer(cluster, 0) as writer:
            ledger = await read_ledger(cluster, 0, 10, fenced=True)
            ledger.move(source, Position(0))
            monkeypatch.setattr(AIOKafkaProducer, call, after_a_fence)
            with pytest.raises(ProducerFenced):
                await writer.commit(ledger, Output(1), [source], whole=False)
            with pytest.raises(ProducerFenced):
                await writer.confirm()

    visit(load_config(app.config_path, {}).kafka, scenario)
