"""From a policy's model to the one that servers play: the rollout, the baseline and the guards.

A share guard holds over all traffic, not within each context. An arm above its maximum pays a price
on its score, so it keeps the requests for which it leads most, and the rest go to their next best
arm. An arm below its minimum gets a bonus. Both are found on the policy's sample of contexts.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import msgpack

from stream_agent.engine.spec import GuardSpec, Spec
from stream_agent.engine.split import allocation
from stream_agent.policies.spaces import Context
from stream_agent.policies.split.context.bulk import Scores, Tables
from stream_agent.policies.weights import Split
from stream_agent.protocol.rule import Model
from stream_agent.stats.arrays import Floats

Steered: TypeAlias = tuple[Tables | None, Tables | None]
"""What a full rollout would play, and what is played. Shadow mode and a pin play no model."""

_SHARED_BY = 20
_ROUNDS = 4
_CLOSE = 0.001
_MOST_HALVINGS = 30


def checked_model(model: dict[str, Any], arms: Sequence[str]) -> Tables:
    """Raises an exception unless the model can be published, and gives these arms their shares."""
    msgpack.encode(model)
    chances = Model(model).probabilities({})
    if chances.keys() != set(arms) or not all(chance >= 0 for chance in chances.values()):
        raise ValueError("its model does not give each eligible arm a probability")
    return Tables(model)


class Steering:
    """Prices take milliseconds to find, so requested steps share them for a few requests."""

    def __init__(self) -> None:
        self._steered: Steered = None, None
        self._made_for: tuple[object, ...] = ()
        self._uses = 0

    def steer(self, proposal: Split, spec: Spec, rollout: float) -> Steered:
        if (tables := proposal.tables) is None:
            return None, None
        purpose = tables.model["arms"], spec.guard, spec.baseline_weights, rollout
        is_costly = spec.step.on_request and spec.guard.bounds_shares
        self._uses += 1
        if not (is_costly and purpose == self._made_for and self._uses < _SHARED_BY):
            full = _steer(tables, proposal.contexts, spec.guard, spec.baseline_weights, 1.0)
            played = full if rollout == 1 else None
            if 0 < rollout < 1:
                played = _steer(
                    tables, proposal.contexts, spec.guard, spec.baseline_weights, rollout
                )
            self._steered, self._made_for, self._uses = (full, played), purpose, 0
        return self._steered


def _steer(
    tables: Tables,
    contexts: Sequence[Context],
    guard: GuardSpec,
    baseline: Mapping[str, float],
    rollout: float,
) -> Tables:
    arms = tables.model["arms"]
    rest = (1 - rollout) * np.array([*allocation.scaled(baseline, arms).values()])
    if not guard.bounds_shares:
        return tables if rollout == 1 else tables.changed(share=rollout, fixed=rest.tolist())

    scores = Scores(tables, contexts or [{}])
    least, most = (np.array([guard.shares(arm) for arm in arms]).T - rest) / rollout
    bonuses = _bonuses(scores, least, most)
    steered = scores.steered(bonuses).mean(1)
    # Prices cannot hold back the baseline, nor the floors. What they leave is mended in every
    # context alike, by giving the model less of the traffic.
    shares = dict(zip(arms, (rollout * steered + rest).tolist(), strict=True))
    allowed = allocation.within(guard, lambda some: allocation.scaled(shares, some), arms)
    targets = np.array([allowed[arm] for arm in arms])
    share = min(rollout, float(np.min(targets / np.maximum(steered, 1e-300))))
    return tables.changed(
        base=(tables.model["base"] + np.append(bonuses, np.zeros(len(arms)))).tolist(),
        share=share,
        fixed=np.maximum(0.0, targets - share * steered).tolist(),
    )


def _bonuses(scores: Scores, least: Floats, most: Floats) -> Floats:
    """What to add to each arm's score so that its share lies within its bounds, arm by arm."""
    bonuses = np.zeros(len(least))
    reach = np.ptp(scores.scores) + 6 * np.sqrt(scores.variances.max())
    for _ in range(_ROUNDS):
        is_settled = True
        for arm in range(len(bonuses)):
            if not (bonuses[arm] or least[arm] > 0 or most[arm] < 1):
                continue
            before, bonuses[arm] = bonuses[arm], 0.0
            share = scores.steered(bonuses)[arm].mean()
            if not least[arm] <= share <= most[arm]:
                target = least[arm] if share < least[arm] else most[arm]
                _seek(scores, bonuses, arm, target, reach + np.ptp(bonuses))
            is_settled &= bonuses[arm] == before
        if is_settled:
            break
    return bonuses


def _seek(scores: Scores, bonuses: Floats, arm: int, target: float, reach: float) -> None:
    """Set one arm's bonus by bisection, since its share only grows with it."""
    low, high = -reach, reach
    for _ in range(_MOST_HALVINGS):
        bonuses[arm] = (low + high) / 2
        excess = scores.steered(bonuses)[arm].mean() - target
        if abs(excess) < _CLOSE * min(1.0, 10 * target):
            return
        low, high = (low, bonuses[arm]) if excess > 0 else (bonuses[arm], high)
