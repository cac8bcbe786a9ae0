"""The commands that compare policies without Kafka."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_agent.errors import UserError

if TYPE_CHECKING:
    from stream_agent.offline.comparison import Comparison


class Goal(StrEnum):
    MAXIMIZE = "maximize"
    MINIMIZE = "minimize"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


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
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds all that is random.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a self-contained page of plots.")
]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Write each plot as a PNG file.")]


def simulate(
    scenario: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    policy: Policies = None,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Steps in a run.")] = 20_000,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each policy.")] = 5,
    seed: Seed = 0,
    delay: Delay = 0,
    as_json: AsJson = False,
    report: Report = None,
    plots: Plots = None,
) -> None:
    """Compare policies in a built-in scenario, where the best choice is known."""
    from stream_agent.offline.simulate import simulate

    if scenario is None:
        _list_scenarios(as_json)
        return
    _check_outputs(report, plots)
    with _progress_bar() as progress:
        runs = range(seed, seed + seeds)
        comparison = simulate(
            scenario, policy or [], steps=steps, seeds=runs, delay=delay, progress=progress
        )
    _present(comparison, as_json, report, plots)


def replay(
    file: Annotated[Path, typer.Argument(help="A CSV file: a row a step, a column an arm.")],
    policy: Policies = None,
    goal: Annotated[
        Goal, typer.Option(case_sensitive=False, help="minimize for costs and latencies.")
    ] = Goal.MAXIMIZE,
    delay: Delay = 0,
    seed: Seed = 0,
    arm: Annotated[
        list[str] | None,
        typer.Option(help="A column to play; repeat it. Default: all that hold rewards."),
    ] = None,
    low: Annotated[
        float | None, typer.Option("--min", help="The least reward. Default: the file's.")
    ] = None,
    high: Annotated[
        float | None, typer.Option("--max", help="The greatest reward. Default: the file's.")
    ] = None,
    decimal: Annotated[
        DecimalMark | None, typer.Option(help="The decimal mark, where the file leaves it open.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The file's text encoding.")] = "utf-8-sig",
    as_json: AsJson = False,
    report: Report = None,
    plots: Plots = None,
) -> None:
    """Play your own table of rewards, and learn which policy suits it.

    A policy sees only the cell that it picks in each row. An empty cell is a lost reward.
    """
    from stream_agent.offline.replay import replay, reward_spec
    from stream_agent.offline.table import read_table

    _check_outputs(report, plots)
    if report and report.resolve() == file.resolve():
        raise UserError(f"--report would overwrite {file}")
    table = read_table(
        file, arms=arm or (), decimal=decimal.value if decimal else None, encoding=encoding
    )
    reward = reward_spec(table, goal.value, low, high)
    name = typer.format_filename(file, shorten=True)
    with _progress_bar() as progress:
        comparison = replay(
            name, table, policy or [], reward, delay=delay, seed=seed, progress=progress
        )
    _present(comparison, as_json, report, plots)


def _check_outputs(report: Path | None, plots: Path | None) -> None:
    """Fail before a long run rather than after it."""
    if (report or plots) and find_spec("matplotlib") is None:
        raise UserError("plots need matplotlib: pip install 'stream-agent[report]'")
    if report and not report.parent.is_dir():
        raise UserError(f"cannot write {report}: there is no folder {report.parent}")


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with bar:
        task = bar.add_task("Playing", total=1)
        yield lambda share: bar.update(task, completed=share)


def _list_scenarios(as_json: bool) -> None:
    from stream_agent.offline.scenarios.catalog import SCENARIOS

    descriptions = {name: scenario.description for name, scenario in SCENARIOS.items()}
    if as_json:
        _print_json(descriptions)
        return
    width = max(map(len, descriptions))
    for name, text in descriptions.items():
        typer.echo(f"{name:{width}}  {text[0].upper()}{text[1:]}")


def _print_json(figures: object) -> None:
    from msgspec import json

    typer.echo(json.format(json.encode(figures)))


def _present(
    comparison: "Comparison", as_json: bool, report: Path | None, plots: Path | None
) -> None:
    if as_json:
        _print_json(comparison.figures)
    else:
        _print_comparison(comparison)
    if report or plots:
        from stream_agent.offline.report.page import write_report

        write_report(comparison, report, plots)
        if sys.stderr.isatty():
            typer.echo(f"\nWrote {' and '.join(map(str, filter(None, (report, plots))))}", err=True)


def _print_comparison(comparison: "Comparison") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    if isinstance(sys.stdout, io.TextIOWrapper):
        # An arm's name that the terminal cannot show must not cost the whole result.
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, emoji=False, highlight=False)
    (first, *others), *rows = comparison.table
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(comparison.title, style="bold")
    console.print("\n".join(comparison.setup), table, "\n\n".join(comparison.notes))
    if comparison.configuration:
        console.print(f"\n{comparison.configuration}", soft_wrap=True)
