"""From what a policy proposes to what servers play: the rollout, the baseline and the guards."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from stream_agent.engine.spec import GuardSpec

Weights: TypeAlias = dict[str, float]
Proposer: TypeAlias = Callable[[Sequence[str]], Mapping[str, float]]
"""Gives weights that add up to 1 for any of the arms."""

_CRUMB = 1e-12
_FRESH_PROPOSALS = 3


def scaled(weights: Mapping[str, float], arms: Sequence[str]) -> Weights:
    """The weights of these arms, scaled to add up to 1. If they have none, an even split."""
    total = math.fsum(weights.get(arm, 0.0) for arm in arms)
    return {arm: weights.get(arm, 0.0) / total if total else 1 / len(arms) for arm in arms}


def blend(propose: Proposer, baseline: Mapping[str, float], rollout: float) -> Proposer:
    """The policy steers the share `rollout`, and the baseline has the rest."""

    def blended(arms: Sequence[str]) -> Weights:
        steered, rest = propose(arms), scaled(baseline, arms)
        return {arm: rollout * steered[arm] + (1 - rollout) * rest[arm] for arm in arms}

    return blended


def within(guard: GuardSpec, propose: Proposer, arms: Sequence[str]) -> Weights:
    """The proposal for these arms, within their shares. If those are too small, maxima yield."""
    weights = dict(propose(arms))
    if not guard.bounds_shares:
        return weights
    least = {arm: guard.shares(arm)[0] for arm in arms}
    most = {arm: guard.shares(arm)[1] for arm in arms}
    if sum(most.values()) <= 1:
        return scaled(most, arms)
    return _capped(_floored(weights, least), most, propose)


def _floored(weights: Weights, least: Weights) -> Weights:
    """Arms below their minimum are raised to it, at the cost of those that are above theirs."""
    spare = {arm: max(0.0, weight - least[arm]) for arm, weight in weights.items()}
    scale = max(0.0, 1 - sum(least.values())) / (sum(spare.values()) or 1)
    return {arm: least[arm] + scale * spare[arm] for arm in weights}


def _capped(weights: Weights, most: Weights, propose: Proposer) -> Weights:
    """What an arm may not take goes where the proposal would put it if that arm did not exist.

    Scaling the other weights up would hand it to the probes, and so perhaps to an arm that is down.
    """
    proposed: Mapping[str, float] = {}
    for turn in range(len(weights)):
        excess = sum(max(0.0, weight - most[arm]) for arm, weight in weights.items())
        weights = {arm: min(weight, most[arm]) for arm, weight in weights.items()}
        roomy = [arm for arm, weight in weights.items() if weight < most[arm]]
        if excess < _CRUMB or not roomy:
            break
        if turn < _FRESH_PROPOSALS:
            proposed = propose(roomy)
        for arm, share in scaled(proposed, roomy).items():
            weights[arm] += excess * share
    return weights
