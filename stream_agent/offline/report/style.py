"""What the plots have in common."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from msgspec import Struct

from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.runner import Playthrough

INK, GREY = "#1f2933", "#7b8794"
BLUE = "#0b5cad"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = [BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31"]

SETTINGS: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "font.size": 9.5,
    "legend.frameon": False,
    # The browser draws the text, so an arm's name may be in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "stream-agent",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


class Plot(Struct, frozen=True):
    """A figure, with its file name, its heading and how to read it."""

    name: str
    heading: str
    caption: str
    figure: Figure


def panels(rows: int, columns: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, whose rows are each `height` inches."""
    figure = Figure(figsize=(9, 0.5 + rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def step_axis(axes: Axes, steps: int, name: str = "step") -> None:
    axes.set_xlim(0, steps)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel(name)


def narrow_step_axis(axes: Axes, steps: int) -> None:
    """For panels side by side, where there is room to label only the ends."""
    axes.set_xlim(0, steps)
    axes.set_xticks([0, steps], ["0", f"{steps:,}"], horizontalalignment="right")


def short(name: str) -> str:
    """A user's name, cut to fit beside a plot. Long names tend to differ at the end."""
    return name if len(name) <= 28 else f"{name[:16]}…{name[-11:]}"


def learners(comparison: Comparison) -> list[Playthrough]:
    """The runs whose choices are worth a panel."""
    blind = ("uniform", "best-fixed")
    return [run for run in comparison.runs if run.contender.label not in blind] or comparison.runs
