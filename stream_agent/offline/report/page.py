"""Writes findings as one HTML page that needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import cast

from matplotlib import rc_context

from stream_agent.errors import UserError
from stream_agent.offline.findings import Findings, Part, Review
from stream_agent.offline.report import arms, context, parameters, results, totals
from stream_agent.offline.report.style import SETTINGS, Plot
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.policies.spaces import Box

_FIRST_SEED = "The plots of traffic, intervals, the measured gain and the tree show the first seed."
_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: white;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.answer { font-size: 1.25rem; background: #eaf2fb; border-left: .3rem solid #0b5cad;
          padding: .8rem 1rem }
h2 { margin: 2.5rem 0 0 }
img { width: 100% }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .9rem; text-align: right; border-bottom: 1px solid #d9dee3 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
pre { background: #f3f5f7; padding: 1rem; overflow-x: auto }
"""


def write_report(findings: Findings, page: Path | None, folder: Path | None) -> None:
    """Write the page, and each plot as a PNG file in the folder; either may be left out."""
    with rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        plots = list(_plots(findings))
        try:
            if page:
                page.write_text(_page(findings, plots), encoding="utf-8")
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                for plot in plots:
                    plot.figure.savefig(folder / f"{plot.name}.png", dpi=130)
        except OSError as error:
            raise UserError(f"cannot write {error.filename or page}: {error.strerror}") from None


def _plots(findings: Findings) -> Iterator[Plot]:
    if isinstance(findings, Review):
        yield from results.plots(findings)
    elif isinstance(findings, Comparison):
        if findings.regret:
            yield totals.regret(findings)
        if not isinstance(world := findings.world, ArmsWorld):
            yield from parameters.plots(findings, cast(Box, world.space))
            return
        yield totals.gain(findings)
        if world.contexts:
            yield context.traffic(findings.runs[0], world)
        elif findings.row_name == "step":
            yield from arms.plots(findings, world)
            if any(run.weights is not None for run in findings.runs):
                yield totals.measured_gain(findings)


def _page(findings: Findings, plots: list[Plot]) -> str:
    has_seeds = isinstance(findings, Comparison) and findings.regret
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{_element('title', findings.title)}<style>{_CSS}</style>",
            _element("h1", findings.title),
            f'<p class="answer">{escape(findings.answer)}</p>' * bool(findings.answer),
            _element("p", " ".join(findings.setup)),
            *map(_part, findings.parts),
            _element("p", _FIRST_SEED) if has_seeds else "",
            _element("pre", findings.configuration) if findings.configuration else "",
            *map(_section, plots),
            "</html>\n",
        ]
    )


def _part(part: Part) -> str:
    rows = "".join(_row("td" if place else "th", row) for place, row in enumerate(part.table))
    return f"<table>{rows}</table>" * bool(rows) + "".join(_element("p", n) for n in part.notes)


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"


def _section(plot: Plot) -> str:
    image = io.BytesIO()
    plot.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f"{_element('h2', plot.heading)}{_element('p', plot.caption)}"
        f'<img alt="{escape(plot.heading)}" src="{source}">'
    )
