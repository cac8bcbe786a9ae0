"""The demo's live view of what is being learned."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from stream_agent.local.traffic import AGENT, Gateways, Race, Worlds
from stream_agent.protocol.names import counted

Summary = dict[str, Any]

_BAR_WIDTH = 12
_BANDS = 24
_MOMENTS = 56
_BLOCKS = " ▁▂▃▄▅▆▇█"


def render(summaries: Mapping[str, Summary], worlds: Worlds) -> RenderableType:
    return Group(*_parts({k: v for k, v in summaries.items() if v["rewards"]}, worlds))


def _parts(summaries: Mapping[str, Summary], worlds: Worlds) -> Iterator[RenderableType]:
    if summary := summaries.get("gateway"):
        yield _title("Which gateway approves a payment?", "simulated", summary)
        yield _side_by_side(summary, worlds.gateway.race)
        yield from _outage(worlds.gateway)
    if summary := summaries.get("airport"):
        yield _title("Which airport is on time?", f"real, {worlds.airport.time[:10]}", summary)
        yield _side_by_side(summary, worlds.airport.race)
    if summary := summaries.get("price"):
        yield _title("Which price earns the most?", "simulated", summary)
        yield _prices(summary)
        best = summary["best"]["price"]
        yield Text(f"  best so far {best:.2f}; in hindsight, {worlds.price.truth}")


def _title(question: str, kind: str, summary: Summary) -> Text:
    counts = f"{counted(summary['rewards'], 'reward')}, mean {summary['mean_reward']:.3f}"
    return Text.assemble("\n", (question, "bold"), (f" ({kind}; {counts})", "dim"))


def _side_by_side(summary: Summary, race: Race) -> Table:
    """The weights now, beside how the agent and its rivals have fared on the same requests."""
    weights, standings = (Table.grid(padding=(0, 1)) for _ in range(2))
    weights.add_column(min_width=8)
    weights.add_row("", Text("weights now", "dim"))
    for name, arm in summary["arms"].items():
        weight = summary["weights"][name]
        bar = f"{'█' * round(weight * _BAR_WIDTH):·<{_BAR_WIDTH}}"
        note = Text("down" if arm["down"] else "    ", "bold red")
        weights.add_row(name, Text(bar, _style(name == summary["best"])), f"{weight:4.0%}", note)
    for name, successes in race.successes.most_common():
        rate = successes / max(1, race.requests)
        standings.add_row(f"{rate:6.1%}", name, style="bold" if name == AGENT else "")
    both = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    both.add_row(weights, standings)
    return both


def _outage(gateways: Gateways) -> Iterator[Text]:
    """The best gateway's share of the traffic over time, above the stretch in which it failed."""
    width = -(-gateways.length // _MOMENTS)
    moments = [gateways.ticks[at : at + width] for at in range(0, len(gateways.ticks), width)]
    shares = (fmean(share for share, _ in moment) for moment in moments)
    blocks = "".join(_BLOCKS[round(share * (len(_BLOCKS) - 1))] for share in shares)
    failing = "".join("x" if any(down for _, down in moment) else " " for moment in moments)
    yield Text.assemble(f"  {gateways.BEST}'s traffic  ", (blocks, _style(True)))
    yield Text.assemble(f"  {gateways.BEST}'s outage   ", (failing.rstrip(), "red"))


def _prices(summary: Summary) -> Text:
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
