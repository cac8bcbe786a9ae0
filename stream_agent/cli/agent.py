"""The commands that run a configuration: `run`, `check` and `pipe`."""

import contextlib
import os
import sys
import textwrap
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from stream_agent.cli.arguments import ConfigFile
from stream_agent.cli.explain import explain
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import Catalog
from stream_agent.errors import UserError


def run(config: ConfigFile) -> None:
    """Run a worker. It creates missing topics, and shares the partitions with other workers."""
    loaded = load_config(config, os.environ)
    from stream_agent.worker.main import run_worker

    run_worker(loaded)


def check(
    config: ConfigFile,
    event: Annotated[
        Path | None, typer.Option(help="Show what the sources make of the events in this file.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="The events' topic. By default, each.")] = None,
    key: Annotated[str | None, typer.Option(help="The events' key.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help="One of the events' headers.")
    ] = None,
) -> None:
    """Validate a configuration, and say what each experiment and each source will do."""
    from stream_agent.cli.source_view import Samples, describe, mismatches
    from stream_agent.ingest.sources.feed import build_feeds
    from stream_agent.ingest.sources.registry import open_registry

    loaded = load_config(config, os.environ)
    build_feeds(loaded.sources, None)
    open_registry(loaded)
    if event:
        samples = Samples(loaded, topic)
        for line in samples.explain(event, key, header or ()):
            typer.echo(line)
        raise typer.Exit(1 if samples.rejected else 0)
    kafka = loaded.kafka
    typer.echo(f"{config} is valid.")
    typer.echo(f"Kafka: {', '.join(kafka.servers)}; topics {kafka.app_id}.*")
    for name, spec in loaded.experiments.items():
        _section(name, explain(name, spec))
    catalog = Catalog(loaded.experiments)
    for name, source in loaded.sources.items():
        _section(f"Source {name}", [describe(source), *mismatches(source, catalog)])


def _section(title: str, sentences: Iterable[str]) -> None:
    typer.echo(f"\n{title}")
    for sentence in sentences:
        typer.echo(textwrap.fill(sentence, 100, initial_indent="  ", subsequent_indent="    "))


class PipeClock(StrEnum):
    WALL = "wall"
    INPUT = "input"


def pipe(
    config: ConfigFile,
    summary: Annotated[
        Path | None, typer.Option(help="Write each experiment's summary here at the end of input.")
    ] = None,
    topic: Annotated[
        str | None, typer.Option(help="Take every line as an event for this topic's sources.")
    ] = None,
    clock: Annotated[
        PipeClock, typer.Option(help="With input, the time is that of the lines' `time`.")
    ] = PipeClock.WALL,
) -> None:
    """Run without a broker: JSON Lines in, decisions on stdout, rejections on stderr."""
    from stream_agent.embedded.pipe import Pipe

    loaded = load_config(config, os.environ)
    with contextlib.ExitStack() as files:
        try:
            # Opened first, so that a bad path does not cost a whole run.
            target = files.enter_context(summary.open("wb")) if summary else None
        except OSError as error:
            raise UserError(f"cannot write {summary}: {error.strerror}") from None
        processor = Pipe(
            loaded, sys.stdout.buffer, sys.stderr.buffer, topic, clock is PipeClock.INPUT
        )
        try:
            processor.run(os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False))
        finally:
            if target:
                target.write(
                    msgspec.json.format(msgspec.json.encode(processor.summaries())) + b"\n"
                )
