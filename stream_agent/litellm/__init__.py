"""Lets an agent route for LiteLLM's proxy. docs/guides/litellm.md is its manual.

The proxy's configuration names `stream_agent.litellm.callback`, which is made when first asked for.
"""

import os
from functools import cache
from pathlib import Path

from stream_agent.client import Client
from stream_agent.client.api import BlockingApi
from stream_agent.errors import ConfigError
from stream_agent.litellm.attempts import METRICS


def __getattr__(name: str) -> object:
    if name != "callback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _callback()


@cache
def _callback() -> object:
    from stream_agent.litellm.proxy import install

    file = os.environ.get("STREAM_AGENT_CONFIG")
    return install(_embedded(Path(file)) if file else Client())


def _embedded(file: Path) -> BlockingApi:
    try:
        from stream_agent.config.file import load_config
        from stream_agent.embedded import Agent
    except ImportError as error:
        message = "STREAM_AGENT_CONFIG needs the package stream-agent, and not only its client"
        raise ConfigError(message) from error

    config = load_config(file, os.environ)
    for name, spec in config.experiments.items():
        # Otherwise every reward would be rejected.
        if lacking := [each for each in METRICS if not (spec.goal and each in spec.goal.metrics)]:
            raise ConfigError(
                f"{file}: LiteLLM reports `{lacking[0]}`, so the experiment {name!r} must use it "
                f"or have `metrics.{lacking[0]} = {{}}`"
            )
    return Agent(config, state=os.environ.get("STREAM_AGENT_STATE") or None)
