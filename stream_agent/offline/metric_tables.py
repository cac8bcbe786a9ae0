"""A summary's metrics, constraints and budgets as tables of text, for a report and for `status`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from stream_agent.protocol.names import printable

Rows: TypeAlias = list[list[str]]


def tables(summary: dict[str, Any], arms: Sequence[str]) -> list[Rows]:
    """Each has its header first."""
    if not (metrics := summary.get("metrics")):
        return []
    overall = [["Metric", "Recent", "Mean", "Baseline", "Change from baseline", "Values"]]
    for name, each in metrics.items():
        means = [figure(each[key]) for key in ("recent", "mean", "baseline")]
        overall.append([name, *means, _interval(each["change"], "+"), f"{each['count']:,}"])
    limits = [["Limit", "Now", "Allowed", ""]]
    for each in summary["budgets"]:
        used = f" ({each['spent'] / each['most']:.0%})" if each["most"] else ""
        now = figure(each["spent"]) + used
        limits.append([printable(each["text"]), now, figure(each["most"]), "binds" * each["binds"]])
    for each in summary["constraints"]:
        values = figure(each["value"]), figure(each["limit"])
        limits.append([printable(each["text"]), *values, "binds" * each["binds"]])
    return [overall, arm_table(summary["arms"], arms), *[limits] * (len(limits) > 1)]


def arm_table(by_arm: dict[str, Any], arms: Sequence[str]) -> Rows:
    first = by_arm[arms[0]]["metrics"]
    tails = [(name, key) for name, each in first.items() for key in each if key[1:2].isdigit()]
    rows = [["Arm", *first, *(f"{key}({name})" for name, key in tails), "Breaks"]]
    for arm in arms:
        own, breaks = by_arm[arm]["metrics"], printable("; ".join(by_arm[arm]["breaks"]))
        quantiles = [figure(own[name][key]) for name, key in tails]
        rows.append([printable(arm), *map(_interval, own.values()), *quantiles, breaks])
    return rows


def figure(value: float | None, sign: str = "") -> str:
    """Three digits, and no exponent for a small price.

    >>> figure(0.0000292), figure(4800), figure(-0.5, "+")
    ('0.0000292', '4,800', '-0.5')
    """
    if value is None:
        return "-"
    if 1e-9 <= abs(value) < 1e-4:
        return f"{float(f'{value:.3g}'):{sign}.12f}".rstrip("0")
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e15 else f"{value:{sign}z.3g}"


def _interval(found: dict[str, Any] | None, sign: str = "") -> str:
    if found is None or found["mean"] is None:
        return "-"
    return "{} [{}, {}]".format(*(figure(found[key], sign) for key in ("mean", "low", "high")))
