"""The commands that compare policies without Kafka."""

from pathlib import Path
from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    AsJson,
    ContextColumns,
    Control,
    Days,
    Decimal,
    Direction,
    Encoding,
    GoalOption,
    Plots,
    Report,
    context_columns,
    mark_of,
)
from stream_agent.cli.offline_view import check_outputs, present, progress_bar
from stream_agent.cli.text import print_json

Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="NAME[:KEY=VALUE,...]",
        help="A policy, or a baseline: thompson, ucb1, uniform, best-fixed. Repeat it for more. "
        "Default: all that apply.",
    ),
]
Delay = Annotated[int, typer.Option(min=0, help="Steps until a reward is learned.")]
Trials = Annotated[
    int, typer.Option(min=1, max=10**9, help="Requests in each step, for every policy alike.")
]
StepSeconds = Annotated[
    float | None,
    typer.Option(
        min=0.02, max=10**7, help="How long a step lasts. Default: by a table's dates, or an hour."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds all that is random.")]


def simulate(
    scenario: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    policy: Policies = None,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Steps in a run.")] = 20_000,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each policy.")] = 5,
    seed: Seed = 0,
    delay: Delay = 0,
    trials: Trials = 1,
    step_seconds: StepSeconds = None,
    as_json: AsJson = False,
    report: Report = None,
    plots: Plots = None,
) -> None:
    """Compare policies in a built-in scenario, where the best choice is known."""
    from stream_agent.offline.driver import HOUR
    from stream_agent.offline.simulate.runner import Conditions
    from stream_agent.offline.simulate.simulation import simulate

    if scenario is None:
        _list_scenarios(as_json)
        return
    check_outputs(report, plots)
    conditions = Conditions(
        trials=trials, step_seconds=step_seconds or HOUR, delay=delay, seed=seed
    )
    with progress_bar() as progress:
        comparison = simulate(scenario, policy or [], steps, seeds, conditions, progress)
    present(comparison, as_json, report, plots)


def replay(
    call: typer.Context,
    file: Annotated[Path, typer.Argument(help="A CSV file: a row a step, a column an arm.")],
    policy: Policies = None,
    goal: GoalOption = Direction.MAXIMIZE,
    delay: Delay = 0,
    trials: Trials = 1,
    step_seconds: StepSeconds = None,
    seed: Seed = 0,
    arm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A column to play; repeat it. Default: all that hold rewards."
        ),
    ] = None,
    low: Annotated[
        float | None, typer.Option("--min", help="The least reward. Default: the file's.")
    ] = None,
    high: Annotated[
        float | None, typer.Option("--max", help="The greatest reward. Default: the file's.")
    ] = None,
    context: ContextColumns = None,
    rows_per_step: Annotated[
        int | None,
        typer.Option(
            min=1, help="Each row is a request, and so many share a decision. With --context: 100."
        ),
    ] = None,
    control: Control = None,
    days: Days = 7,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    as_json: AsJson = False,
    report: Report = None,
    plots: Plots = None,
) -> None:
    """Play your own table of rewards, and learn which policy suits it.

    A policy sees only the cell that it picks in each row. An empty cell is a lost reward.
    """
    from stream_agent.offline.driver import seconds_a_step
    from stream_agent.offline.read.table import read_table
    from stream_agent.offline.simulate.replay import replay, reward_spec
    from stream_agent.offline.simulate.runner import Conditions

    context = context_columns(call, context)
    check_outputs(report, plots, file)
    holds_requests = bool(context or rows_per_step)
    if holds_requests and trials > 1:
        raise typer.BadParameter("a row is one request here", param_hint="--trials")
    mark, rows_per_step = mark_of(decimal), rows_per_step or (100 if context else 1)
    table = read_table(file, arms=arm or (), context=context, decimal=mark, encoding=encoding)
    conditions = Conditions(
        trials=trials,
        rows_per_step=rows_per_step,
        step_seconds=step_seconds or seconds_a_step(table.times, rows_per_step),
        delay=delay,
        seed=seed,
    )
    name = typer.format_filename(file, shorten=True)
    reward = reward_spec(table, goal.value, low, high, trials)
    with progress_bar() as progress:
        found = replay(
            name, table, policy or [], reward, conditions, progress, holds_requests, days, control
        )
    present(found, as_json, report, plots)


def _list_scenarios(as_json: bool) -> None:
    from stream_agent.offline.simulate.scenarios.catalog import SCENARIOS

    descriptions = {name: scenario.description for name, scenario in SCENARIOS.items()}
    if as_json:
        print_json(descriptions)
        return
    width = max(map(len, descriptions))
    for name, text in descriptions.items():
        typer.echo(f"{name:{width}}  {text[0].upper()}{text[1:]}")
