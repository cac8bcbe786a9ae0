"""How much to probe each arm for effects that the model does not believe in yet.

The model's priors take most features to make no difference. By them, an arm that is poor on average
is poor everywhere, and it would never get the trials that show otherwise. So here each region,
which is a category's value or a range of a number, is judged by its own trials alone. Few of them
leave much to gain, and good ones still more.
"""

from typing import NamedTuple

import numpy as np

from stream_agent.policies.split.context.bins import Bins
from stream_agent.policies.split.context.effects import FeatureEffects, Levels
from stream_agent.policies.split.context.term import Term
from stream_agent.stats.arrays import Floats, Ints

_CONTEXTS = 128

_RANGES = 3
"""A number's bins are judged in so many regions, since neighbours tend to be alike."""

_LOGISTIC = 1.7
"""A normal distribution is nearly a logistic one, whose scale is its deviation over this."""

_THRIFT = 1.2
"""At 1, probes would cost as much as they may gain. Above it, faint hopes get less than that."""

_MOST = 0.2
"""Arms that are close to the leader get more than this anyway, and by steadier rules."""


class Survey(NamedTuple):
    """For each arm, over recent requests."""

    probes: Floats
    """Its odds against the leader: what it may gain in one region, over what it loses."""
    leads: Floats
    """How far it is ahead where it is best."""


def survey(effects: FeatureEffects, levels: Levels) -> Survey:
    columns = effects.columns(effects.sample.contexts[-_CONTEXTS:])
    if not columns.contexts:
        return Survey(*np.zeros((2, len(effects.arms))))
    drops, noises = effects.drops(columns), effects.scatter.noise().variances
    believed = levels.means + effects.usual(columns) - drops
    gaps = believed.max(1, keepdims=True) - believed
    # There is nothing to gain where an arm leads already, and an outage has probes of its own.
    open_gaps = np.where((gaps > 0) & (drops == 0), gaps, np.inf)
    gains = np.zeros(len(effects.arms))
    for term in effects.singles:
        bins = effects.bins.get(term.features[0])
        gains = np.maximum(gains, _gains(term, bins, term.find(columns), open_gaps, noises))
    odds: Floats = np.minimum(_MOST, (gains / (gains + gaps.mean(0) + 1e-12)) ** _THRIFT)
    # However many arms there are, together they spend no more than the most hopeful one may gain.
    odds *= gains.max() / (gains.sum() + 1e-12)
    margins = np.sort(gaps, 1)[:, :2].sum(1)
    return Survey(odds, margins.dot(gaps == 0) / np.maximum((gaps == 0).sum(0), 1))


def _gains(term: Term, bins: Bins | None, rows: Ints, gaps: Floats, noises: Floats) -> Floats:
    """For each arm, the expected gain from knowing its most promising region, over all requests."""
    regions = np.arange(len(term.counts))
    if bins:
        regions[1:] = [1 + int(key) * _RANGES // len(bins.shares) for key in term.rows]
    errors = term.sums - term.counts * term.effects * term.matters
    errors -= term.counts * (errors.sum(0) / np.maximum(term.counts.sum(0), 1e-9))
    own = regions[rows]
    trials = _summed(regions, term.counts)[own] + 1
    scales = np.sqrt(noises / trials) / _LOGISTIC
    excess = scales * np.logaddexp(0, (_summed(regions, errors)[own] / trials - gaps) / scales)
    # Nothing can be learned of region 0, which holds the missing and unknown values.
    shares = np.bincount(regions, term.shares())[own] * (own > 0) / np.bincount(own)[own]
    gains: Floats = _summed(own, excess * shares[:, None]).max(0)
    return gains


def _summed(regions: Ints, table: Floats) -> Floats:
    sums = np.zeros((regions.max() + 1, table.shape[1]))
    np.add.at(sums, regions, table)
    return sums
