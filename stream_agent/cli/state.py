"""`state export` and `state import`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    ConfigFile,
    Embedded,
)
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import Catalog
from stream_agent.protocol.names import counted

app = typer.Typer(
    help="Back up and move what was learned.", no_args_is_help=True, rich_markup_mode=None
)

ExportFile = Annotated[Path, typer.Argument(metavar="FILE", help="The export file.")]


@app.command("export")
def export(config: ConfigFile, file: ExportFile, embedded: Embedded = None) -> None:
    """Write every experiment to a file. The agent may be running."""
    from stream_agent.admin.session import visit
    from stream_agent.admin.transfer.exporting import export_file, export_state
    from stream_agent.store.export_file import check_target, write_backup

    loaded = load_config(config, os.environ)
    check_target(file)
    capacity = loaded.limits.experiments
    if embedded:
        backup = export_file(embedded, capacity)
    else:
        backup = visit(loaded.kafka, lambda cluster: export_state(cluster, capacity))
    write_backup(backup, file)
    experiments = counted(len(backup.experiments), "experiment")
    typer.echo(f"Exported {experiments} of {backup.app_id} to {file}.")


@app.command("import")
def import_(
    config: ConfigFile,
    file: ExportFile,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite the experiments that the app has already.")
    ] = False,
    skip_steps: Annotated[
        int,
        typer.Option(
            min=0,
            max=10**15,
            help="Step numbers to leave out if the exported app still runs, or cannot be seen.",
        ),
    ] = 1_000_000,
) -> None:
    """Put a file's experiments into the configured app. Its workers must be stopped."""
    from stream_agent.admin.session import visit
    from stream_agent.admin.transfer.importing import import_state
    from stream_agent.store.export_file import read_backup
    from stream_agent.store.stored_spec import open_spec

    loaded, backup = load_config(config, os.environ), read_backup(file)
    catalog = Catalog(loaded.experiments)
    specs = [(open_spec(e.spec, e.name), catalog.spec_for(e.name)) for e in backup.experiments]
    imported = visit(
        loaded.kafka,
        lambda cluster: import_state(
            cluster, loaded, backup, replace=replace, skip_steps=skip_steps
        ),
    )
    typer.echo(
        f"Imported {counted(len(specs), 'experiment')} of {backup.app_id} into "
        f"{loaded.kafka.app_id}, which has {counted(imported.partitions, 'partition')}."
    )
    if retired := sum(spec is None for _, spec in specs):
        typer.echo(f"Retired, because {config} does not configure them: {retired:,}.")
    if afresh := sum(spec.revision > exported.revision for exported, spec in specs if spec):
        typer.echo(f"Started afresh, because {config} gives them a higher revision: {afresh:,}.")
    if imported.skipped:
        typer.echo(
            f"Step numbers skip {imported.skipped:,}, because {backup.app_id} may have gone on "
            "after the export."
        )
