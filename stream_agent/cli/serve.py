"""The `serve` command."""

import os
from typing import Annotated

import msgspec
import typer

from stream_agent.cli.arguments import (
    ConfigFile,
    Embedded,
)
from stream_agent.config.file import load_config


def serve(
    config: ConfigFile,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For HTTP. Overrides serve.port (6067).")
    ] = None,
    bind: Annotated[
        str | None, typer.Option(help="The address to listen on. Overrides serve.bind (127.0.0.1).")
    ] = None,
    agent_check_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Also answer HAProxy's agent checks here.")
    ] = None,
    embedded: Embedded = None,
) -> None:
    """Give decisions and take rewards over HTTP, beside a service that has no Kafka client."""
    from stream_agent.serve.main import run_sidecar
    from stream_agent.worker.logs import configure_logging

    loaded = load_config(config, os.environ)
    flags = {"port": port, "bind": bind, "agent_check_port": agent_check_port}
    given = {key: value for key, value in flags.items() if value is not None}
    settings = msgspec.structs.replace(loaded.serve, **given)
    configure_logging(loaded.log)
    run_sidecar(msgspec.structs.replace(loaded, serve=settings), embedded)
