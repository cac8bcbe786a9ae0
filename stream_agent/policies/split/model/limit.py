"""The traffic past which an arm fails all at once, as under a quota or after a cold start.

It is kept much as TCP keeps its window. Any failure starts a ramp. A failure under load also sets a
limit, which grows again, and more slowly after each relapse. Most outages have nothing to do with
load, so a limit is believed only as far as relapses come at once, or come at the same traffic.
"""

from math import exp, inf, log

from msgspec import Struct

_FIRST_TRIALS, _FIRST_SHARE, _RAMP = 8.0, 0.02, 4.0
"""A new or failed arm may have the greater of these, and then so many times its last share."""

_FAILS = 0.62
"""A failure begins at this chance of a spell, and ends at half of it."""

_LEAST_LOST = 3.0
"""A failure that costs fewer trials says nothing of load."""

_HEAVY, _LIGHT = 0.18, 0.015
"""A load is heavy above these shares: of the most that the arm has borne, and of all traffic."""

_MARGIN, _BACK_OFF = 0.93, 0.92
"""Of what it served over the whole cycle, as a quota allows, and of what it serves as it fails."""

_QUICK, _AGREE = 0.84, 0.14
"""A failure speaks for a limit if it came within so many steps, or this near to the last."""

_FIRST, _KEEP, _POOL = 0.065, 0.3, 0.55
"""Otherwise it counts for the first, and keeps the second of the earlier ones.

Those of other arms count for the third.
"""

_MOST_RISK, _SURE, _BLAME = 0.07, 1.0, 51.0
"""The risk grows as this power of the relapses. It is less if the arm lasted past so many steps."""

_GROWTH, _PRESSURE, _BY_CYCLE, _PATIENCE = 0.3, 0.44, 0.66, 3.1
"""The limit grows with a power of what it costs, and less by powers of the cycle and relapses."""

_FORGIVE, _RELAPSE_MEMORY = 0.0012, 5000.0

_WORKING = 20.0
"""Relapses speak for a limit only once it has kept the arm from failing for so many steps."""

_SIGN_MEMORY = 600.0
"""In steps: how long relapses go on speaking for a limit that no longer holds traffic back."""


class LoadLimit(Struct, array_like=True, gc=False):
    """One arm's. Loads are trials in a step."""

    ramp: float = 1.0
    """The greatest share that it may be given next."""
    trials: float = inf
    is_failing: bool = False
    served: float = 0.0
    steps: float = 0.0
    """With `served`: since it last recovered."""
    lost: float = 0.0
    """The trials that its last failure cost."""
    cycle: float = 1.0
    highest: float = 0.0
    load: float = 0.0
    """That under which it began to fail, if it was heavy."""
    estimate: float = 0.0
    """The limit as the last failure set it."""
    before: tuple[float, float] = (0.0, 0.0)
    """`estimate` and `relapses`, before the present failure."""
    relapses: float = 0.0
    blame: float = 0.0
    signs: float = 0.0
    """Its relapses, as far as the limit has lately held traffic back."""
    pressure: float = 0.0
    """What the limit costs, as a share of what the arm earns within it."""

    def start(self, traffic: float) -> None:
        """Ramp it up from the beginning."""
        self.ramp = max(_FIRST_SHARE, _FIRST_TRIALS / traffic)

    def risk(self, relapses: float) -> float:
        """The share of its reward that traffic past the limit costs, by all arms' relapses."""
        return min(1.0, _MOST_RISK * self.blame * self._counted(relapses) ** _SURE)

    def read(self, count: float, share: float, chance: float, left: float, traffic: float) -> None:
        """Take trials. By this `chance` the arm is failing, and pays only the share `left`."""
        load, lost = share * traffic, count * chance * (1 - left)
        self.served += count - lost
        if self.is_failing and chance < _FAILS / 2:
            self.is_failing = False
            if self.lost > _LEAST_LOST:
                self.cycle, self.served, self.steps = max(1.0, self.steps), 0.0, 0.0
        elif not self.is_failing and chance > _FAILS:
            self.is_failing, self.before = True, (self.estimate, self.relapses)
            is_heavy = load > max(_HEAVY * min(self.highest, self.trials), _LIGHT * traffic)
            self.load, self.lost = load if is_heavy else 0.0, 0.0
            self.start(traffic)
        self.lost += lost
        if not self.is_failing:
            if self.ramp < 1:
                self.ramp = max(self.ramp, _RAMP * share)
            if load > self.highest:
                self.highest = load
        elif self.load and self.lost > _LEAST_LOST:
            self._cut(left, traffic)

    def pass_time(self, steps: float, relapses: float) -> None:
        """`relapses` are those of all arms."""
        self.steps += steps
        if self.relapses:
            if self.pressure and not self.is_failing:
                growth = _GROWTH * self.pressure**_PRESSURE / self.cycle**_BY_CYCLE
                growth /= max(1.0, self._counted(relapses)) ** _PATIENCE
                self.trials *= 1 + min(1.0, steps * growth)
            self.relapses *= exp(-steps * (_FORGIVE * self.pressure + 1 / _RELAPSE_MEMORY))
            is_working = self.pressure and not self.is_failing and self.steps > _WORKING
            fading = self.signs * exp(-steps / _SIGN_MEMORY)
            self.signs = max(fading, self.relapses) if is_working else fading

    def _counted(self, relapses: float) -> float:
        return self.relapses + _POOL * abs(relapses - self.relapses)

    def _cut(self, left: float, traffic: float) -> None:
        """It is worked out again in every step of a failure, as the cycle grows longer."""
        average = self.served / max(self.steps, 0.01)
        self.trials = max(_MARGIN * average, _BACK_OFF * left * self.load, _LIGHT * traffic)
        (last, relapses), self.estimate = self.before, self.trials
        lasted = self.served / self.load + 1e-9
        change = abs(log(self.estimate / last)) if last else inf
        shown = max(exp(-((change / _AGREE) ** 2)), min(1.0, _QUICK / lasted))
        self.relapses = relapses * (_KEEP + (1 - _KEEP) * shown) + _FIRST + (1 - _FIRST) * shown
        self.blame = min(1.0, _BLAME / lasted)
