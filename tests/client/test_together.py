import asyncio

import pytest

from stream_agent.client.together import together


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
