"""`status`: what each experiment plays and has learned."""

import os
from typing import Annotated

import msgspec
import typer

from stream_agent.cli.arguments import (
    ConfigFile,
    Embedded,
    check_name,
)
from stream_agent.cli.status_view import status_lines
from stream_agent.cli.text import print_json
from stream_agent.clock import wall_clock
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import is_pattern


def status(
    config: ConfigFile,
    experiment: Annotated[
        str, typer.Argument(metavar="[EXPERIMENT]", help="A name, or a pattern such as 'price.*'.")
    ] = "*",
    as_json: Annotated[bool, typer.Option("--json", help="Print every summary as JSON.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Do not shorten long tables.")] = False,
    embedded: Embedded = None,
) -> None:
    """Show what each experiment plays and has learned, across all workers."""
    from stream_agent.admin.session import visit
    from stream_agent.admin.status import read_status, status_of_file

    loaded = load_config(config, os.environ)
    check_name(experiment)
    capacity = loaded.limits.experiments
    if embedded:
        found = status_of_file(embedded, experiment, capacity)
    else:
        found = visit(loaded.kafka, lambda cluster: read_status(cluster, experiment, capacity))
    if as_json:
        # Packed one by one, which takes far less memory for thousands.
        summaries = {
            n: msgspec.Raw(msgspec.json.encode(found.summary(n))) for n in found.experiments
        }
        print_json({"app_id": found.app_id, "workers": found.workers, "experiments": summaries})
    else:
        lines = status_lines(found, wall_clock(), everything, in_detail=not is_pattern(experiment))
        typer.echo("\n".join(lines))
