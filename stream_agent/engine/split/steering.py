"""From forecasts to the weights and the model that servers play, within the limits.

Limits hold over all traffic, not within each context, and the baseline's part of it counts too.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.engine.spec import Spec
from stream_agent.engine.split import allocation
from stream_agent.engine.split.blend import blended
from stream_agent.engine.split.prices import Market, Mix, mix, seek_prices
from stream_agent.policies.split.context.bulk import Scores, Tables
from stream_agent.policies.weights import Split, Standing
from stream_agent.protocol.rule import Model
from stream_agent.stats.arrays import Floats

_FLOOR, _ALL_FLOORS, _MOST_PRICED_FLOOR = 0.0025, 0.025, 0.005


class Outlook(NamedTuple):
    """Of one measure: a policy's answer, which has it times `sign`."""

    split: Split
    sign: int = 1
    noise: float = 0.0
    mute: Mapping[str, int] = MappingProxyType({})
    """The arms that have stopped giving values of it, and for how many trials."""

    def standing(self, arm: str) -> Standing:
        split = self.split
        return split.standings.get(arm) or Standing(split.weights.get(arm, 0.0), 0.0)

    def means(self, arms: Iterable[str]) -> Floats:
        """In the measure's own units."""
        known = self.split.expected
        means = [known[arm] if arm in known else self.standing(arm).score for arm in arms]
        return np.multiply(self.sign, means, dtype=np.float64)


class Limit(NamedTuple):
    """The mean of `factors` × a forecast, or else of `factors` alone, is at most `bound`."""

    text: str
    measure: str | None
    factors: Floats
    bound: float
    is_exhausted: bool = False
    """No correction of the bound can do more."""
    quota_of: str | None = None
    less: Floats | float = 0.0
    """What is taken off each arm's use."""


def checked_model(model: dict[str, Any], arms: Sequence[str]) -> Tables:
    """Raises an exception unless the model can be published, and gives these arms their shares."""
    msgpack.encode(model)
    chances = Model(model).probabilities({})
    if chances.keys() != set(arms) or not all(chance >= 0 for chance in chances.values()):
        raise ValueError("its model does not give each eligible arm a probability")
    return Tables(model)


class Steering:
    """For one decision. The objective is the policy's own, or else a sum of `terms`."""

    def __init__(
        self,
        spec: Spec,
        proposal: Split,
        forecasts: Mapping[str, Outlook],
        terms: Mapping[str, float],
        limits: Sequence[Limit],
    ) -> None:
        self._spec, self._proposal, self._terms, self.limits = spec, proposal, terms, limits
        self._forecasts, self.arms = forecasts, list(proposal.weights)
        self._own, self.ceilings = OBJECTIVE in terms, proposal.ceilings

    @property
    def has_model(self) -> bool:
        return any(each.split.tables for each in self._forecasts.values())

    def weights(self, rollout: float) -> tuple[allocation.Weights, Mix]:
        """Those for requests with no context."""
        market = self._levels
        # A quota that is stated replaces what the policy has guessed of that arm's load.
        leader = self.arms[market.worth(market.objective).argmax()]
        has_quota = any(each.quota_of == leader for each in self.limits)
        awaits = any(share > self._proposal.weights[arm] for arm, share in self._dead.items())

        def propose(some: Sequence[str]) -> allocation.Weights:
            is_own = self._own and not (has_quota or awaits) and len(some) == len(self.arms)
            return self._proposal.weights if is_own else self._by_rule(market.objective, some)

        first = self._guarded(propose, rollout)
        mended = self._mix(market, first[:, None], rollout)
        weights = mended.kept * first + mended.weights
        return dict(zip(self.arms, weights.tolist(), strict=True)), mended

    def expected(self) -> dict[str, float]:
        """Of the objective, less any constant."""
        worth = self._levels.worth(self._levels.objective)[:, 0]
        return dict(zip(self.arms, worth.tolist(), strict=True))

    def standings(self, prices: Floats) -> dict[str, Standing]:
        score = self._levels.priced(prices)
        worth, doubts = self._levels.worth(score)[:, 0], self._levels.doubts(score)[:, 0] ** 0.5
        rows = zip(self.arms, worth.tolist(), doubts.tolist(), self._down, strict=True)
        return {arm: Standing(*row) for arm, *row in rows}

    def model(self, rollout: float) -> tuple[Tables, Mix | None]:
        guard, arms = self._spec.guard, self.arms
        baseline = allocation.scaled(self._spec.baseline_weights, arms)
        rest = (1 - rollout) * np.array([*baseline.values()])
        tables = self._proposal.tables
        if tables and self._own and not (self.limits or guard.bounds_shares or self.ceilings):
            fixed = {"share": rollout, "fixed": rest.tolist()}
            return tables if rollout == 1 else tables.changed(**fixed), None

        market, bases = self._by_context
        guarded = self._with_guards(market)
        left = (guarded.bounds - guarded.worth(guarded.uses).mean(2) @ rest) / rollout
        prices = seek_prices(guarded._replace(bounds=left))
        score = guarded.priced(prices)
        chances = market.chances(score)
        # Prices cannot hold back the baseline, nor the floors. What they leave is mended in every
        # context alike, by giving the model less of the traffic.
        steered = chances.mean(1)
        shares = dict(zip(arms, (rollout * steered + rest).tolist(), strict=True))
        for arm, probes in self._dead.items():
            shares[arm] += rollout * probes
        targets = self._guarded(lambda some: allocation.scaled(shares, some), 1.0)
        share = min(rollout, float(np.min(targets / np.maximum(steered, 1e-300))))
        fixed_shares = np.maximum(0.0, targets - share * steered)
        mended = self._mix(market, share * chances + fixed_shares[:, None], rollout)

        worth = market.worth(score)
        parts = [
            (each, factors * forecast.sign * (each.unit or 1.0))
            for forecast, factors in zip(self._forecasts.values(), score, strict=False)
            if (each := forecast.split.tables)
        ]
        base = np.append((score * bases[0]).sum(0), (score * score * bases[1]).sum(0) + 1e-100)
        model = blended(parts, base, market.probes(score, worth.max(0) - worth)).changed(
            share=mended.kept * share, fixed=(mended.kept * fixed_shares + mended.weights).tolist()
        )
        binds = np.maximum(mended.binds, prices[len(prices) - len(self.limits) :] > 0)
        return model, mended._replace(binds=binds)

    def _mix(self, market: Market, chances: Floats, rollout: float) -> Mix:
        worth = float((market.worth(market.objective) * chances).sum(0).mean())
        used, pooled = (market.worth(market.uses) * chances).sum(1).mean(1), market.pooled()
        return mix(pooled, worth, used, lambda score: self._weights_by(score, rollout, pooled))

    def _weights_by(self, score: Floats, rollout: float, market: Market | None = None) -> Floats:
        return self._guarded(lambda some: self._by_rule(score, some, market), rollout)

    def _by_rule(
        self, score: Floats, some: Sequence[str], market: Market | None = None
    ) -> allocation.Weights:
        probes = {arm: self._dead[arm] for arm in some if arm in self._dead}
        if len(probes) == len(some):
            probes = {}
        live, left = [arm for arm in some if arm not in probes], 1 - sum(probes.values())
        chances = (market or self._levels).chances(score, [self._places[arm] for arm in live])
        return dict(zip(live, (left * chances[:, 0]).tolist(), strict=True)) | probes

    def _guarded(self, propose: allocation.Proposer, rollout: float) -> Floats:
        if rollout < 1:
            propose = allocation.blend(propose, self._spec.baseline_weights, rollout)
        weights = allocation.within(self._spec.guard, propose, self.arms)
        return np.array([weights[arm] for arm in self.arms])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {arm: place for place, arm in enumerate(self.arms)}

    @cached_property
    def _down(self) -> list[bool]:
        terms = [self._forecasts[name] for name in self._terms]
        return [any(each.standing(arm).down for each in terms) for arm in self.arms]

    @cached_property
    def _dead(self) -> dict[str, float]:
        """The arms that are down and give no values, with the probes that their policy wants.

        Their forecasts are stale, and they are no way to keep a limit, however cheap they were.
        """
        mute = {arm: n for each in self._forecasts.values() for arm, n in each.mute.items()}
        dead = {
            arm: split.weights.get(arm, 0.0)
            for split in (self._forecasts[name].split for name in self._terms)
            for arm, standing in split.standings.items()
            if standing.down and arm in mute
        }
        for arm in self._needed(dead) if dead else ():
            # So it is found to be back after about as many requests as its probes have failed.
            dead[arm] = max(dead[arm], 1 / mute[arm])
        return {arm: min(share, 1 / len(self.arms)) for arm, share in dead.items()}

    def _needed(self, dead: Container[str]) -> Iterator[str]:
        """The dead arms that would help with a limit which no live arm can keep."""
        is_live = np.array([arm not in dead for arm in self.arms])
        for limit in self.limits:
            if limit.measure and is_live.any():
                uses = limit.factors * self._forecasts[limit.measure].means(self.arms)
                if (least := uses[is_live].min()) > limit.bound:
                    yield from compress(self.arms, uses < least)

    @cached_property
    def _levels(self) -> Market:
        """The last measure is 1 for every request."""
        arms, names = self.arms, [*self._forecasts, None]
        means, variances = np.ones((len(names), len(arms))), np.zeros((len(names), len(arms)))
        for place, (name, forecast) in enumerate(self._forecasts.items()):
            standings = [forecast.standing(arm) for arm in arms]
            is_own = name == OBJECTIVE
            means[place] = [each.score for each in standings] if is_own else forecast.means(arms)
            # An arm that is down is expected to stay so, while its score allows for a return.
            unseen = means[place] - [forecast.sign * each.score for each in standings]
            unseen *= [each.down for each in standings]
            variances[place] = np.square([each.doubt for each in standings]) + unseen * unseen
        objective, uses = np.zeros(means.shape), np.zeros((len(self.limits), *means.shape))
        for name, factor in self._terms.items():
            objective[names.index(name)] = factor
        for use, limit in zip(uses, self.limits, strict=True):
            use[names.index(limit.measure)] = limit.factors
            use[-1] -= limit.less
            if limit.measure and self._dead:  # So that no price draws a model's traffic to them.
                each = (use * means).sum(0)
                use[-1] += np.where([arm in self._dead for arm in arms], each.max() - each, 0.0)
        floor = min(_FLOOR, _ALL_FLOORS / len(arms))
        return Market(
            means[..., None],
            variances[..., None],
            np.array([*(each.noise for each in self._forecasts.values()), 0.0]),
            np.full(len(arms), floor),
            objective,
            uses,
            np.array([each.bound for each in self.limits]),
        )

    @cached_property
    def _by_context(self) -> tuple[Market, Floats]:
        """The market of some recent contexts, and the means and variances that no term holds."""
        levels, splits = self._levels, [each.split for each in self._forecasts.values()]
        contexts = next(each.contexts for each in splits if each.tables) or [{}]
        bases = np.array([levels.means[..., 0], levels.variances[..., 0]])
        means, variances = np.repeat(bases[..., None], len(contexts), axis=3)
        for place, (name, (split, sign, *_)) in enumerate(self._forecasts.items()):
            if tables := split.tables:
                scores, unit = Scores(tables, contexts), sign * (tables.unit or 1.0)
                shift, doubt = np.zeros((2, len(self.arms)))
                if name != OBJECTIVE:
                    # A model holds only gaps, and hopeful ones. What is spent needs true levels.
                    shift, doubt = bases[0, place] - unit * scores.scores.mean(1), bases[1, place]
                means[place] = unit * scores.scores + shift[:, None]
                variances[place] = unit * unit * scores.variances + doubt[:, None]
                own = tables.base.reshape(2, -1)
                bases[:, place] = unit * own[0] + shift, unit * unit * own[1] + doubt
        floors = levels.floors
        if self._own and self._proposal.tables:
            floors = np.array(self._proposal.tables.model["floor"])
            if any(each.measure for each in self.limits):
                # The policy weighs a probe by the objective alone, and knows nothing of its price.
                floors = np.where(self._down, floors, np.minimum(floors, _MOST_PRICED_FLOOR))
        return levels._replace(means=means, variances=variances, floors=floors), bases

    def _with_guards(self, market: Market) -> Market:
        """A share guard or a ceiling is a limit on one arm's requests, and comes first."""
        uses, bounds = [], []
        for place, arm in enumerate(self.arms):
            least, most = self._spec.guard.shares(arm)
            most = min(most, max(least, self.ceilings.get(arm, 1.0)))
            for sign, share in (-1, least), (1, most):
                if 0 < share < 1:
                    uses.append(np.zeros((1, *market.objective.shape)))
                    uses[-1][0, -1, place] = sign
                    bounds.append(sign * share)
        return market._replace(
            uses=np.concatenate([*uses, market.uses]), bounds=np.append(bounds, market.bounds)
        )
