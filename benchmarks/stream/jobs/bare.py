"""The limit: aiokafka copies each reward to the decisions topic, in transactions."""

import sys

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def copy(servers: str, app: str, per_step: int) -> None:
    consumer = AIOKafkaConsumer(
        f"{app}.rewards",
        bootstrap_servers=servers,
        group_id=app,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=servers, transactional_id=app, max_batch_size=900_000, retry_backoff_ms=50
    )
    async with consumer, producer:
        while True:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=16_000)
            if not fetched:
                continue
            async with producer.transaction():
                for source, records in fetched.items():
                    copies = [record for record in records if record.offset % per_step == 0]
                    await send(producer, f"{app}.decisions", source.partition, copies)
                offsets = {source: records[-1].offset + 1 for source, records in fetched.items()}
                await producer.send_offsets_to_transaction(offsets, app)


async def send(producer: AIOKafkaProducer, topic: str, partition: int, records: list) -> None:
    batch = producer.create_batch()
    for record in records:
        while not batch.append(key=record.key, value=record.value, timestamp=record.timestamp):
            await producer.send_batch(batch, topic, partition=partition)
            batch = producer.create_batch()
    if batch.record_count():
        await producer.send_batch(batch, topic, partition=partition)


if __name__ == "__main__":
    uvloop.run(copy(sys.argv[1], sys.argv[2], int(sys.argv[3])))
