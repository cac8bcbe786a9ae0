"""What a request's context adds to each arm's level.

    reward = the arm's level now + trends in the numbers + an effect of each feature's value
             + an effect of each pair of values + noise

The levels come from the policy without context, which follows outages and drift of whole arms. Each
part here learns from what the others leave unexplained. An outage for one value is kept apart from
them all, so that nothing has to be unlearned when it ends.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from stream_agent.policies.spaces import Arms, Context
from stream_agent.policies.split.context.arrays import rearranged
from stream_agent.policies.split.context.batch import Batch, Columns, numbers
from stream_agent.policies.split.context.bins import LEAST_VALUES, Bins
from stream_agent.policies.split.context.changes import Expectation, Watch
from stream_agent.policies.split.context.noise import Residuals
from stream_agent.policies.split.context.outage import Outage
from stream_agent.policies.split.context.sample import Sample
from stream_agent.policies.split.context.slopes import Slopes
from stream_agent.policies.split.context.term import Term
from stream_agent.stats.arrays import Floats, Ints, Mask

MOST_VALUES = 1024
"""Of one feature. It is less where many arms and features would make the tables too large."""

_MOST_CELLS = 100_000
_MOST_PAIRS = 15
_MOST_PAIR_VALUES = 256
_ROWS_FOR_IDLE_PAIRS = 200
"""A pair that does not matter yet sees only so much of a batch, which bounds its cost."""

_PAIR_TRIAL = 50_000
"""With more pairs than can be watched, one that has not mattered in so many trials makes way."""

_SAMPLED_VALUES = 5120

_HALF_LIFE_TRIALS, _HALF_LIFE_STEPS = 100_000, 3600
"""Old evidence fades by half in whichever of these takes longer."""

_NO_SLOPES = Slopes.empty(0, 0)
"""Shared, because it is slow to make and experiments without features never use it."""


class Levels(NamedTuple):
    """For each arm, from the policy without context."""

    means: Floats
    variances: Floats
    down: Mask
    doubts: Floats
    """Like `variances`, but without what moves all arms alike."""


class FeatureEffects(Struct):
    """Arms are in sorted order, as are features."""

    arms: list[str] = []
    bins: dict[str, Bins | None] = {}
    """For each number. It has None until enough of its values have come."""
    terms: list[Term] = []
    slopes: Slopes = field(default_factory=lambda: _NO_SLOPES)
    scatter: Residuals = field(default_factory=lambda: Residuals(np.zeros((5, 0))))
    sample: Sample = field(default_factory=Sample)
    outages: list[Outage] = []
    next_pair: int = 0
    unfaded_trials: float = 0.0
    unfaded_steps: float = 0.0

    @property
    def singles(self) -> list[Term]:
        return [term for term in self.terms if len(term.features) == 1]

    @property
    def matters(self) -> bool:
        """Whether anything is known by which the context should change the choice."""
        return bool(self.outages) or self.slopes.matters or any(t.matters for t in self.terms)

    def columns(self, contexts: Sequence[Context]) -> Columns:
        return Columns(contexts, self.bins)

    def fit_space(self, space: Arms) -> bool:
        """Take on these arms and features, and keep what still applies. True if they are new."""
        kinds, arms = dict(sorted(space.features)), sorted(space.names)
        before = {
            name: "number" if name in self.bins else "category"
            for name in (term.features[0] for term in self.singles)
        }
        if before == kinds and arms == self.arms:
            return False
        staying = {name for name, kind in kinds.items() if before.get(name) == kind}
        origins = np.array([self.arms.index(a) if a in self.arms else -1 for a in arms], np.intp)
        self.arms = arms
        self.scatter.sums = rearranged(self.scatter.sums, origins, 1)
        self.outages = [o for o in self.outages if o.arm in arms and o.feature in staying]
        self.sample.contexts = [
            {name: value for name, value in context.items() if name in staying}
            for context in self.sample.contexts
        ]
        bins = {name: self.bins.get(name) for name, kind in kinds.items() if kind == "number"}
        if bins and list(bins) == list(self.bins):
            self.slopes.move_arms(origins)
        else:
            self.slopes = Slopes.empty(len(bins), len(arms))
        self.bins = bins
        kept = {term.features: term for term in self.terms if staying.issuperset(term.features)}
        for term in kept.values():
            term.move_arms(origins)
        self.terms = [kept.get((name,)) or Term.empty((name,), len(arms)) for name in kinds]
        self.terms += [term for term in kept.values() if len(term.features) > 1]
        self._fill_pairs()
        return True

    def usual(self, columns: Columns) -> Floats:
        """What each context adds to each arm, by the parts that matter, and without outages."""
        effects = np.zeros((len(columns.contexts), len(self.arms)))
        if self.slopes.matters:
            effects += self.slopes.effects(columns.ranks())
        for term in self.terms:
            if term.matters:
                effects += term.effects[term.find(columns)]
        return effects

    def drops(self, columns: Columns) -> Floats:
        """What outages take from each context and arm. It is above 0 wherever there is one."""
        drops = np.zeros((len(columns.contexts), len(self.arms)))
        for outage in self.outages:
            drops[outage.within(columns), self.arms.index(outage.arm)] += outage.drop + 1e-9
        return drops

    def lifts(self) -> Floats:
        """What the context adds to each arm on average, over all requests, and with outages."""
        lifts = self.intercepts() + sum(t.average(t.effects) for t in self.terms if t.matters)
        terms = {term.features: term for term in self.terms}
        for outage in self.outages:
            term = terms[outage.feature,]
            if row := term.rows.get(outage.key):
                lifts[self.arms.index(outage.arm)] -= outage.drop * term.shares()[row]
        return lifts

    def intercepts(self) -> Floats:
        """What the trends add to each arm where every number is at its middle."""
        return self.slopes.coefficients[:, -1] * self.slopes.matters

    def learn(self, batch: Batch, levels: Levels, *, live: bool) -> None:
        """Take a batch. Trials that are not `live` were played too long ago to show an outage."""
        trials = batch.trials
        self.sample.add(batch, min(1024, max(128, _SAMPLED_VALUES // len(self.singles))))
        self._cut_numbers()
        batch.columns = batch.columns.under(self.bins)
        ranks, noise = batch.columns.ranks(), self.scatter.noise()
        some = batch.columns.first(_ROWS_FOR_IDLE_PAIRS)
        rows = [
            term.admit(
                batch.columns if term.is_fitted else some, batch.counts, self._capacity(term)
            )
            for term in self.terms
        ]
        fitted = [(term, at) for term, at in zip(self.terms, rows, strict=True) if term.is_fitted]
        trend = batch.of_own_arm(self.slopes.effects(ranks)) * self.slopes.matters
        effects = trend + sum(term.effects[at, batch.arms] for term, at in fitted)
        doubts = sum(term.doubts[at, batch.arms] for term, at in fitted) + np.zeros(len(trials))
        if self.slopes.matters:
            doubts += self.slopes.doubts(ranks)[batch.arms]
        forecast = Expectation(
            batch, levels.means[batch.arms] + effects, doubts, levels.variances, noise
        )

        taught = np.ones(len(trials), bool)
        if live:
            watch = Watch(self.outages, self.arms, forecast)
            watch.follow_outages(levels.down)
            if self.scatter.sums.any():
                watch.find_changes(list(zip(self.singles, rows, strict=False)))
            taught = watch.ordinary
        counts = batch.counts * taught
        expected = forecast.expected + forecast.moves(taught)[batch.arms]
        errors, squared_errors = batch.less(expected)
        self.scatter.add(
            batch.by_arm(counts),
            batch.by_arm(batch.totals * taught),
            batch.by_arm(batch.squares * taught),
            batch.by_arm(squared_errors * taught / (1 + doubts / noise.variances[batch.arms])),
            batch.by_arm(batch.less(expected - effects)[1] * taught),
        )
        self._fit(batch, ranks, rows, counts, errors * taught)
        self.unfaded_trials += float(counts.sum())
        self._fade()
        self._rotate_pairs()

    def _fit(
        self, batch: Batch, ranks: Floats, rows: Sequence[Ints], counts: Floats, errors: Floats
    ) -> None:
        """Each part in turn learns from the errors, and passes on what it leaves of them."""
        noise = self.scatter.noise()
        if self.bins:
            # Trends of mere noise must take nothing, or the bins would learn to cancel them.
            slopes = self.slopes
            errors += counts * batch.of_own_arm(slopes.effects(ranks)) * slopes.matters
            slopes.add(ranks, batch.arms, counts, errors, noise)
            errors -= counts * batch.of_own_arm(slopes.effects(ranks)) * slopes.matters
        for term, at in zip(self.terms, rows, strict=True):
            height, before = len(term.counts), term.effects
            cells = batch.by_cell(at, height, counts), batch.by_cell(at, height, errors)
            term.add(*cells, noise, self._odds(term))
            if term.is_fitted:
                errors -= counts * (term.effects - before)[at, batch.arms]

    def _cut_numbers(self) -> None:
        """Cut each number into bins once it can be, and anew if its values have moved away."""
        count = 16 if len(self.bins) <= 8 else 6
        for place, (name, bins) in enumerate(self.bins.items()):
            values = numbers(self.sample.contexts, name)
            values = values[~np.isnan(values)]
            if len(values) < LEAST_VALUES or not (bins is None or bins.is_outgrown(values, count)):
                continue
            self.bins[name] = Bins.cut(values, count)
            if bins is not None:
                self.slopes.forget(place)
                self.outages = [outage for outage in self.outages if outage.feature != name]
                self.terms = [
                    Term.empty(term.features, len(self.arms)) if name in term.features else term
                    for term in self.terms
                ]

    def _capacity(self, term: Term) -> int:
        most = MOST_VALUES if len(term.features) == 1 else _MOST_PAIR_VALUES
        return max(16, min(most, _MOST_CELLS // (len(self.arms) * len(self.terms))))

    def _odds(self, term: Term) -> float:
        """Before any data: the more terms of its kind there are, the less likely each matters."""
        singles = len(self.singles)
        if len(term.features) == 1:
            return -math.log(1 + singles / 5)
        return -math.log(4 * (len(self.terms) - singles))

    def _fade(self) -> None:
        halvings = min(
            self.unfaded_trials / _HALF_LIFE_TRIALS, self.unfaded_steps / _HALF_LIFE_STEPS
        )
        if halvings > 0.02:
            self.unfaded_trials = self.unfaded_steps = 0.0
            self.slopes.fade(0.5**halvings)
            for term in self.terms:
                term.fade(0.5**halvings)

    def _rotate_pairs(self) -> None:
        singles = self.singles
        if math.comb(len(singles), 2) > _MOST_PAIRS:
            pairs = self.terms[len(singles) :]
            self.terms = singles + [t for t in pairs if t.matters or t.trials < _PAIR_TRIAL]
            self._fill_pairs()

    def _fill_pairs(self) -> None:
        """Watch further pairs, each in its turn, while there is room."""
        names = [term.features[0] for term in self.singles]
        watched = {term.features for term in self.terms}
        pairs = min(_MOST_PAIRS, math.comb(len(names), 2))
        if len(self.terms) == len(names) + pairs:
            return
        turns = list(combinations(names, 2))
        while len(self.terms) < len(names) + pairs:
            pair = turns[self.next_pair % len(turns)]
            self.next_pair += 1
            if pair not in watched:
                watched.add(pair)
                self.terms.append(Term.empty(pair, len(self.arms)))
