"""The command that runs a local Apache Kafka."""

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

    # SIGINT is named too because a shell starts its background jobs with it ignored.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    if sys.stderr.isatty():
        typer.echo("Starting Kafka...", err=True)
    with suppress(KeyboardInterrupt), Broker(directory, port) as kafka:
        typer.echo(
            f"Apache Kafka {KAFKA_VERSION} is ready at {kafka.bootstrap_servers}, "
            f"with its data in {directory}. Ctrl-C stops it."
        )
        kafka.watch()
