"""The demo's live view of what is being learned."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

_QUESTIONS = {
    "airport": "Which airport is the most punctual in the long run?",
    "airport-now": "Which airport is the most punctual right now?",
    "price": "Which price earns the most?",
}
_BAR_WIDTH = 24
_BANDS = 24
_BLOCKS = " ▁▂▃▄▅▆▇█"


def render(summaries: Mapping[str, dict[str, Any]], truths: Mapping[str, str]) -> RenderableType:
    parts: list[RenderableType] = []
    for name, question in _QUESTIONS.items():
        if (summary := summaries.get(name)) and summary["rewards"]:
            best = summary["best"] if "arms" in summary else f"{summary['best']['price']:.2f}"
            parts += [
                Text.assemble("\n", (question, "bold"), f" ({summary['policy']})"),
                _arms(summary) if "arms" in summary else _prices(summary),
                Text(
                    f"  {summary['rewards']:,} rewards, mean {summary['mean_reward']:.3f}; "
                    f"best so far {best}{' (the winner)' if summary.get('winner') else ''}"
                ),
                Text(f"  In hindsight, {truths[name]}", "dim"),
            ]
    return Group(*parts)


def _arms(summary: dict[str, Any]) -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for name, arm in summary["arms"].items():
        share = arm["decisions"] / summary["step"]
        bar = Text(
            f"{'█' * round(share * _BAR_WIDTH):·<{_BAR_WIDTH}}", _style(name == summary["best"])
        )
        mean = "" if arm["mean"] is None else f"mean {arm['mean']:.3f}"
        table.add_row(
            name, bar, f"{share:4.0%}", mean, Text(f"[{arm['low']:.3f}, {arm['high']:.3f}]")
        )
    return table


def _prices(summary: dict[str, Any]) -> Text:
    """How often each band of prices was played."""
    cells = [leaf["cell"]["price"] for leaf in summary["leaves"]]
    low, high = min(cell[0] for cell in cells), max(cell[1] for cell in cells)
    pulls = [0] * _BANDS
    for leaf in summary["leaves"]:
        band = int((leaf["arm"]["price"] - low) / (high - low) * _BANDS)
        pulls[min(band, _BANDS - 1)] += leaf["pulls"]
    most = max(1, *pulls)
    blocks = "".join(_BLOCKS[-(-count * (len(_BLOCKS) - 1) // most)] for count in pulls)
    tree = f"  tree of {summary['nodes']} nodes, depth {summary['depth']}"
    return Text.assemble(f"  prices tried  {low:g} ", (blocks, _style(True)), f" {high:g}", tree)


def _style(is_best: bool) -> str:
    return "green" if is_best else "blue"
