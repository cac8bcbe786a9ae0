"""Sends 60 requests to the proxy in four seconds, and counts who answered."""

import asyncio
from collections import Counter

import aiohttp

QUESTION = {"model": "chat", "messages": [{"role": "user", "content": "Who are you?"}]}


async def ask(session, delay):
    await asyncio.sleep(delay)
    async with session.post("http://127.0.0.1:4000/chat/completions", json=QUESTION) as response:
        return response.headers["x-litellm-model-id"] if response.ok else "failed"


async def main():
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer sk-example"}) as session:
        answers = await asyncio.gather(*(ask(session, number / 15) for number in range(60)))
    for name, count in Counter(answers).most_common():
        print(count, name)


asyncio.run(main())
