"""Evidence that steers the search, but may be biased. No figure rests on it, and none is kept.

Steps that are still open count with what they are likely to earn. A setting whose results come
later than the others' is so misjudged, until its steps close.

Where probes get a small share, a leader is also compared with those before it, allowing for drift.
Their far greater traffic soon shows a move that was made by luck.
"""

from collections.abc import Sequence
from copy import copy
from statistics import fmean
from typing import NamedTuple

import numpy as np

from stream_agent.policies.base import Preview
from stream_agent.policies.hct_auto.evidence import Comparisons, RoundNoise
from stream_agent.policies.hct_auto.knowledge import Knowledge
from stream_agent.policies.hct_auto.rounds import Role, SiteRun
from stream_agent.stats.arrays import Floats

_FEWEST_PAIRS = 4


class Projection(NamedTuple):
    rows: Floats
    """As those of `Comparisons`."""
    sums: Floats
    """For each site, the steps that its previews are worth and their total."""
    variance: float
    """Of the white noise, from closed and open steps together."""


def outlook(
    known: Knowledge,
    awaited: Sequence[SiteRun],
    previews: Sequence[Preview],
    paired: bool,
    step: int,
) -> Projection | None:
    """None if there is nothing to add to the closed rounds."""
    early, sites = _previewed(known, awaited, previews, paired), len(known.sites)
    since = step - known.memory.age(step)
    reigns = [run for run in known.past if paired and run.start >= since]
    moves = Comparisons.of_round(reigns, known.noise.drift, sites)
    if not moves.count:
        return early
    if early is None:
        return Projection(moves.rows(sites), np.zeros((sites, 2)), known.noise.variance)
    return early._replace(rows=np.vstack([early.rows, moves.rows(sites)]))


def _previewed(
    known: Knowledge, awaited: Sequence[SiteRun], previews: Sequence[Preview], paired: bool
) -> Projection | None:
    """None until the previews are enough to show their own noise."""
    if not previews:
        return None
    runs = {run.ticket: copy(run) for run in awaited if run.ticket >= 0}
    usual = known.usual_count or fmean(each.count for each in previews)
    sums = np.zeros((len(known.sites), 2))
    for each in previews:
        if (run := runs.get(each.ticket)) is None:
            continue
        weight = each.share * each.count / usual
        sums[run.site] += weight, weight * each.mean
        if paired == (each.beside is not None):
            run.pulls += 1
            run.weigh(each.mean - (each.beside or 0.0), weight)

    compared = [run for run in runs.values() if run.weight and run.role is not Role.SETTLE]
    noise = RoundNoise(known.noise.jumps, known.noise.pairs)
    if paired:
        compared = [run for run in compared if run.beside is not None]
        noise.measure_halves(compared)
        comparisons = Comparisons.of_pairs(compared, len(sums))
    else:
        noise.measure_white(compared)
        comparisons = Comparisons.of_round(compared, known.noise.drift, len(sums))
    if noise.pairs < _FEWEST_PAIRS or not noise.variance:
        return None
    return Projection(comparisons.rows(len(sums)), sums, noise.variance)
