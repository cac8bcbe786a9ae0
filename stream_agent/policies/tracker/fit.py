"""Fits `tracker`'s variances as rewards come, so that its forecasts err least.

This is the recursive prediction-error method: Gauss-Newton steps on the log variances, with slopes
taken from candidates that each differ from the variances in use in one of them.
"""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.doubles import Array, pack, unpack
from stream_agent.policies.tracker.kalman import CANDIDATES, TIME_SCALES

_FITTED = CANDIDATES - 1
_NUDGE = 0.01
_NUDGES = _NUDGE * np.eye(_FITTED, CANDIDATES, 1)
_RENEWED = np.append(np.tile(-np.expm1(-2 / TIME_SCALES), 2), 1.0)
"""The share of each variance that is new at every step."""

# Logarithms of variances over that of the noise. The floor keeps every kind of change in view.
_START = np.repeat([-2.0, -3.0], len(TIME_SCALES))
_LOWEST, _HIGHEST = -8.0, 5.0
_LONGEST_MOVE = 1.0
_DAMPING = 0.6

_BATCH = 64
_MEMORY = 3000
"""About how many of the latest rewards the fit rests on."""

_LEAST_SCALE = 1e-24
"""Below this, errors are rounding."""


class FitState(Struct, array_like=True):
    """What a `Fit` has learned, and the errors that it has yet to use."""

    count: int
    scale: float
    log_variances: bytes
    curvature: bytes
    errors: bytes
    expected: list[float]


class Fit:
    """`scale` turns the filter's relative variances into squared rewards."""

    def __init__(self, state: FitState | None) -> None:
        self.count = 0
        self.scale = _LEAST_SCALE
        self._log_variances = _START
        self._curvature = np.zeros((_FITTED, _FITTED))
        self._errors = np.empty((_BATCH, CANDIDATES))
        self._expected: list[float] = []
        if state is not None:
            self.count, self.scale, self._expected = state.count, state.scale, state.expected
            self._log_variances = unpack(state.log_variances, _FITTED)
            self._curvature = unpack(state.curvature, _FITTED, _FITTED)
            self._errors[: len(self._expected)] = unpack(state.errors, -1, CANDIDATES)

    def variances(self) -> Array:
        """Own, common and noise variances, a column for each candidate."""
        variances = np.ones((_FITTED + 1, CANDIDATES))
        variances[:-1] = np.exp(self._log_variances[:, None] + _NUDGES)
        # What is new in a step sums to 1, so `scale` holds still while the shares move.
        variances /= _RENEWED.dot(variances)
        return variances

    def add(self, errors: Array, expected: float) -> int:
        """Take the candidates' errors on one reward, and the variance that was expected of them.

        Returns the size of the batch if this one completed it and the variances moved, else 0.
        """
        self.count += 1
        squared = errors.item(0) ** 2 / expected
        memory = self.count if self.count < _MEMORY else _MEMORY
        self.scale += (squared + _LEAST_SCALE - self.scale) / memory
        self._errors[len(self._expected)] = errors
        self._expected.append(expected * self.scale)
        # Batches start small, as a short run has no time to wait for them.
        size = len(self._expected)
        if size < _BATCH and size < 4 + self.count // 16:
            return 0
        self._move(size)
        return size

    def restart(self, remaining: float) -> None:
        """From now on errors will have only this share of the variance that they had."""
        self.count = min(self.count, 8)
        self.scale = max(self.scale * remaining, _LEAST_SCALE)
        self._log_variances = _START
        self._curvature = np.zeros((_FITTED, _FITTED))
        self._expected = []

    def save(self) -> FitState:
        """The whole state."""
        arrays = self._log_variances, self._curvature, self._errors[: len(self._expected)]
        log_variances, curvature, errors = map(pack, arrays)
        return FitState(self.count, self.scale, log_variances, curvature, errors, self._expected)

    def _move(self, size: int) -> None:
        errors = self._errors[:size].T / np.sqrt(self._expected)
        self._expected = []
        slopes = (errors[0] - errors[1:]) / _NUDGE
        descent = slopes.dot(errors[0])
        # A wild error adds to the curvature too, which keeps it from throwing the fit.
        self._curvature += (slopes * (0.5 + 0.5 * errors[0] ** 2)).dot(slopes.T)
        # A variance that presses on its bound is held, so that the others move as if it were fixed.
        held = self._log_variances == np.where(descent < 0, _LOWEST, _HIGHEST)
        move = np.linalg.solve(self._curvature + np.diag(_DAMPING + 1e9 * held), descent)
        move /= max(1.0, np.abs(move).max() / _LONGEST_MOVE)
        self._log_variances = (self._log_variances + move).clip(_LOWEST, _HIGHEST)
        self._curvature *= math.exp(-size / min(_MEMORY, 20 + self.count / 2))
