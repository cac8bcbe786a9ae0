"""The search as a user sees it: a tree, with an estimate on each leaf."""

import math
from collections.abc import Iterable

from stream_agent.policies.base import Leaf, TreeReport
from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.knowledge import Knowledge
from stream_agent.policies.hct_auto.rounds import SiteRun
from stream_agent.policies.spaces import Box


def tree_report(box: Box, known: Knowledge, open_runs: Iterable[SiteRun]) -> TreeReport:
    """Each leaf's mean is the fitted curve, raised to the level that the rewards have averaged.

    So leaves can be compared with each other though they were played at different times.
    """
    sites = known.sites
    pulls = [site.pulls for site in sites]
    totals = [site.total for site in sites]
    for run in open_runs:
        pulls[run.site] += run.pulls
        totals[run.site] += run.total
    count = max(1, sum(pulls))
    gained = sum(site.gain * steps for site, steps in zip(sites, pulls, strict=True))
    level = (sum(totals) - gained) / count

    least, most = (0.0, 1.0) if box.bounded else (-math.inf, math.inf)
    leaves = []
    used = [index for index, site in enumerate(sites) if not site.retired]
    for place, low, high, depth in cube.cells([sites[index].point for index in used]):
        index = used[place]
        site = sites[index]
        if site.variance is None or not pulls[index]:
            mean, margin = totals[index] / max(1, pulls[index]), math.inf
        else:
            mean = level + site.gain
            margin = 2 * math.sqrt(site.variance + known.noise.variance / count)
        mean = min(most, max(least, mean))
        starts, ends = box.at(low), box.at(high)
        leaves.append(
            Leaf(
                pulls=pulls[index],
                mean=mean if pulls[index] else None,
                low=max(least, mean - margin),
                high=min(most, mean + margin),
                arm=box.at(site.point),
                cell={name: (starts[name], ends[name]) for name in starts},
                depth=depth,
            )
        )
    depth, gain = max(leaf.depth for leaf in leaves), _gain(known, most)
    return TreeReport(nodes=2 * len(leaves) - 1, depth=depth, leaves=leaves, gain=gain)


def _gain(known: Knowledge, most: float) -> tuple[float, float, float] | None:
    if known.start is None or known.is_start_stale:
        return None
    if (start := known.sites[known.start]).variance is None:
        return None
    gain = known.sites[known.leader].gain - start.gain
    margin = 2 * math.sqrt(start.variance)
    return gain, max(-most, gain - margin), min(most, gain + margin)
