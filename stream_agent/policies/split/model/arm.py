"""All that is believed of one arm, and how its regimes take a reading."""

from math import sqrt

from msgspec import Struct, field

from stream_agent.policies.split.model.changes import Changes, Hazards, Hypothesis, possible, weigh
from stream_agent.policies.split.model.course import Course
from stream_agent.policies.split.model.cycles import PhaseTable
from stream_agent.policies.split.model.limit import LoadLimit
from stream_agent.policies.split.model.scale import Scatter
from stream_agent.policies.split.model.slope import Slope

_UNSEEN = 0.37
"""However few successes or failures an arm has had, its noise is that of so many."""

_ANEW_EVENTS = 1.1
"""A shift goes to a new arm's level, believed as if by so many successes."""

DEPTH = 0.12
"""The share of its level that an arm is expected to keep in a spell."""

_SPELL_STRENGTH = 1.3
"""As if by how many trials that is believed."""

_MILD = 0.85
"""A spell that has risen to this share of the usual level is a shift."""

_SETTLE_POWER = 3.7
"""In a step, this power of a shift's chance passes into the course."""

_SURE, _LIKELY, _STREAK = 0.99, 0.7, 5
"""A spell may end at any time, so single probes never make it sure. Many on end do."""


class StepTerms(Struct, gc=False):
    """What all arms share in one step."""

    hazards: Hazards
    elapsed: float
    shifts: float
    """The chance that an arm shifts in it."""
    typical: float
    """The level of a new arm."""
    flicker: float


class Belief(Struct, array_like=True, gc=False):
    """Levels lie on the learned range. The variances of its course are in `unit` squared."""

    course: Course
    dispersion: float
    changes: Changes = field(default_factory=Changes)
    slope: Slope = field(default_factory=Slope)
    limit: LoadLimit = field(default_factory=LoadLimit)
    scatter: Scatter = field(default_factory=Scatter)
    phases: PhaseTable = field(default_factory=PhaseTable)
    share: float = 0.0
    """Of the traffic in the last step."""
    has_failed: bool = False
    """Whether it has surely been in a spell, and has not been seen to return."""
    suspect: int = 0
    """For how many readings on end a spell has been likely."""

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
        self, level: float, variance: float, worth: float, mean: float, terms: StepTerms
    ) -> float:
        """Weigh the regimes by trials that are `worth` so many successes and failures, if any.

        `level` and `variance` are the course's forecast. Gives the chance that the arm is steady.
        `settle` must follow.
        """
        changes, shifts = self.changes, terms.shifts
        shift, spell, usual = changes.shift, changes.spell, self.inside(level, variance)
        begins, was_up = terms.elapsed * terms.hazards.of_spell(changes), 1 - spell.chance
        stays = (1 - begins) * (1 - shifts)
        variance *= self.dispersion * usual * (1 - usual)
        steady = Hypothesis(stays * abs(was_up - shift.chance), usual, variance)
        shift.chance, shift.mean = stays * shift.chance, possible(level + shift.mean)
        new = possible(terms.typical + min(0.0, level - self.level))
        spread = new * new * (1 - new) / (_ANEW_EVENTS + new)
        old = shift.chance
        shift.merge(was_up * (1 - begins) * shifts, new, spread)
        changes.age = (changes.age + terms.elapsed) * old / (shift.chance + 1e-300)
        spread = usual * usual * DEPTH * (1 - DEPTH) / (1 + _SPELL_STRENGTH)
        fresh = Hypothesis(begins, usual * DEPTH, spread)
        spell.chance *= 1 - begins
        if worth:
            weigh((steady, shift, spell, fresh), worth, mean, terms.flicker * self.dispersion)
            if spell.mean > _MILD * usual:
                shift.merge(spell.chance, spell.mean, spell.variance)
                spell.chance, spell.mean, spell.variance = 0.0, fresh.mean, fresh.variance
            failing = spell.chance + fresh.chance
            self.suspect = self.suspect + 1 if failing > _LIKELY else 0
            # However unlikely one reward is, it may be an outlier.
            is_sure = failing > _SURE and (self.suspect > 1 or worth * self.dispersion > 1.5)
            is_sure = is_sure or (self.suspect >= _STREAK and mean < usual / 2)
            self.has_failed = is_sure or (self.has_failed and failing > 0.3)
        changes.begin(fresh, was_up)
        return steady.chance

    def settle(self, level: float, terms: StepTerms) -> None:
        """Pass some of the shift into the course, whose forecast is now this."""
        shift = self.changes.shift
        shift.mean -= level
        if (moved := shift.chance ** (1 + _SETTLE_POWER)) < 1e-5:
            return
        shift.chance -= moved
        terms.hazards.shifts += moved
        chance = moved / max(moved, 1 - shift.chance - self.changes.spell.chance)
        unit = self.unit(level + chance * shift.mean, self.course.variance)
        gap, doubt = shift.mean / unit, shift.variance / unit**2
        self.course.jump(chance, gap, doubt, self.changes.age, unit, self.share)
        shift.mean *= 1 - chance

    def rescale(self, start: float, factor: float) -> None:
        """Make it as if each reward x had been start + factor × x."""
        self.course.rescale(start, factor)
        self.scatter.rescale(start, factor)
        self.slope.rescale(start, factor)
        for each in self.changes.shift, self.changes.spell:
            each.mean *= factor
            each.variance *= factor * factor
        self.changes.spell.mean += start
