import asyncio

import pytest

from stream_agent.kafka.tasks import together


def test_an_error_stops_the_others_and_leaves_the_caller_able_to_time_out():
    stopped = []

    async def fail():
        await asyncio.sleep(0)
        raise ConnectionError

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async def main():
        with pytest.raises(ConnectionError):
            await together(hang(), fail())
        assert stopped
        assert asyncio.current_task().cancelling() == 0
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await hang()

    asyncio.run(main())


def test_results_come_in_the_order_of_the_calls():
    assert asyncio.run(together(asyncio.sleep(0.01, "slow"), asyncio.sleep(0, "quick"))) == [
        "slow",
        "quick",
    ]


@pytest.mark.parametrize("ending", [ConnectionError, TimeoutError])
def test_one_that_swallows_a_cancellation_is_stopped_too(ending):
    cancelled = []

    async def stubborn():
        for _ in range(3):
            try:
                await asyncio.sleep(2)
            except asyncio.CancelledError:
                cancelled.append(True)

    async def fail():
        raise ConnectionError

    async def main():
        async with asyncio.timeout(0.01 if ending is TimeoutError else None):
            await together(stubborn(), *([fail()] if ending is ConnectionError else []))

    with pytest.raises(ending):
        asyncio.run(main())
    assert len(cancelled) == 3
