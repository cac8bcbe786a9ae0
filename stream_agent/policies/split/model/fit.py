"""Fits a course's four variances as readings come, by Fisher scoring on their logarithms."""

from math import exp

from msgspec import Struct, field
from numpy.linalg import solve

from stream_agent.policies.split.model.course import Course

_DRIFT, _SWING, _FLICKER = -14.3, -7.82, -5.46
"""Where the logarithms start."""

_LEAST_DRIFT, _LEAST_SWING, _HIGHEST = -22.0, -13.3, 2.0
_DAMPING = 0.4
_TAIL = 16.0
"""The degrees of freedom of the errors, so that one wild error cannot throw the fit."""

_MEMORY = 1000.0
"""In steps that were studied."""


class SwingFit(Struct, array_like=True):
    """The variances of the drift, the slow swing, the quick swing, and a flicker of one step."""

    logarithms: list[float] = field(default_factory=lambda: [_DRIFT, _SWING, _SWING, _FLICKER])
    slopes: list[float] = field(default_factory=lambda: [0.0] * 4)
    curvature: list[list[float]] = field(default_factory=lambda: [[0.0] * 4 for _ in range(4)])
    steps: int = 0

    def variances(self) -> list[float]:
        """In the order above."""
        return [exp(each) for each in self.logarithms]

    def study(
        self, course: Course, error: float, noise: float, flicker: float, weight: float
    ) -> None:
        """Note what a reading says of the variances, before the course takes it."""
        widths = (*course.links(), flicker)
        precision = 1 / (widths[0] + widths[1] + widths[2] + noise)
        d, e, f, g, h, i, j, k, m = course.by_variance
        moves = d + e + f, g + h + i, j + k + m, 0.0
        surprise = error * precision
        tamed = weight * surprise * (_TAIL + 1) / (_TAIL + surprise * error)
        excess = 0.5 * (tamed * surprise - weight * precision)
        for at, row in enumerate(self.curvature):
            self.slopes[at] += tamed * moves[at] + excess * widths[at]
            move, width = weight * precision * moves[at], weight * precision**2 * widths[at] / 2
            for other in range(at + 1):
                row[other] += move * moves[other] + width * widths[other]

    def refit(self, steps: int) -> None:
        """Move the variances by what the last `steps` have said."""
        self.steps += steps
        lowest = [_LEAST_DRIFT, _LEAST_SWING, _LEAST_SWING, _LEAST_SWING]
        matrix = [[self.curvature[max(i, j)][min(i, j)] for j in range(4)] for i in range(4)]
        for at, row in enumerate(matrix):
            # One that presses on its bound is held, so that the others move as if it were fixed.
            is_held = self.logarithms[at] == (lowest[at] if self.slopes[at] < 0 else _HIGHEST)
            row[at] = row[at] * (1 + 1e-9) + _DAMPING + 1e9 * is_held
        moves = [float(each) for each in solve(matrix, self.slopes)]
        longest = max(1.0, *map(abs, moves))
        self.logarithms = [
            min(_HIGHEST, max(low, each + move / longest))
            for each, move, low in zip(self.logarithms, moves, lowest, strict=True)
        ]
        kept = exp(-steps / min(_MEMORY, 10 + self.steps / 2))
        self.curvature = [[kept * each for each in row] for row in self.curvature]
        self.slopes = [0.0] * 4
