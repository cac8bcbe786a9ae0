"""The two ways in which an arm breaks from its smooth course: an outage, and a shift.

Each is a hypothesis that is kept beside the filter's forecast, with its chance and its own belief
about the level. Evidence adds up over steps, so three failures in three steps count as much as in
one. During an outage the filter rests, and so remembers the level to which the arm will return. A
shift that has become likely is handed to the filter, as is a fall too mild to be an outage.

How often outages begin, how long they last and how deep they go is learned by online EM for a
hidden Markov chain (Cappé, 2011).
"""

from math import exp, hypot, lgamma, log, sqrt

from msgspec import Struct, field
from msgspec.structs import astuple

# What is assumed of outages before any is seen. Each counts for about one outage.
_STEPS_BETWEEN, _STEPS_LASTED, _DEPTH = 300.0, 30.0, 0.13
_OUTAGE_STRENGTH = 2.0
"""In trials: how firmly a new outage is expected to be as deep as the others."""

_OWN_OUTAGES = 2.0
"""After this many outages, an arm's own record counts as much as that of all arms."""

_MOST_ONSET, _LEAST_RECOVERY, _MOST_RECOVERY = 0.05, 0.002, 0.5
_OUTAGE_DRIFT = 0.001
_MILDEST_USUAL = 0.6
_MEMORY = 50_000
"""In steps."""

_MILD = 0.7
"""A fall that leaves more than this share of the usual reward is no outage."""

_LONGEST_ONSET = 6
"""In readings."""

_LEADS_WHILE_DOWN = 10
_SURE = 0.9
_SHIFT_SURE = 0.65
_STEPS_BETWEEN_SHIFTS = 1000.0
_MOST_SHIFTS, _SHIFT_FADES = 0.02, 0.02
_SHIFT_SIZE = 0.03
"""The variance of a shift, over that of a single reward."""

_EDGE = 1e-9


def inside(level: float, spread: float) -> float:
    """A level known to within `spread`, moved away from 0 and 1 as far as that doubt suggests."""
    level = 0.5 * (level + hypot(level, spread))
    return _possible(1 - 0.5 * (1 - level + hypot(1 - level, spread)))


def _possible(level: float) -> float:
    return _EDGE if level < _EDGE else 1 - _EDGE if level > 1 - _EDGE else level


def _strength(mean: float, variance: float) -> float:
    """The number of trials that a Beta belief with this mean and variance is worth."""
    strength = mean * (1 - mean) / (variance + 1e-30) - 1
    return 0.3 if strength < 0.3 else 1e12 if strength > 1e12 else strength


def log_chance(mean: float, variance: float, count: float, total: float) -> float:
    """The log likelihood of trials whose chance has a Beta belief, less a term that all share."""
    mean = _possible(mean)
    if count == 1 and total in (0, 1):
        return log(mean if total else 1 - mean)
    both = _strength(mean, variance)
    good, bad = mean * both, (1 - mean) * both
    # The failures are counted first, or a tiny `bad` would be rounded away beside a large count.
    after = lgamma(good + total) + lgamma(bad + (count - total)) - lgamma(both + count)
    return after - lgamma(good) - lgamma(bad) + lgamma(both)


class Hypothesis(Struct, array_like=True, gc=False):
    """Its chance, and the mean and variance of the arm's level if it is true."""

    chance: float = 0.0
    mean: float = 0.5
    variance: float = 0.1

    def learn(self, count: float, total: float) -> None:
        """Update the level."""
        strength = _strength(self.mean, self.variance)
        self.mean = mean = _possible((self.mean * strength + total) / (strength + count))
        self.variance = mean * (1 - mean) / (strength + count + 1)

    def renew(self, kept: float, fresh: float, mean: float, variance: float) -> None:
        """Mix the chance that it still holds with the chance that it has just come true."""
        self.chance = kept + fresh
        share, gap = fresh / self.chance, mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * gap * gap)
        self.mean += share * gap


class Climate(Struct, array_like=True, gc=False):
    """How breaks go among all the arms. Chances are for one step."""

    onset: float = 1 / _STEPS_BETWEEN
    recovery: float = 1 / _STEPS_LASTED
    depths: float = _DEPTH
    outages: float = 1.0
    shifts: float = 0.0
    squared_shifts: float = 0.0
    steps: float = 0.0
    calm: float = 1.0
    """From 1 where no arm has broken lately, to 0 where breaks come every few hundred steps."""

    def count_shift(self, squared: float) -> None:
        """Note a shift of this squared size."""
        self.shifts += 1
        self.squared_shifts += min(squared, 0.01)

    def unseen_shifts(self) -> float:
        """The variance that shifts add to a resting arm in a step."""
        return 0.4 * self.squared_shifts / (self.steps + 100)

    def review(self, arms: "list[Breaks]", elapsed: float) -> None:
        """Let time pass, and pool the arms' records."""
        kept = exp(-elapsed / _MEMORY)
        self.steps = self.steps * kept + min(elapsed, 1.0)
        self.shifts *= kept
        self.squared_shifts *= kept
        begun = ongoing = down = watched = 0.0
        for arm in arms:
            chance = arm.outage.chance
            begun += arm.begun + chance * arm.more_begun
            down += arm.down + chance * arm.more_down
            ongoing += chance
            watched += arm.steps
        self.onset = (begun + 1) / (max(0.0, watched - down) + _STEPS_BETWEEN)
        self.calm = exp(-1000 * (begun + self.shifts) / (self.steps + 1000))
        recovery = (begun - ongoing + 1) / (down + _STEPS_LASTED)
        self.recovery = min(_MOST_RECOVERY, max(_LEAST_RECOVERY, recovery))


class Breaks(Struct, array_like=True, gc=False):
    """One arm's hypotheses. The chance of a shift is given that there is no outage."""

    outage: Hypothesis = field(default_factory=Hypothesis)
    shift: Hypothesis = field(default_factory=Hypothesis)
    onset: float = 0.0
    steps: float = 0.0
    # The expected number of outages so far and of steps in them, if the arm is up now; and how
    # many more if it is down.
    begun: float = 0.0
    down: float = 0.0
    more_begun: float = 0.0
    more_down: float = 0.0
    led_down: int = 0
    """For how many readings on end it has been the best arm in spite of an outage."""
    calm: Hypothesis = field(default_factory=Hypothesis)
    falling: int = 0
    """For how many readings on end it has fallen short. `calm` is its level before those."""

    def weigh(
        self, usual: float, variance: float, flicker: float, count: float, total: float
    ) -> None:
        """Take a reading, of which the filter expected `usual` with this variance."""
        outage, shift = self.outage, self.shift
        if_usual = log_chance(usual, variance + flicker, count, total)
        if_shift = log_chance(shift.mean, shift.variance + flicker, count, total)
        if_outage = log_chance(outage.mean, outage.variance, count, total)
        most = max(if_usual, if_shift, if_outage)
        shifted = shift.chance * exp(if_shift - most)
        up = shifted + (1 - shift.chance) * exp(if_usual - most) + 1e-300
        down = outage.chance * exp(if_outage - most)
        outage.chance = min(down / (down + (1 - outage.chance) * up), 1 - _EDGE)
        shift.chance = shifted / up
        outage.learn(count, total)
        lasting = 1 / (1 + count * flicker / (usual * (1 - usual)))
        shift.learn(count * lasting, total * lasting)

    def settle(
        self, usual: float, count: float, leads: bool, climate: Climate
    ) -> Hypothesis | None:
        """After `weigh`: the hypothesis that should become the arm's usual level, if any."""
        outage, shift = self.outage, self.shift
        weight = outage.chance**2 * climate.recovery * min(count, 3.0)
        climate.depths += weight * min(outage.mean / usual, _MILDEST_USUAL)
        climate.outages += weight
        sure = outage.chance > _SURE
        # When no arm is better than one that is down, all have fallen, and must be told apart.
        self.led_down = self.led_down + 1 if sure and leads else 0
        mild = outage.mean - sqrt(outage.variance) > _MILD * usual
        if sure and (mild or self.led_down >= _LEADS_WHILE_DOWN):
            outage.chance = shift.chance = 0.0
            return outage
        if mild and outage.chance:
            # Left as it is, it would stand in the way of a real outage in the next step.
            shift.renew((1 - outage.chance) * shift.chance, *astuple(outage))
            outage.chance = 0.0
        if shift.chance * (1 - outage.chance) > _SHIFT_SURE:
            shift.chance = 0.0
            return shift
        return None

    def onset_undone(
        self, level: float, variance: float, reading: float, noise: float
    ) -> Hypothesis | None:
        """After `settle`: the level to go back to, if the latest fall was the start of an outage.

        An outage begins in the middle of a step, whose reading then looks like a milder fall.
        """
        calm = self.calm
        if self.outage.chance > _SURE:
            was_falling, self.falling = self.falling, 0
            return calm if was_falling and level < calm.mean else None
        if not 0 < self.falling < _LONGEST_ONSET:
            calm.mean, calm.variance, self.falling = level, variance, 0
        falls = calm.mean - reading > 1.5 * sqrt(calm.variance + noise)
        self.falling = self.falling + 1 if falls else 0
        return None

    def pass_time(
        self,
        elapsed: float,
        usual: float,
        variance: float,
        scale: float,
        climate: Climate,
        arms: int,
        hope: float | None,
    ) -> None:
        """Move on. `scale` is the variance of a single reward.

        `hope` is where a shift would take an arm that may have been down from the start.
        """
        outage, shift, chance = self.outage, self.shift, self.outage.chance
        begun, down = self.begun + chance * self.more_begun, self.down + chance * self.more_down
        up_for = max(0.0, self.steps - down) + _OWN_OUTAGES / climate.onset
        self.onset = min(_MOST_ONSET, (begun + _OWN_OUTAGES) / up_for)
        # However long the step, the chance of an outage goes no further than its long-run share.
        rates = self.onset + climate.recovery
        span = (1 - (1 - rates) ** elapsed) / rates
        fresh, ended = (1 - chance) * self.onset * span, chance * climate.recovery * span
        level = usual * climate.depths / climate.outages
        outage.variance += _OUTAGE_DRIFT * span * outage.mean * (1 - outage.mean)
        outage.renew(chance - ended, fresh, level, level * (1 - level) / (1 + _OUTAGE_STRENGTH))

        new, back, kept = fresh / outage.chance, ended / (1 - outage.chance), 1 - span / _MEMORY
        self.begun = kept * (self.begun + back * self.more_begun)
        self.down = kept * (self.down + back * self.more_down)
        self.more_begun = kept * (self.more_begun * (1 - new - back) + new)
        self.more_down = kept * (self.more_down * (1 - new - back) + span)
        self.steps = kept * (self.steps + span)

        # Shifts are seen only in arms that have traffic, which is about one in four.
        rate = (4 * climate.shifts + 1) / (arms * climate.steps + _STEPS_BETWEEN_SHIFTS)
        fresh = (1 - shift.chance) * min(_MOST_SHIFTS, rate * span)
        size = min(_SHIFT_SIZE * scale + 2.5 * variance, 0.5 * usual * (1 - usual))
        if hope is not None:
            usual, size = hope, hope * (1 - hope) / 10
        # What comes back from an outage comes back to its usual level.
        shift.renew(shift.chance * (1 - back) * (1 - _SHIFT_FADES) ** elapsed, fresh, usual, size)
