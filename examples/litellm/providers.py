"""Three stand-ins for LLM providers, with OpenAI's API. Their prices are in config.yaml."""

import argparse
import asyncio
import json
import random
import time
from collections import defaultdict, deque

from aiohttp import web

# Seconds for an answer, the share of calls that fail, and the most calls in a second.
PROVIDERS = {"cheap": (0.15, 0.03, 30), "steady": (0.08, 0.0, 60), "premium": (0.03, 0.0, 5)}
USAGE = {"prompt_tokens": 100, "completion_tokens": 100, "total_tokens": 200}
broken, calls = set(), defaultdict(deque)


def error(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


def answer(kind, **choice):
    fixed = {"id": f"chat-{random.getrandbits(64)}", "created": int(time.time()), "model": "mock"}
    return fixed | {"object": kind, "choices": [{"index": 0, **choice}]}


def chunk(delta, finish_reason=None, **more):
    data = answer("chat.completion.chunk", delta=delta, finish_reason=finish_reason) | more
    return f"data: {json.dumps(data)}\n\n".encode()


async def complete(request):
    """The prompts "hang", "refuse" and "cut" make a provider do that."""
    name, body, now = request.match_info["name"], await request.json(), time.monotonic()
    seconds, failing, most = PROVIDERS[name]
    prompt, recent = body["messages"][-1]["content"], calls[request.headers["Authorization"], name]
    while recent and recent[0] < now - 1:
        recent.popleft()
    if len(recent) >= most:
        return error(429, "rate limit reached")
    recent.append(now)
    if name in broken or random.random() < failing:
        return error(503, "overloaded")
    await asyncio.sleep(30 if prompt == "hang" else seconds * random.uniform(0.7, 1.3))
    text = {"role": "assistant", "content": name}
    reason = "content_filter" if prompt == "refuse" else "stop"
    if not body.get("stream"):
        whole = answer("chat.completion", message=text, finish_reason=reason)
        return web.json_response(whole | {"usage": USAGE})
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    await stream.write(chunk(text))
    await asyncio.sleep(seconds)
    if prompt == "cut":
        request.transport.abort()
    else:
        await stream.write(chunk({}, reason, usage=USAGE) + b"data: [DONE]\n\n")
    return stream


async def switch(request):
    name, order = request.match_info["name"], request.match_info["order"]
    (broken.add if order == "break" else broken.discard)(name)
    return web.Response()


def application():
    app = web.Application()
    app.router.add_post("/{name}/chat/completions", complete)
    app.router.add_post("/{name}/{order:break|mend}", switch)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8090)
    web.run_app(application(), host="127.0.0.1", port=parser.parse_args().port)
