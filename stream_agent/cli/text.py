"""Values and tables as JSON, or as plain text in which a user's words cannot act as markup."""

from collections.abc import Iterator, Sequence

import msgspec
import typer
from rich.cells import cell_len

from stream_agent.policies.spaces import Arm
from stream_agent.protocol.names import printable


def describe_arm(arm: Arm) -> str:
    """An arm as `pin` takes it."""
    if isinstance(arm, str):
        return printable(arm)
    return ",".join(f"{printable(name)}={value:.7g}" for name, value in arm.items())


def shares(weights: dict[str, float], most: int) -> str:
    ranked = sorted((arm for arm in weights if weights[arm]), key=lambda arm: -weights[arm])
    words = [f"{describe_arm(arm)} {percent(weights[arm])}" for arm in ranked[:most]]
    return ", ".join(words + ([f"{len(ranked) - most:,} more"] if ranked[most:] else []))


def percent(share: float) -> str:
    """Never 0% or 100% unless it is: a trickle of probes is what notices a recovery."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def number(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that never wrap, so that each row stays one line for grep."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, *rows:
        cells = zip(row, widths, strict=True)
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip()


def print_json(figures: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(figures)))
