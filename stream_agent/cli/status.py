"""`status` and `report`: what each experiment plays and has learned."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from stream_agent.cli.arguments import (
    ConfigFile,
    Embedded,
    OneName,
    check_name,
    check_one_name,
)
from stream_agent.cli.offline_view import check_outputs
from stream_agent.cli.status_view import status_lines
from stream_agent.cli.text import print_json
from stream_agent.clock import wall_clock
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import is_pattern
from stream_agent.errors import UserError
from stream_agent.protocol.names import quoted

if TYPE_CHECKING:
    from stream_agent.admin.status import Status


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
    check_name(experiment)
    found = _read(config, experiment, embedded)
    if as_json:
        # Packed one by one, which takes far less memory for thousands.
        summaries = {
            n: msgspec.Raw(msgspec.json.encode(found.summary(n))) for n in found.experiments
        }
        print_json({"app_id": found.app_id, "workers": found.workers, "experiments": summaries})
    else:
        lines = status_lines(found, wall_clock(), everything, in_detail=not is_pattern(experiment))
        typer.echo("\n".join(lines))


def report(
    config: ConfigFile,
    experiment: OneName,
    page: Annotated[Path, typer.Argument(metavar="FILE.html", help="The page to write.")],
    embedded: Embedded = None,
) -> None:
    """Write one page on an experiment: the answer, the arms, and their traffic over time."""
    check_one_name("report", experiment)
    for source in config, embedded:
        check_outputs(page, None, source)
    from stream_agent.offline.report.live import review
    from stream_agent.offline.report.page import write_report

    found = _read(config, experiment, embedded)
    if "weights" not in (summary := found.summary(experiment)):
        raise UserError(f"{quoted(experiment)} does not split its traffic; see `status` for it")
    write_report(review(found.experiments[experiment], summary), page, None)
    typer.echo(summary["answer"])


def _read(config: Path, experiment: str, embedded: Path | None) -> "Status":
    from stream_agent.admin.session import visit
    from stream_agent.admin.status import read_status, status_of_file

    loaded = load_config(config, os.environ)
    capacity = loaded.limits.experiments
    if embedded:
        return status_of_file(embedded, experiment, capacity)
    return visit(loaded.kafka, lambda cluster: read_status(cluster, experiment, capacity))
