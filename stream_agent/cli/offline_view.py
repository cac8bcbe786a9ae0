"""How the offline commands show their progress and their findings."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from stream_agent.cli.text import print_json
from stream_agent.errors import UserError

if TYPE_CHECKING:
    from stream_agent.offline.findings import Findings


def check_outputs(report: Path | None, plots: Path | None, source: Path | None = None) -> None:
    """Fail before a long run rather than after it."""
    if (report or plots) and find_spec("matplotlib") is None:
        raise UserError('plots need matplotlib: pip install ".[report]"')
    if report and not report.parent.is_dir():
        raise UserError(f"cannot write {report}: there is no folder {report.parent}")
    if report and source and report.resolve() == source.resolve():
        raise UserError(f"the report would overwrite {source}")


@contextmanager
def progress_bar(label: str = "Playing") -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    # Before rich 14.3, a disabled bar still ends with an empty line.
    console = Console(stderr=True, quiet=not sys.stderr.isatty())
    bar = Progress(console=console, transient=True, disable=console.quiet)
    with bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


def present(findings: "Findings", as_json: bool, report: Path | None, plots: Path | None) -> None:
    if as_json:
        print_json(findings.figures)
    else:
        _print_findings(findings)
    if report or plots:
        from stream_agent.offline.report.page import write_report

        write_report(findings, report, plots)
        if sys.stderr.isatty():
            typer.echo(f"\nWrote {' and '.join(map(str, filter(None, (report, plots))))}", err=True)


def _print_findings(findings: "Findings") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    if isinstance(sys.stdout, io.TextIOWrapper):
        # An arm's name that the terminal cannot show must not cost the whole result.
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, emoji=False, highlight=False)
    # An interval that is broken over two lines is harder to read than a long line.
    wide = Console(markup=False, emoji=False, highlight=False, width=max(console.width, 110))
    if findings.answer:
        console.print(f"{findings.answer}\n", soft_wrap=True)
    console.print(findings.title, style="bold")
    console.print("\n".join(findings.setup))
    for part in findings.parts:
        if part.table:
            (first, *others), *rows = part.table
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            table.add_column(first, overflow="fold")
            for heading in others:
                table.add_column(heading, justify="right", overflow="fold")
            for row in rows:
                table.add_row(*row)
            wide.print(table)
        if part.notes:
            console.print("\n" * (not part.table) + "\n\n".join(part.notes))
    if findings.configuration:
        console.print(f"\n{findings.configuration}", soft_wrap=True)
