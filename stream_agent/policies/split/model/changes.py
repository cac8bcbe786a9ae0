"""Sudden changes of an arm's level: outages, shifts and returns, as one hidden Markov chain.

An arm is in one of three regimes. When *steady* it follows its course. After a *shift* it has a new
level, which the course takes over as that grows likely. In a *spell* it has a low level, while the
course rests and so remembers where to return. In any step a new shift or spell may begin. The old
and the new hypotheses of one regime are merged, as in the generalised pseudo-Bayesian filter
(Bar-Shalom, Li and Kirubarajan, 2001). So memory does not grow.
"""

from collections.abc import Sequence
from math import exp, lgamma, log

from msgspec import Struct, field

_SHIFT_EVERY, _SPELL_EVERY, _SPELL_LASTS = 1100.0, 57.0, 3.6
"""In steps: what is assumed before any change is seen."""

_SHIFTS, _SPELLS = 0.15, 1.8
"""How many changes those assumptions count for."""

_OWN_SPELLS = 6.9
"""After this many spells, an arm's own record counts as much as that of all arms."""

_MEMORY = 5000.0
"""In steps. So no change ever seems much rarer than once in this many."""

_MOST_HAZARD = 0.1
_EDGE = 1e-9


class Hypothesis(Struct, array_like=True, gc=False):
    """Its chance, and the mean and variance of the arm's level if it is true."""

    chance: float = 0.0
    mean: float = 0.0
    variance: float = 0.1

    def merge(self, chance: float, mean: float, variance: float) -> None:
        """Take on the chance, mean and variance that it has together with another."""
        self.chance += chance
        share, gap = chance / (self.chance + 1e-300), mean - self.mean
        self.mean += share * gap
        self.variance = (1 - share) * (self.variance + share * gap * gap) + share * variance


def possible(level: float) -> float:
    """The level, held just within the range."""
    return _EDGE if level < _EDGE else 1 - _EDGE if level > 1 - _EDGE else level


def log_chance(mean: float, variance: float, count: float, total: float) -> float:
    """The log likelihood of trials whose chance has a Beta belief, less a term that all share."""
    if count == 1 and total in (0, 1):
        return log(mean if total else 1 - mean)
    both = mean * (1 - mean) / variance - 1
    both = 0.3 if both < 0.3 else 1e10 if both > 1e10 else both
    good, bad = mean * both, (1 - mean) * both
    # The failures are counted first, or a tiny `bad` would be rounded away beside a large count.
    after = lgamma(good + total) + lgamma(bad + (count - total)) - lgamma(both + count)
    return after - lgamma(good) - lgamma(bad) + lgamma(both)


def weigh(hypotheses: Sequence[Hypothesis], count: float, mean: float, flicker: float) -> None:
    """Update their chances and levels by Bayes' rule, for so many successes and failures.

    `flicker` is the variance of what lasts for one step only, over that of a single trial.
    """
    total, lasting, logs = count * mean, count / (1 + count * flicker), []
    for each in hypotheses:
        level = each.mean
        level = _EDGE if level < _EDGE else 1 - _EDGE if level > 1 - _EDGE else level
        single = level * (1 - level)
        logs.append(log_chance(level, each.variance + flicker * single, count, total))
        strength = single / each.variance - 1
        strength = lasting + (strength if strength > 0.3 else 0.3)
        each.mean = level = level + (mean - level) * lasting / strength
        each.variance = level * (1 - level) / (strength + 1) + 1e-30
    most, whole = max(logs), 0.0
    for each, likelihood in zip(hypotheses, logs, strict=False):
        each.chance = chance = (each.chance + 1e-100) * exp(likelihood - most)
        whole += chance
    for each in hypotheses:
        each.chance /= whole


class Changes(Struct, array_like=True, gc=False):
    """One arm's regimes other than the steady one, and its record of spells."""

    shift: Hypothesis = field(default_factory=Hypothesis)
    """Between readings, its mean is counted from the course's."""
    spell: Hypothesis = field(default_factory=Hypothesis)
    age: float = 0.0
    """Of the shift, in steps."""
    watched: float = 0.0
    """For how many steps it has not been in a spell."""
    spells: float = 0.0
    steps: float = 0.0
    """With `spells`: how many it has had and for how long, if it is not in one now."""
    more_spells: float = 0.0
    more_steps: float = 0.0
    """What to add to those if it is. Later readings so revise the record (Cappé, 2011)."""

    def begin(self, fresh: Hypothesis, was_up: float) -> None:
        """Merge in the hypothesis that a spell has just begun."""
        spell = self.spell
        spell.merge(fresh.chance, fresh.mean, fresh.variance)
        if spell.chance > 1 - _EDGE:
            spell.chance = 1 - _EDGE
        new = was_up * fresh.chance / (spell.chance + 1e-300)
        self.more_spells += new * (1 - self.more_spells)
        self.more_steps *= 1 - new

    def pass_time(self, elapsed: float, hazards: "Hazards") -> None:
        """A spell may end."""
        chance, ending = self.spell.chance, elapsed / (1 + hazards.lasts)
        self.watched += elapsed * (1 - chance)
        self.spell.chance = chance * (1 - ending)
        back = chance * ending / (1 - chance * (1 - ending))
        self.more_steps += elapsed
        self.spells += back * self.more_spells
        self.steps += back * self.more_steps
        self.more_spells *= 1 - back
        self.more_steps *= 1 - back


class Hazards(Struct, array_like=True, gc=False):
    """How often changes come among all the arms, and how long spells last."""

    watched: float = 0.0
    shifts: float = 0.0
    every: float = _SPELL_EVERY
    lasts: float = _SPELL_LASTS

    def of_shift(self) -> float:
        """The chance that an arm shifts in a step."""
        return min(_MOST_HAZARD, (self.shifts + _SHIFTS) / (self.watched + _SHIFTS * _SHIFT_EVERY))

    def of_spell(self, arm: Changes) -> float:
        """The chance that a spell of this arm begins in a step."""
        spells = arm.spells + arm.spell.chance * arm.more_spells
        hazard = (spells + _OWN_SPELLS) / (arm.watched + _OWN_SPELLS * self.every)
        return hazard if hazard < _MOST_HAZARD else _MOST_HAZARD

    def review(self, arms: Sequence[Changes], steps: float) -> None:
        """Pool the arms' records, and forget so many steps' worth of them."""
        spells = sum(arm.spells + arm.spell.chance * arm.more_spells for arm in arms) + _SPELLS
        down = sum(arm.steps + arm.spell.chance * arm.more_steps for arm in arms)
        self.watched = sum(arm.watched for arm in arms)
        self.every = (self.watched + _SPELLS * _SPELL_EVERY) / spells
        self.lasts = (down + _SPELLS * _SPELL_LASTS) / spells
        kept = exp(-steps / _MEMORY)
        self.shifts *= kept
        for arm in arms:
            arm.watched *= kept
            arm.spells *= kept
            arm.steps *= kept
