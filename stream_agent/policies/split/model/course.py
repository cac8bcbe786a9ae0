"""A Kalman filter for the smooth course of one arm, or of what all arms have in common.

    the level in a step = a lasting part + a slow swing + a quick swing

The lasting part is a random walk, and the swings are AR(1) processes. Variances are in units of the
variance of one reward, so they stay right as that is learned (West and Harrison, 1997).
"""

from math import exp

from msgspec import Struct

SLOW_STEPS, QUICK_STEPS = 17.0, 2.3
"""In which the swings fade to 1/e."""

_LASTING_JUMP, _SLOW_JUMP, _AGED = 0.27, 0.54, 20.0
"""A new jump's lasting share, the slow share of the rest, and the steps in which it ages."""

_WIDEST = 1e3
"""Past this variance, the digits of a well-known sum of the parts would be rounded away."""

Triple = tuple[float, float, float]
_NONE: Triple = (0.0, 0.0, 0.0)


class Course(Struct, array_like=True, gc=False):
    """The three parts, and the upper half of their covariance matrix."""

    lasting: float = 0.0
    slow: float = 0.0
    quick: float = 0.0
    ll: float = 0.0
    ls: float = 0.0
    lq: float = 0.0
    ss: float = 0.0
    sq: float = 0.0
    qq: float = 0.0
    by_load: Triple = _NONE
    """How the parts would differ if each reading had been higher by its share of the traffic."""
    by_variance: tuple[float, ...] = 3 * _NONE
    """How they would differ with the logarithm of each part's variance, three by three."""

    @property
    def level(self) -> float:
        """The sum of the parts."""
        return self.lasting + self.slow + self.quick

    @property
    def variance(self) -> float:
        """That of the level."""
        return abs(self.ll + self.ss + self.qq + 2 * (self.ls + self.lq + self.sq))

    def links(self) -> Triple:
        """Each part's covariance with the level."""
        return self.ll + self.ls + self.lq, self.ls + self.ss + self.sq, self.lq + self.sq + self.qq

    def weighed_variance(self, a: float, b: float) -> float:
        """That of the lasting part and the slow swing, summed with these weights."""
        return abs(a * a * self.ll + b * b * self.ss + 2 * a * b * self.ls)

    def take(self, error: float, noise: float, weight: float, unit: float, share: float) -> Triple:
        """Update by a reading that is true with the chance `weight`. Gives each part's gain.

        `error` is in standard deviations of one reward, each of which is `unit` of the level.
        """
        l, s, q = self.links()  # noqa: E741
        scale = weight / (l + s + q + noise)
        a, b, c = l * scale, s * scale, q * scale
        self._move(unit * error, a, b, c, share)
        self.ll -= a * l
        self.ls -= a * s
        self.lq -= a * q
        self.ss -= b * s
        self.sq -= b * q
        self.qq -= c * q
        # A larger variance is taken to enlarge its own part's share of the move. The true
        # derivative would need a covariance matrix for each variance, and has the same roots.
        d, e, f, g, h, i, j, k, m = self.by_variance
        d, h, m = d + a * error, h + b * error, m + c * error
        x, y, z = d + e + f, g + h + i, j + k + m
        self.by_variance = (
            *(d - a * x, e - b * x, f - c * x),
            *(g - a * y, h - b * y, i - c * y),
            *(j - a * z, k - b * z, m - c * z),
        )
        return a, b, c

    def jump(
        self, chance: float, gap: float, doubt: float, age: float, unit: float, share: float
    ) -> None:
        """Mix in the chance that the level has moved by `gap`, known to within `doubt`.

        The longer that has held, which is `age` steps, the more of it is taken to last.
        """
        a = 1 - (1 - _LASTING_JUMP) * exp(-age / _AGED)
        b = (1 - a) * _SLOW_JUMP
        c = 1 - a - b
        self._move(unit * gap, chance * a, chance * b, chance * c, share)
        # The parts share the jump in unknown proportions, but their sum is known.
        each = chance * min(gap * gap, _WIDEST)
        together = chance * (doubt - each)
        self.ll += a * (each + a * together)
        self.ss += b * (each + b * together)
        self.qq += c * (each + c * together)
        self.ls += a * b * together
        self.lq += a * c * together
        self.sq += b * c * together

    def anchor(self, lasting: float, noise: float) -> None:
        """Update by a reading of the lasting part alone."""
        a, b, c = (each / (self.ll + noise) for each in (self.ll, self.ls, self.lq))
        self.add(lasting - self.lasting, (a, b, c))
        self.ss -= b * self.ls
        self.sq -= b * self.lq
        self.qq -= c * self.lq
        self.ll, self.ls, self.lq = a * noise, b * noise, c * noise

    def add(self, factor: float, parts: Triple) -> None:
        """Move the parts by so many times these."""
        a, b, c = parts
        self.lasting += factor * a
        self.slow += factor * b
        self.quick += factor * c

    def rescale(self, start: float, factor: float) -> None:
        """Make it as if each reward x had been start + factor × x."""
        self.add(factor - 1, (self.lasting, self.slow, self.quick))
        self.lasting += start

    def pass_time(self, b: float, c: float, drift: float, slow: float, quick: float) -> None:
        """The swings fade to the shares `b` and `c`. The others are the parts' variances."""
        self.slow *= b
        self.quick *= c
        self.ll += drift
        self.ls *= b
        self.lq *= c
        self.sq *= b * c
        self.ss = slow + b * b * (self.ss - slow)
        self.qq = quick + c * c * (self.qq - quick)
        x, y, z = self.by_load
        self.by_load = x, y * b, z * c
        d, e, f, g, h, i, j, k, m = self.by_variance
        self.by_variance = d, e * b, f * c, g, h * b, i * c, j, k * b, m * c

    def _move(self, by: float, a: float, b: float, c: float, share: float) -> None:
        self.lasting += a * by
        self.slow += b * by
        self.quick += c * by
        x, y, z = self.by_load
        new = share - x - y - z
        self.by_load = x + a * new, y + b * new, z + c * new
