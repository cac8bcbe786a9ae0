"""`status` as text."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from stream_agent.cli.context_view import context_detail, context_troubles
from stream_agent.cli.explain import duration
from stream_agent.cli.text import describe_arm, number, percent, shares, table
from stream_agent.offline.metric_tables import figure, tables
from stream_agent.protocol.names import counted, printable

if TYPE_CHECKING:
    from stream_agent.admin.status import Status

Summary: TypeAlias = dict[str, Any]

_EXPERIMENT_ROWS = 40
_DETAIL_ROWS = 20
_WEIGHTS_IN_A_ROW = 3


def status_lines(status: "Status", now: int, everything: bool, *, in_detail: bool) -> Iterator[str]:
    """A row for each experiment, then what is amiss or overruled, then `in_detail` its arms."""

    def rank(name: str) -> tuple[bool, ...]:
        # Where rows must be left out, those of an incident stay.
        return not status.is_set_aside(name), not status.is_overruled(name), name in status.retired

    names = sorted(status.experiments, key=rank)
    shown = {
        n: status.summary(n) for n in sorted(names[: None if everything else _EXPERIMENT_ROWS])
    }
    yield from [_answer(shown), ""] if shown else ()
    yield _headline(status)
    if not shown:
        return
    yield ""
    header = "EXPERIMENT", "STEP", "PLAYING", "BEST", "MEAN [LOW, HIGH]", "VERDICT", "REWARDS"
    rows = [_overview(name, summary, now) for name, summary in shown.items()]
    has_gains = any("weights" in each or each.get("gain") for each in shown.values())
    gains = ["GAIN [LOW, HIGH]"] if has_gains else []
    for row, summary in zip(rows, shown.values(), strict=True) if gains else ():
        row.append(_gain(summary.get("gain")))
    yield from table((*header, "LAST REWARD", *gains), rows)
    if hidden := len(names) - len(shown):
        overruled = sum(status.is_overruled(name) for name in names if name not in shown)
        yield (
            f"... and {hidden:,} more, {overruled or 'none'} of them pinned or paused. "
            "Give a name or a pattern, or --all."
        )
    notes = [
        line
        for name, summary in shown.items()
        for line in (
            *_troubles(name, summary),
            *context_troubles(name, summary),
            *_limits(name, summary),
            *_users(name, summary),
            *_rollout(name, summary),
            *_orders(name, summary, now),
        )
    ]
    yield from ["", *notes] if notes else ()
    for summary in shown.values() if in_detail else ():
        yield from ["", *_detail(summary, everything), *_metrics(summary, everything)]
        yield from context_detail(summary)


def _answer(shown: dict[str, Summary]) -> str:
    """Of several experiments, it is that of the one with the most to say."""

    def rank(name: str) -> list[bool]:
        return [bool(shown[name].get(key)) for key in ("alarms", "winner", "ahead")]

    name = max(shown, key=rank)
    if len(shown) == 1:
        return str(shown[name]["answer"])
    if any(rank(name)):
        return f"{name}: {shown[name]['answer']}"
    return "Keep them running: in none of these experiments is an arm clearly ahead."


def _headline(status: "Status") -> str:
    experiments = counted(len(status.experiments), "experiment")
    if status.workers:
        return f"{status.app_id}: {experiments}, {counted(status.workers, 'worker')}"
    return f"{status.app_id}: {experiments}. NO WORKER IS RUNNING; this is the last stored state."


def _overview(name: str, summary: Summary, now: int) -> list[str]:
    playing, best, heard = summary["playing"], summary["best"], summary["last_reward_time"]
    if "arms" in summary:
        estimate = summary["arms"].get(best)
        verdict = f"{describe_arm(summary['ahead'])} ahead" if summary["ahead"] else "undecided"
        verdict = f"{describe_arm(summary['winner'])} wins" if summary["winner"] else verdict
    else:
        estimate, verdict = _leaf_holding(best, summary["leaves"]), "-"
    if summary["retired"]:
        playing = "(retired)"
    elif summary.get("weights") and summary["reason"] != "pinned":
        playing = shares(summary["weights"], _WEIGHTS_IN_A_ROW)
    elif probe := summary.get("probe"):
        tried = f"{describe_arm(probe['arm'])} on {percent(probe['share'])}"
        playing = f"{describe_arm(playing)} (probing {tried})"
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


def _troubles(name: str, summary: Summary) -> Iterator[str]:
    if summary["set_aside"]:
        yield (
            f"{name}: SET ASIDE, as its policy raised {printable(summary['set_aside'])}. "
            "It keeps its rewards, and plays on as before until the policy works again."
        )
    if fault := summary.get("report_fault"):
        yield f"{name}: no estimates, as its policy raised {printable(fault)} when asked for them"
    for alarm in summary["alarms"][:_WEIGHTS_IN_A_ROW]:
        yield f"{name}: ALARM {alarm['cause']}. {alarm['text']}"
    down = [(arm, each) for arm, each in summary.get("arms", {}).items() if each["down"]]
    for arm, each in down[:_WEIGHTS_IN_A_ROW]:
        weight = percent((summary["weights"] or {}).get(arm, 0))
        yield (
            f"{name}: {describe_arm(arm)} is DOWN: its reward is {_optional(each['current'])} "
            f"now, and it gets {weight} of the traffic"
        )
    if more := len(down[_WEIGHTS_IN_A_ROW:]):
        yield f"{name}: and {counted(more, 'more arm')} down"


def _limits(name: str, summary: Summary) -> Iterator[str]:
    for each in (*summary.get("budgets", ()), *summary.get("constraints", ())):
        if each["binds"]:
            now = figure(each["spent"] if "spent" in each else each["value"])
            yield f"{name}: {printable(each['text'])} binds, at {now} now"


def _users(name: str, summary: Summary) -> Iterator[str]:
    if join := summary.get("join"):
        yield (
            "{name}: {open:,} of {trials:,} trials are open, and {switched:,} users have seen more "
            "than one arm. Events: {matched:,} matched, {late:,} late, {unmatched:,} unmatched."
        ).format(name=name, **join)
        if join["skipped"]:
            yield f"{name}: {join['skipped']:,} exposures were skipped for want of room"


def _metrics(summary: Summary, everything: bool) -> Iterator[str]:
    arms = sorted(summary.get("arms", ()), key=lambda arm: -summary["arms"][arm]["rewards"])
    for header, *rows in tables(summary, arms[: None if everything else _DETAIL_ROWS]):
        # A metric's name keeps its case.
        titles = [each.upper() if each.istitle() or " " in each else each for each in header]
        yield from ["", *table(titles, rows)]


def _rollout(name: str, summary: Summary) -> Iterator[str]:
    if (share := summary.get("rollout", 1)) == 1:
        return
    state = f"the policy steers {percent(share)} of the traffic" if share else "shadow mode"
    if gain := summary["projected_gain"]:
        yield f"{name}: {state}. At full rollout the gain would have been {_gain(gain)} a reward."
    else:
        yield f"{name}: {state}. It cannot tell yet what full rollout would have gained."


def _orders(name: str, summary: Summary, now: int) -> Iterator[str]:
    orders = [("pinned", summary["pin"])] if summary["pin"] else []
    for verb, order in orders + [("paused", each) for each in summary["paused"].values()]:
        line = f"{name}: {describe_arm(order['arm'])} {verb} {_ago(order['since'], now)}"
        if order["by"]:
            line += f" by {printable(order['by'])}"
        if order["until"]:
            left = _seconds_until(order["until"], now)
            line += f", {duration(round(left))} left" if left > 0 else ", time is up"
        yield line + (f": {printable(order['why'])}" if order["why"] else "")


def _detail(summary: Summary, everything: bool) -> Iterator[str]:
    objective = printable(" ".join((summary.get("objective") or "the reward").split()))
    rare = [key for key in ("unplayed", "discarded") if summary[key]]
    counts = ", ".join(
        f"{summary[key]:,} {key}" for key in ("late", "duplicates", "missing", *rare)
    )
    yield (
        f"{summary['policy']}, to {summary['goal']} {objective}; "
        f"{counted(summary['open_steps'], 'open step')}; {counts}"
    )
    if "baseline" in summary:
        yield f"The gain is for each reward, over the baseline: {_baseline(summary)}"
    elif summary.get("gain"):
        yield "The gain is for each reward, of the best setting over the one at the start"
    if trials := summary.get("history_trials"):
        yield f"It has also learned from {counted(trials, 'trial')} of history"
    yield ""
    if "arms" in summary:
        estimates = [each | {"arm": arm} for arm, each in summary["arms"].items()]
    else:
        estimates = summary["leaves"]
    used = "rewards" if "weights" in summary else "pulls"
    estimates = sorted(estimates, key=lambda each: (not each.get("down"), -each[used]))
    columns = _columns(summary)
    rows = [
        [*(cell(each) for cell in columns.values()), _note(each, summary)]
        for each in estimates[: None if everything else _DETAIL_ROWS]
    ]
    yield from table((*columns, ""), rows)
    if hidden := len(estimates) - len(rows):
        yield f"... and {hidden:,} more with fewer {used}. --all shows them."


def _columns(summary: Summary) -> dict[str, Callable[[Summary], str]]:
    """The table of an experiment's arms or cells."""
    columns = {"ARM" if "arms" in summary else "SETTING": lambda each: describe_arm(each["arm"])}
    if "weights" in summary:
        control = summary["control"]
        return columns | {
            "WEIGHT": lambda each: percent((summary["weights"] or {}).get(each["arm"], 0)),
            "NOW": lambda each: _optional(each["current"]),
            "MEAN [LOW, HIGH]": _interval,
            "REWARDS": lambda each: f"{each['rewards']:,}",
            **({f"LIFT OVER {describe_arm(control)}": _lift} if control else {}),
        }
    columns |= {"PULLS": lambda each: f"{each['pulls']:,}", "MEAN [LOW, HIGH]": _interval}
    if "arms" in summary:
        columns["RECENT"] = lambda each: _optional(each["recent_reward"])
    return columns


def _baseline(summary: Summary) -> str:
    weights = summary["baseline"]
    is_even = len(weights) == len(summary["arms"]) and len(set(weights.values())) == 1
    return "an even split" if is_even else shares(weights, _DETAIL_ROWS)


def _gain(gain: Summary | None) -> str:
    if gain is None:
        return "-"
    mean, low, high = ("+" * (gain[k] > 0) + number(gain[k], 3) for k in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def _lift(estimate: Summary) -> str:
    lift = estimate["lift"] or {}
    relative = lift.get("relative")
    percents = " ({mean:+.1%} [{low:+.1%}, {high:+.1%}])".format(**relative) if relative else ""
    return _gain(lift.get("absolute")) + percents


def _note(estimate: Summary, summary: Summary) -> str:
    arm, pin = estimate["arm"], summary["pin"]
    notes = {
        "best": arm == summary["best"],
        "down": estimate.get("down"),
        "pinned": pin and arm == pin["arm"],
        "paused": isinstance(arm, str) and arm in summary["paused"],
        "eliminated": estimate.get("eliminated"),
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _optional(value: float | None) -> str:
    return "-" if value is None else number(value)


def _interval(estimate: Summary | None) -> str:
    if estimate is None or estimate["mean"] is None:
        return "-"
    if estimate["low"] is None:
        return number(estimate["mean"])
    mean, low, high = (number(estimate[key]) for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def _ago(time: str, now: int) -> str:
    return f"{duration(max(0, round(-_seconds_until(time, now))))} ago"


def _seconds_until(time: str, now: int) -> float:
    return datetime.fromisoformat(time).timestamp() - now / 1000
