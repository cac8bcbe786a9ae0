"""The commands that run a configuration: `run`, `check` and `pipe`."""

import contextlib
import os
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from stream_agent.config import load_config
from stream_agent.engine.explain import explain
from stream_agent.errors import UserError

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML configuration file.")]


def run(config: ConfigFile) -> None:
    """Run a worker. It creates missing topics, and shares the partitions with other workers."""
    loaded = load_config(config, os.environ)
    from stream_agent.worker.main import run_worker

    run_worker(loaded)


def check(config: ConfigFile) -> None:
    """Validate a configuration, and say what each experiment will do."""
    loaded = load_config(config, os.environ)
    kafka = loaded.kafka
    typer.echo(f"{config} is valid.")
    typer.echo(f"Kafka: {', '.join(kafka.servers)}; topics {kafka.app_id}.*")
    for name, spec in loaded.experiments.items():
        typer.echo(f"\n{name}")
        for sentence in explain(name, spec):
            typer.echo(textwrap.fill(sentence, 100, initial_indent="  ", subsequent_indent="    "))


def pipe(
    config: ConfigFile,
    summary: Annotated[
        Path | None, typer.Option(help="Write each experiment's summary here at the end of input.")
    ] = None,
) -> None:
    """Run without a broker: JSON Lines in, decisions on stdout, rejections on stderr."""
    from stream_agent.offline.pipe import Pipe

    loaded = load_config(config, os.environ)
    with contextlib.ExitStack() as files:
        try:
            # Opened first, so that a bad path does not cost a whole run.
            target = files.enter_context(summary.open("wb")) if summary else None
        except OSError as error:
            raise UserError(f"cannot write {summary}: {error.strerror}") from None
        processor = Pipe(loaded, sys.stdout.buffer, sys.stderr.buffer)
        try:
            processor.run(os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False))
        finally:
            if target:
                target.write(
                    msgspec.json.format(msgspec.json.encode(processor.summaries())) + b"\n"
                )
