"""`evaluate`: answers from a log with one trial a row."""

from pathlib import Path
from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    ArmColumn,
    AsJson,
    ContextColumns,
    Control,
    Days,
    Decimal,
    Direction,
    Encoding,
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
from stream_agent.engine.metrics.goal import REWARD, Goal, MetricSpec
from stream_agent.errors import UserError


def _of_outcomes(text: str) -> object:
    return typer.Option(metavar="COLUMN", help=f"In the outcomes. {text}")


def _windows(given: list[str], once: list[str], names: list[str]) -> dict[str, MetricSpec]:
    lengths = {name: length for name, _, length in (each.rpartition("=") for each in given)}
    if unknown := {*lengths, *once} - {"", *names}:
        raise ValueError(f"`{min(unknown)}` is not among the metrics: {', '.join(names)}")
    return {
        n: MetricSpec(window=lengths.get(n, lengths.get("", "7d")), once=n in once) for n in names
    }


def evaluate(
    call: typer.Context,
    file: LogFile,
    arm: ArmColumn = None,
    reward: RewardColumn = None,
    probability: ProbabilityColumn = None,
    time: TimeColumn = None,
    unit: UnitColumn = None,
    context: ContextColumns = None,
    goal: GoalOption = Direction.MAXIMIZE,
    maximize: Annotated[
        str | None,
        typer.Option(metavar="SUM", help="In place of --reward: 'quality - 2 * failed'."),
    ] = None,
    minimize: Annotated[
        str | None, typer.Option(metavar="SUM", help="The same for a cost.")
    ] = None,
    constraint: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIMIT", help="Such as 'p95(seconds) <= 3'. An arm that breaks it cannot win."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="One more metric to show.")
    ] = None,
    outcomes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What users did later. LOG then has their exposures."),
    ] = None,
    window: Annotated[
        list[str] | None,
        typer.Option(metavar="[METRIC=]TIME", help="For how long outcomes count.  [default: 7d]"),
    ] = None,
    once: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC", help="It counts once a trial, and needs no column."),
    ] = None,
    outcome_unit: Annotated[str | None, _of_outcomes("The user. Default: as --unit.")] = None,
    outcome_time: Annotated[str | None, _of_outcomes("When. Default: as --time.")] = None,
    outcome_id: Annotated[str | None, _of_outcomes("An id, by which repeats count once.")] = None,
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
    from stream_agent.offline.evaluate.goals import evaluate_goal
    from stream_agent.offline.read.joined import OutcomeFile, joined
    from stream_agent.offline.read.layout import LogLayout
    from stream_agent.offline.read.log import read_log

    check_outputs(report, plots, file)
    objective, aim = maximize or minimize, None
    if sum(each is not None for each in (maximize, minimize, reward)) > 1:
        raise UserError("give only one of --reward, --maximize and --minimize")
    if outcomes and not (unit and time):
        raise UserError("--outcomes needs --unit and --time")
    if not outcomes and (window or once or outcome_unit or outcome_time or outcome_id):
        raise UserError("--window, --once and the --outcome flags need --outcomes FILE")
    if outcomes and not (objective or reward):
        objective, once = "converted", [*(once or ()), "converted"]
    if objective or constraint or metric or outcomes:
        direction = "maximize" if maximize else "minimize" if minimize else goal.value
        watched = dict.fromkeys(metric or (), MetricSpec())
        try:
            aim = Goal(direction, objective or REWARD, constraint or (), (), watched)
            if outcomes:
                firsts = [REWARD if each == reward else each for each in once or ()]
                watched = _windows(window or [], firsts, list(aim.metrics))
                aim = Goal(direction, objective or REWARD, constraint or (), (), watched)
            aim.validate(frozenset())
        except ValueError as error:
            raise UserError(str(error)) from None
    layout = LogLayout(
        metrics=list(aim.metrics) if aim and not outcomes else (),
        arm=arm,
        reward=None if outcomes else reward,
        has_rewards=not outcomes,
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
    if outcomes and aim and unit and time:
        amounts = {name: (name == REWARD and reward) or name for name in aim.metrics}
        columns = outcome_unit or unit, outcome_time or time, outcome_id
        log = joined(log, OutcomeFile(outcomes, *columns, amounts, aim.windows), layout)
    name = typer.format_filename(file, shorten=True)
    if aim:
        found = evaluate_goal(
            name, log, aim, objective or reward or REWARD, days, tolerance, control
        )
    else:
        with progress_bar("Estimating") as progress:
            found = evaluate(
                name, log, goal.value, rows_per_step, progress, days, tolerance, control
            )
    present(found, as_json, report, plots)
