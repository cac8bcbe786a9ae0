"""Takes over what the first version of `split` stored.

It had one Kalman filter over all arms. Each arm's level, its variance, its outage and its slope go
on as they were, and so do the trials that were waiting. The sizes of swings are fitted anew.
"""

from copy import deepcopy
from typing import Any

import numpy as np
from msgspec import convert

from stream_agent.policies.doubles import unpack
from stream_agent.policies.split.inbox import Inbox
from stream_agent.policies.split.model.changes import Hypothesis, possible
from stream_agent.policies.split.model.model import LevelModel
from stream_agent.policies.split.model.scale import Reading, Readings, Span, put
from stream_agent.policies.split.strata import Strata

_PARTS, _COMMON_PARTS, _MOST_JOINT_ARMS = 4, 3, 24


def upgraded(stored: list[Any], zero: float) -> tuple[LevelModel, Inbox, Strata, Readings]:
    """The last is each arm's sums over the whole run."""
    old, (sums, *_), waiting, strata, trials, steps = stored
    lifetime = {name: Reading(*each[:3]) for name, each in sums.items() if each[0]}
    model = LevelModel(Span(zero, zero, zero).around(lifetime.values()))
    model.trials, model.steps, model.spent = trials, steps, steps
    if old and (width := model.span.width):
        arms, model.readings = old[0], old[4]
        for (name, arm), (level, variance) in zip(arms.items(), _levels(old), strict=True):
            if name in lifetime:
                model.recall(name, lifetime[name])
                new, (chance, mean, spread) = model.arms[name], arm[0][0]
                new.course.lasting = (level - model.span.low) / width
                new.course.ll = variance / (width * new.unit(new.course.lasting, 0.01)) ** 2
                mean = possible((mean - model.span.low) / width)
                new.changes.spell = Hypothesis(chance, mean, spread / width**2)
                new.has_failed, new.limit.ramp = chance > 0.9, 1.0
                new.slope.value, new.share = arm[1][0] / width, arm[1][1]
                new.slope.spread = arm[1][3] * (width * new.unit(new.level, 0.01)) ** 2
                new.slope.fall = new.slope.value * new.slope.spread
                new.slope.doubt = new.slope.spread * new.unit(new.level, 0.01) ** 2
    clock, ready, history, lag, *_, cohorts, _ = waiting
    inbox = Inbox(clock, clock, lag=lag, past=deepcopy(lifetime))
    for kept, readings in (inbox.history, history), (inbox.ready, ready):
        for name, reading in readings.items():
            put(kept, name, *reading[:3])
    for _, readings in cohorts:
        for name, reading in readings.items():
            put(inbox.ready, name, *reading[:3])
    return model, inbox, convert(strata, Strata), lifetime


def _levels(old: list[Any]) -> list[tuple[float, float]]:
    """Each arm's mean and variance: those of the sum of its own parts and the common ones."""
    arms, (estimates, covariances) = len(old[0]), old[6]
    is_joint = arms <= _MOST_JOINT_ARMS
    groups, members = (1, arms) if is_joint else (arms, 1)
    parts = np.hstack(
        [np.repeat(np.eye(members), _PARTS, 1), np.ones((members, _COMMON_PARTS * is_joint))]
    )
    rows, columns = np.triu_indices(parts.shape[1])
    pairs = parts[:, rows] * parts[:, columns] * np.where(rows == columns, 1, 2)
    means = unpack(estimates, groups, parts.shape[1], -1)[:, :, 0] @ parts.T
    variances = np.abs(unpack(covariances, groups, -1) @ pairs.T)
    return list(zip(means.ravel().tolist(), variances.ravel().tolist(), strict=True))
