"""`evaluate`: answers from a log with one trial a row."""

from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    ArmColumn,
    AsJson,
    ContextColumns,
    Control,
    Days,
    Decimal,
    Encoding,
    Goal,
    GoalOption,
    LogFile,
    Plots,
    ProbabilityColumn,
    Report,
    RewardColumn,
    TimeColumn,
    UnitColumn,
    context_columns,
    mark_of,
)
from stream_agent.cli.offline_view import check_outputs, present, progress_bar


def evaluate(
    call: typer.Context,
    file: LogFile,
    arm: ArmColumn = None,
    reward: RewardColumn = None,
    probability: ProbabilityColumn = None,
    time: TimeColumn = None,
    unit: UnitColumn = None,
    context: ContextColumns = None,
    goal: GoalOption = Goal.MAXIMIZE,
    control: Control = None,
    days: Days = 7,
    tolerance: Annotated[
        float | None,
        typer.Option(min=1e-100, max=1e100, help="A gap between arms too small to matter."),
    ] = None,
    rows_per_step: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="How often split may change its weights.")
    ] = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of JSON Lines with several, the one to read."),
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    as_json: AsJson = False,
    report: Report = None,
    plots: Plots = None,
) -> None:
    """Say from your own log which arm wins, and what split would have earned."""
    from stream_agent.offline.evaluate.evaluation import evaluate
    from stream_agent.offline.read.layout import LogLayout
    from stream_agent.offline.read.log import read_log

    check_outputs(report, plots, file)
    layout = LogLayout(
        arm=arm,
        reward=reward,
        probability=probability,
        time=time,
        unit=unit,
        context=context_columns(call, context),
        experiment=experiment,
        decimal=mark_of(decimal),
        encoding=encoding,
    )
    with progress_bar("Reading") as progress:
        log = read_log(file, layout, progress)
    name = typer.format_filename(file, shorten=True)
    with progress_bar("Estimating") as progress:
        found = evaluate(name, log, goal.value, rows_per_step, progress, days, tolerance, control)
    present(found, as_json, report, plots)
