"""`status` as text. It is plain, so that a user's words cannot act as markup."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from rich.cells import cell_len

from stream_agent.engine.explain import duration
from stream_agent.policies.spaces import Arm

if TYPE_CHECKING:
    from stream_agent.admin.status import Status

Summary: TypeAlias = dict[str, Any]

_EXPERIMENT_ROWS = 40
_DETAIL_ROWS = 20


def status_lines(status: "Status", now: int, everything: bool, *, in_detail: bool) -> Iterator[str]:
    """A row for each experiment, then the pins and pauses, then `in_detail` its arms or cells."""
    # Where rows must be left out, those of an incident stay.
    names = sorted(
        status.experiments, key=lambda name: (not status.is_overruled(name), name in status.retired)
    )
    shown = {
        n: status.summary(n) for n in sorted(names[: None if everything else _EXPERIMENT_ROWS])
    }
    yield _headline(status)
    if not shown:
        return
    yield ""
    header = "EXPERIMENT", "STEP", "PLAYING", "BEST", "MEAN [LOW, HIGH]", "VERDICT", "REWARDS"
    rows = [_overview(name, summary, now) for name, summary in shown.items()]
    yield from _table((*header, "LAST REWARD"), rows)
    if hidden := len(names) - len(shown):
        overruled = sum(status.is_overruled(name) for name in names if name not in shown)
        yield (
            f"... and {hidden:,} more, {overruled or 'none'} of them pinned or paused. "
            "Give a name or a pattern, or --all."
        )
    if orders := [line for name, each in shown.items() for line in _orders(name, each, now)]:
        yield from ["", *orders]
    for summary in shown.values() if in_detail else ():
        yield from ["", *_detail(summary, everything)]


def describe_arm(arm: Arm) -> str:
    """An arm as `pin` takes it."""
    if isinstance(arm, str):
        return _printable(arm)
    return ",".join(f"{_printable(name)}={value:.7g}" for name, value in arm.items())


def _headline(status: "Status") -> str:
    experiments = counted(len(status.experiments), "experiment")
    if status.workers:
        return f"{status.app_id}: {experiments}, {counted(status.workers, 'worker')}"
    return f"{status.app_id}: {experiments}. NO WORKER IS RUNNING; this is the last stored state."


def _overview(name: str, summary: Summary, now: int) -> list[str]:
    playing, best, heard = summary["playing"], summary["best"], summary["last_reward_time"]
    if "arms" in summary:
        estimate = summary["arms"].get(best)
        verdict = f"{summary['winner']} wins" if summary["winner"] else "undecided"
    else:
        estimate, verdict = _leaf_holding(best, summary["leaves"]), "-"
    if summary["retired"]:
        playing = "(retired)"
    elif playing is not None:
        playing = f"{describe_arm(playing)} ({summary['reason']})"
    return [
        name,
        f"{summary['step']:,}",
        playing or "-",
        describe_arm(best),
        _interval(estimate),
        verdict,
        f"{summary['rewards']:,}",
        _ago(heard, now) if heard else "never",
    ]


def _leaf_holding(setting: dict[str, float], leaves: list[Summary]) -> Summary | None:
    holding = (
        leaf
        for leaf in leaves
        if all(low <= setting[name] <= high for name, (low, high) in leaf["cell"].items())
    )
    return max(holding, key=lambda leaf: leaf["pulls"], default=None)


def _orders(name: str, summary: Summary, now: int) -> Iterator[str]:
    orders = [("pinned", summary["pin"])] if summary["pin"] else []
    for verb, order in orders + [("paused", each) for each in summary["paused"].values()]:
        line = f"{name}: {describe_arm(order['arm'])} {verb} {_ago(order['since'], now)}"
        if order["by"]:
            line += f" by {_printable(order['by'])}"
        if order["until"]:
            left = _seconds_until(order["until"], now)
            line += f", {duration(round(left))} left" if left > 0 else ", time is up"
        yield line + (f": {_printable(order['why'])}" if order["why"] else "")


def _detail(summary: Summary, everything: bool) -> Iterator[str]:
    counts = ", ".join(f"{summary[key]:,} {key}" for key in ("late", "duplicates", "missing"))
    yield (
        f"{summary['policy']}, to {summary['goal']} the reward; "
        f"{counted(summary['open_steps'], 'open step')}; {counts}"
    )
    yield ""
    if "arms" in summary:
        title, estimates = "ARM", [each | {"arm": arm} for arm, each in summary["arms"].items()]
    else:
        title, estimates = "SETTING", summary["leaves"]
    estimates = sorted(estimates, key=lambda each: -each["pulls"])
    recent = ["RECENT"] if "arms" in summary else []
    rows = [
        [
            describe_arm(each["arm"]),
            f"{each['pulls']:,}",
            _interval(each),
            *([_recent(each)] if recent else []),
            _note(each, summary),
        ]
        for each in estimates[: None if everything else _DETAIL_ROWS]
    ]
    yield from _table((title, "PULLS", "MEAN [LOW, HIGH]", *recent, ""), rows)
    if hidden := len(estimates) - len(rows):
        yield f"... and {hidden:,} more with fewer pulls. --all shows them."


def _note(estimate: Summary, summary: Summary) -> str:
    arm, pin = estimate["arm"], summary["pin"]
    notes = {
        "best": arm == summary["best"],
        "pinned": pin and arm == pin["arm"],
        "paused": isinstance(arm, str) and arm in summary["paused"],
        "eliminated": estimate.get("eliminated"),
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _recent(arm: Summary) -> str:
    return "-" if arm["recent_reward"] is None else _number(arm["recent_reward"])


def _interval(estimate: Summary | None) -> str:
    if estimate is None or estimate["mean"] is None:
        return "-"
    mean, low, high = (_number(estimate[key]) for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that never wrap, so that each row stays one line for grep."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, *rows:
        cells = zip(row, widths, strict=True)
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip()


def _ago(time: str, now: int) -> str:
    return f"{duration(max(0, round(-_seconds_until(time, now))))} ago"


def _seconds_until(time: str, now: int) -> float:
    return datetime.fromisoformat(time).timestamp() - now / 1000


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
