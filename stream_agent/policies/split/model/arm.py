"""All that is believed of one arm, and how its regimes take a reading."""

from math import sqrt

from msgspec import Struct, field

from stream_agent.policies.split.model.changes import Changes, Hazards, Hypothesis, possible, weigh
from stream_agent.policies.split.model.course import Course
from stream_agent.policies.split.model.cycles import PhaseTable
from stream_agent.policies.split.model.limit import Limit
from stream_agent.policies.split.model.scale import Scatter
from stream_agent.policies.split.model.slope import Slope

_UNSEEN = 0.17
"""However few successes or failures an arm has had, its noise is that of so many."""

_ANEW, _ANEW_EVENTS = 0.56, 1.5
"""This share of shifts is far: to a new arm's level, believed as if by so many successes."""

_NEAR, _NEAR_DOUBT = 0.013, 6.1
"""The variance of a near shift is so many times that of a reward, plus that of the level."""

DEPTH = 0.076
"""The share of its level that an arm is expected to keep in a spell."""

_SPELL_STRENGTH, _SPELL_DRIFT = 1.5, 0.00018
"""As if by how many trials that is believed, and the variance that a step adds to it."""

_BLIP = 0.12
"""This share of spells is over within their first step."""

_SETTLE, _SETTLE_POWER = 0.00076, 2.6
"""A shift passes into the course at the first rate, plus this power of its chance."""

_SURE = 0.99


class Climate(Struct, gc=False):
    """What all arms share in one step."""

    hazards: Hazards
    elapsed: float
    shifts: float
    """The chance that an arm shifts in it."""
    typical: float
    """The level of a new arm."""
    scale: float
    """Of the variance of every swing and shift."""
    flicker: float


class Belief(Struct, array_like=True, gc=False):
    """Levels lie on the learned range. The variances of its course are in `unit` squared."""

    course: Course
    dispersion: float
    changes: Changes = field(default_factory=Changes)
    slope: Slope = field(default_factory=Slope)
    limit: Limit = field(default_factory=Limit)
    scatter: Scatter = field(default_factory=Scatter)
    phases: PhaseTable = field(default_factory=PhaseTable)
    share: float = 0.0
    """Of the traffic in the last step."""
    has_failed: bool = False
    """Whether it has surely been in a spell, and has not been seen to return."""

    @property
    def level(self) -> float:
        """Its course's, at its present share."""
        course = self.course
        return course.lasting + course.slow + course.quick - self.slope.value * self.share

    def inside(self, level: float, variance: float) -> float:
        """The level, kept from the ends of the range by as much as its variance suggests."""
        edge = _UNSEEN * self.dispersion * variance
        edge = 1e-9 if edge < 1e-9 else 0.3 if edge > 0.3 else edge
        return edge if level < edge else 1 - edge if level > 1 - edge else level

    def unit(self, level: float, variance: float) -> float:
        """The standard deviation of one reward."""
        level = self.inside(level, variance)
        return sqrt(self.dispersion * level * (1 - level))

    def change(
        self, level: float, variance: float, worth: float, mean: float, climate: Climate
    ) -> float:
        """Weigh the regimes by trials that are `worth` so many successes and failures, if any.

        `level` and `variance` are the course's forecast. Gives the chance that the arm is steady.
        `settle` must follow.
        """
        changes, elapsed, shifts = self.changes, climate.elapsed, climate.shifts
        near, far, spell = changes.near, changes.far, changes.spell
        usual = self.inside(level, variance)
        single = self.dispersion * usual * (1 - usual)
        variance *= single
        begins, was_up = elapsed * climate.hazards.of_spell(changes), 1 - spell.chance
        stays, moves = (1 - begins) * (1 - shifts), was_up * (1 - begins) * shifts
        steady = Hypothesis(stays * abs(was_up - near.chance - far.chance), usual, variance)
        near.chance, near.mean = stays * near.chance, possible(level + near.mean)
        far.chance, far.mean = stays * far.chance, possible(level + far.mean)
        near.merge(
            moves * (1 - _ANEW), usual, _NEAR * climate.scale * single + _NEAR_DOUBT * variance
        )
        new = possible(climate.typical + min(0.0, level - self.level))
        far.merge(moves * _ANEW, new, new * new * (1 - new) / (_ANEW_EVENTS + new))
        spread = usual * usual * DEPTH * (1 - DEPTH) / (1 + _SPELL_STRENGTH)
        fresh = Hypothesis(begins, usual * DEPTH, spread)
        spell.chance *= 1 - begins
        spell.variance += elapsed * _SPELL_DRIFT * usual * usual
        if worth:
            weigh((steady, near, far, spell, fresh), worth, mean, climate.flicker * self.dispersion)
            failing = spell.chance + fresh.chance
            self.has_failed = failing > (0.3 if self.has_failed else _SURE)
        changes.begin((1 - _BLIP) * fresh.chance, fresh.mean, fresh.variance, was_up)
        return steady.chance

    def settle(self, level: float, climate: Climate) -> None:
        """Pass some of the shifts into the course, whose forecast is now this."""
        near, far = self.changes.near, self.changes.far
        near.mean -= level
        far.mean -= level
        both = near.chance + far.chance
        rate = min(1.0, _SETTLE * climate.elapsed + both**_SETTLE_POWER)
        if (moved := both * rate) < 1e-5:
            return
        shift = Hypothesis(near.chance, near.mean, near.variance)
        shift.merge(far.chance, far.mean, far.variance)
        climate.hazards.shifts += moved
        chance = moved / max(moved, 1 - (both - moved) - self.changes.spell.chance)
        unit = self.unit(level + chance * shift.mean, self.course.variance)
        self.course.jump(chance, shift.mean / unit, shift.variance / unit**2, unit, self.share)
        for each in near, far:
            each.chance *= 1 - rate
            each.mean -= chance * shift.mean

    def rescale(self, start: float, factor: float) -> None:
        """Make it as if each reward x had been start + factor × x."""
        self.course.rescale(start, factor)
        self.scatter.rescale(start, factor)
        self.slope.rescale(start, factor)
        for each in self.changes.near, self.changes.far, self.changes.spell:
            each.mean *= factor
            each.variance *= factor * factor
        self.changes.spell.mean += start
