"""Fits the filter's variances as readings come, by Fisher scoring on their logarithms."""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.doubles import Array, pack, unpack
from stream_agent.policies.split.kalman import VARIANCES

# Logarithms of variances, over that of a single reward. The floor keeps all change in view.
_START = np.array([-5.5, -5.5, -5.5, -5.5, -5.0, -5.0, -5.0])
_LOWEST, _HIGHEST = -11.0, 1.0
_LONGEST_MOVE = 1.0
_DAMPING = 0.6
_RIDGE = 1e-10
"""Keeps a move solvable when the curvature is so large that the damping is lost in rounding."""

_PULL = 0.2
"""A variance of which the readings say nothing sinks, ever more slowly."""

_BATCH = 16
_MEMORY = 1000
"""About how many of the latest steps with clues the fit rests on."""


class FitState(Struct, array_like=True):
    """A `Fit`, stored."""

    steps: int
    waiting: int
    arrays: bytes


class Fit:
    """`variances` are relative to the variance of a single reward."""

    def __init__(self, state: FitState | None) -> None:
        self.steps, self._waiting = (state.steps, state.waiting) if state else (0, 0)
        self._arrays = np.vstack([_START, np.zeros((1 + VARIANCES, VARIANCES))])
        if state is not None:
            self._arrays = unpack(state.arrays, -1, VARIANCES)
        self._logarithms, self._slopes = self._arrays[:2]
        self._curvature = self._arrays[2:]
        self.variances: Array = np.exp(self._logarithms)

    def add(self, slopes: Array, curvature: Array) -> bool:
        """Take a step's clues. Returns whether they completed a batch, and the variances moved."""
        self._slopes += slopes
        self._curvature += curvature
        self.steps += 1
        self._waiting += 1
        # Batches start small, as a short run has no time to wait for them.
        if self._waiting < min(_BATCH, 2 + self.steps // _BATCH):
            return False
        self._move()
        return True

    def save(self) -> FitState:
        """The whole state."""
        return FitState(self.steps, self._waiting, pack(self._arrays))

    def _move(self) -> None:
        slopes = self._slopes - _PULL * self._waiting / (self.steps + 10)
        # A variance that presses on its bound is held, so that the others move as if it were fixed.
        held = self._logarithms == np.where(slopes < 0, _LOWEST, _HIGHEST)
        damping = _DAMPING + _RIDGE * self._curvature.diagonal() + 1e9 * held
        move = np.linalg.solve(self._curvature + np.diag(damping), slopes)
        move /= max(1.0, np.abs(move).max() / _LONGEST_MOVE)
        self._logarithms[:] = (self._logarithms + move).clip(_LOWEST, _HIGHEST)
        self._curvature *= math.exp(-self._waiting / min(_MEMORY, 10 + self.steps / 2))
        self._slopes[:], self._waiting = 0.0, 0
        self.variances = np.exp(self._logarithms)
