"""The commands that run a local Apache Kafka: `broker` and `demo`."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for clients.")] = 9092,
    directory: Annotated[
        Path, typer.Option("--dir", help="Where topics are kept from one run to the next.")
    ] = Path(".kafka"),
) -> None:
    """Run a single-node Apache Kafka on loopback, until Ctrl-C.

    The first run downloads Kafka (about 45 MB), and Java if there is no version 17 or newer.
    """
    from stream_agent.local.artifacts import KAFKA_VERSION
    from stream_agent.local.broker import Broker

    _interrupt_on_signals()
    if sys.stderr.isatty():
        typer.echo("Starting Kafka...", err=True)
    with suppress(KeyboardInterrupt), Broker(directory, port) as kafka:
        typer.echo(
            f"Apache Kafka {KAFKA_VERSION} is ready at {kafka.bootstrap_servers}, "
            f"with its data in {directory}. Ctrl-C stops it."
        )
        kafka.watch()


def demo(
    seconds: Annotated[float, typer.Option(min=1, help="How long traffic plays.")] = 45,
    traffic_only: Annotated[
        Path | None,
        typer.Option(
            metavar="CONFIG", help="Start nothing, and play to this file's workers until Ctrl-C."
        ),
    ] = None,
) -> None:
    """Watch a real worker steer through an outage and real data, on a local Apache Kafka."""
    from rich.live import Live

    from stream_agent.cli.demo_view import render
    from stream_agent.config.file import load_config
    from stream_agent.local.demo import perform, play_forever, stage
    from stream_agent.local.traffic import Worlds

    _interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        if traffic_only:
            asyncio.run(play_forever(load_config(traffic_only, os.environ)))
            return
        worlds = Worlds(seconds)
        if sys.stderr.isatty():
            typer.echo("Starting Kafka and a worker...", err=True)
        with stage() as running:
            typer.echo(f"Kafka: {running.bootstrap_servers}   Metrics: {running.url}/metrics")
            with Live(auto_refresh=False) as live:
                asyncio.run(
                    perform(
                        running,
                        worlds,
                        seconds=seconds,
                        show=lambda summaries: live.update(render(summaries, worlds), refresh=True),
                    )
                )
        typer.echo("\nDone. Kafka and the worker have stopped.")


def _interrupt_on_signals() -> None:
    # SIGINT is named too because a shell starts its background jobs with it ignored.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
