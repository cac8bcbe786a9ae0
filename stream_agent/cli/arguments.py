"""The arguments and options that several commands take."""

import getpass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from stream_agent.engine.catalog import is_pattern
from stream_agent.errors import UserError
from stream_agent.protocol.names import name_fault, quoted

UNANSWERED = 3
"""The exit status when no worker has answered within `--wait`."""
WAIT_SECONDS = 15.0

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML configuration file.")]
Name = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="A name, or a pattern such as 'llm.*'.")
]
OneName = Annotated[str, typer.Argument(metavar="EXPERIMENT", help="The experiment's name.")]
Embedded = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An embedded agent's state file, in place of Kafka."),
]
By = Annotated[str | None, typer.Option(help="Who gives the order.  [default: the login name]")]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for a worker's answer.")]


class Direction(StrEnum):
    MAXIMIZE = "maximize"
    MINIMIZE = "minimize"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


GoalOption = Annotated[
    Direction, typer.Option(case_sensitive=False, help="minimize for costs and latencies.")
]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="The decimal mark, where the file leaves it open.")
]
Encoding = Annotated[str, typer.Option(help="The file's text encoding.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a self-contained page of plots.")
]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Write each plot as a PNG file.")]


def _column(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="COLUMN", help=text)
    return option


LogFile = Annotated[
    Path, typer.Argument(metavar="LOG", help="CSV, Parquet or JSON Lines, with one trial a row.")
]
ArmColumn = Annotated[str | None, _column("The arm that was played.")]
RewardColumn = Annotated[str | None, _column("What it earned.")]
ProbabilityColumn = Annotated[str | None, _column("The chance with which it got that arm.")]
TimeColumn = Annotated[str | None, _column("When. Default: a column of dates in order, if any.")]
UnitColumn = Annotated[
    str | None, _column("The user. Default: a column whose repeated values keep their arm.")
]
Control = Annotated[str | None, typer.Option(metavar="ARM", help="Give each arm's lift over it.")]
Days = Annotated[
    float, typer.Option(min=0, max=3650, help="For how long a winner's lead must have held.")
]
ContextColumns = Annotated[
    list[str] | None,
    _column("One or more features of the request. Add :category or :number to say which each is."),
]


def context_columns(call: typer.Context, flagged: list[str] | None) -> list[str]:
    """`--context a b` means `--context a --context b`, which the parser cannot say by itself."""
    if call.args and not flagged:
        call.fail(f"Got unexpected extra arguments ({' '.join(call.args)})")
    return [*(flagged or ()), *call.args]


def check_name(experiment: str) -> None:
    if fault := name_fault(experiment):
        raise UserError(f"EXPERIMENT: {fault}")


def check_one_name(command: str, experiment: str) -> None:
    check_name(experiment)
    if is_pattern(experiment):
        raise UserError(f"{command} takes one experiment, and {quoted(experiment)} is a pattern")


def login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user id that has no name.
        return None


def mark_of(decimal: DecimalMark | None) -> Literal[".", ","] | None:
    return None if decimal is None else "." if decimal is DecimalMark.POINT else ","
