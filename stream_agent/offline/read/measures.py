"""A log with several metrics, as one log for each measure, by the rules of a live experiment."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from stream_agent.engine.metrics.goal import NEARLY_ALL, OBJECTIVE, Goal
from stream_agent.offline.read.rows import Column, Log
from stream_agent.stats.arrays import Floats


def measure_logs(
    log: Log, weights: Column, goal: Goal, baseline: Mapping[str, float]
) -> Iterator[tuple[str, Log, Column]]:
    """Each measure that some trial has, with those rows and their weights."""
    counts = {name: _counts(log, values) for name, values in log.metrics.items()}
    columns = {
        m: (counts[m], log.metrics[m], log.metrics.get(f"{m}²"))
        for m in counts
        if m in goal.metrics
    }
    if goal.terms.keys() <= columns.keys():
        terms = np.array([factor * log.metrics[name] for name, factor in goal.terms.items()])
        fewest = np.min([counts[name] for name in goal.terms], axis=0)
        is_added = np.array([counts[name] == 0 for name in goal.terms]) & ~np.isnan(terms)
        added = np.where(is_added, terms, 0).sum(0)
        totals = np.where(is_added.any(0), added, terms.sum(0) + fewest * goal.constant)
        (first, factor), *_ = goal.terms.items()
        squares = None if goal.is_sum or goal.constant else columns[first][2]
        columns[OBJECTIVE] = fewest, totals, None if squares is None else factor**2 * squares
    for each in goal.quantiles:
        if each.metric in columns:
            values = np.where(counts[each.metric] == 1, log.metrics[each.metric], np.nan)
            shares = np.array([baseline.get(arm, 0.0) for arm in log.arms])[log.picks]
            limit = each.limit(_quantile(values, weights * shares, each.quantile or 0.5))
            beyond = np.where(np.isnan(values), np.nan, each.sign * values > each.sign * limit)
            columns[each.measure] = counts[each.metric], beyond, None
    for name, (trials, totals, squares) in columns.items():
        if trials[rows := ~np.isnan(totals)].any():
            whole = replace(log, counts=trials, totals=totals, metrics={})
            if log.squares is not None:
                tallied = np.nan if squares is None else squares
                whole = replace(whole, squares=np.where(trials == 1, totals**2, tallied))
            yield name, whole.part(rows), weights[rows]


def _counts(log: Log, values: Floats) -> Column:
    """An amendment counts as a value of its own, unless every trial has one to add it to."""
    is_prompt = log.counts[~np.isnan(values)].sum(dtype=np.float64) > NEARLY_ALL * log.trials
    return log.counts if is_prompt else np.maximum(1, log.counts)


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ends = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(ends, share * ends[-1])]]) if len(ends) else 0.0
