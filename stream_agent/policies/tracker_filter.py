"""The Kalman filter behind `tracker`.

    reward = the arm's long-run mean + its own deviations + common deviations + noise

There is one own and one common AR(1) deviation for each of TIME_SCALES. The arm that gave the
latest reward is filtered jointly with the common deviations. When another takes its place, it keeps
its own means and covariances and drops its covariance with the rest, so memory is linear in the arms.

A belief is a matrix: a row for each mean or covariance, and a column for each candidate set of
variances. Column 0 is the one in use; the others show the fit which way to move. All that an update
or a forecast needs is linear in the belief, so each takes one matrix product, which is what keeps a
step to microseconds. Variances are relative, so nothing here depends on the scale of the rewards.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, product
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

TIME_SCALES = np.array([4.0, 64.0, 1024.0])
CANDIDATES = 1 + 2 * len(TIME_SCALES)

_MEAN, _OWN, _COMMON = 0, (1, 2, 3), (4, 5, 6)
_ARM = (_MEAN, *_OWN)
_RATES = np.array([0.0, *1 / TIME_SCALES, *1 / TIME_SCALES])

# Row (i, j) is the covariance of two parts, and row (i, _VALUE) the estimate of part i.
_VALUE = 7
_ARM_ROWS = [*combinations_with_replacement(_ARM, 2), *product(_ARM, [_VALUE])]
_LINK_ROWS = list(product(_ARM, _COMMON))
_COMMON_ROWS = [*combinations_with_replacement(_COMMON, 2), *product(_COMMON, [_VALUE])]
_ROWS = _ARM_ROWS + _LINK_ROWS + _COMMON_ROWS
_ARM_SIZE, _SIZE = len(_ARM_ROWS), len(_ROWS)
_ROW_RATES = np.append(_RATES, 0.0)[_ROWS].sum(axis=1)[:, None]

_UNKNOWN = 1e6
"""The variance of a mean that no reward has spoken of."""

_MOST_ARMS_WITH_CANDIDATES = 64
"""Past this a resting arm keeps column 0 alone: a slower fit, for a seventh of the memory."""


def _pick(left: Array, right: Array) -> Array:
    """The vector that reads, from a belief, the covariance of two weighted sums of parts."""
    return np.array([left[i] * right[j] + (i != j) * left[j] * right[i] for i, j in _ROWS])


def _sum_of(parts: Sequence[int], weights: Array | float = 1.0) -> Array:
    vector = np.zeros(_VALUE + 1)
    vector[list(parts)] = weights
    return vector


_SIGNAL, _ESTIMATE = _sum_of(_ARM + _COMMON), _sum_of([_VALUE])
_WITH_SIGNAL = np.array([_pick(_sum_of([part]), _SIGNAL) for part in range(_VALUE + 1)])
# Kalman's update takes left · right / variance from each row. This reads all three, for every row.
_FACTORS = np.vstack(
    [*_WITH_SIGNAL[np.transpose(_ROWS)], np.tile(_pick(_SIGNAL, _SIGNAL), (_SIZE, 1))]
)
_IS_ESTIMATE = np.array([[float(j == _VALUE)] * CANDIDATES for _, j in _ROWS])
_ESTIMATE_ROW = _ROWS.index((_MEAN, _VALUE))
_COMMON_LEVEL = _pick(_sum_of(_COMMON), _ESTIMATE)

# Knowing a deviation is worth more the longer it lasts, as with a bandit's horizon.
_WORTH = np.sqrt(0.35 * np.log1p(0.3 * TIME_SCALES))


@lru_cache(maxsize=256)
def _readers(lead: int) -> tuple[Array, Array]:
    """What reads an outlook `lead` steps ahead from a resting arm, and from the joint belief."""
    left = np.exp(-lead / TIME_SCALES)
    mean, own, common = _sum_of([_MEAN]), _sum_of(_OWN, _WORTH * left), _sum_of(_COMMON)
    pairs = [
        (mean + _sum_of(_OWN, left), _ESTIMATE),
        *combinations_with_replacement((mean, own), 2),
        (mean, common),
        (own, common),
        (common, common),
        (_sum_of(_COMMON, left), _ESTIMATE),
        (common, _ESTIMATE),
    ]
    joint = np.array([_pick(*pair) for pair in pairs])
    return joint[:4, :_ARM_SIZE].T.copy(), joint


class FilterState(Struct, array_like=True):
    """Arrays are stored as little-endian doubles."""

    clock: int
    active: int
    joint: bytes
    resting: bytes
    left_at: list[float]


def pack(array: Array) -> bytes:
    """The stored form of an array."""
    return array.astype("<f8").tobytes()


def unpack(data: bytes, *shape: int) -> Array:
    """The array that `pack` stored."""
    return np.frombuffer(data, "<f8").astype(np.float64).reshape(shape)


class Filter:
    """Beliefs about numbered arms, as of `clock`, the newest step whose reward has come.

    `variances` has a column for each candidate; its rows are the own deviations, the common
    deviations, and the noise.
    """

    def __init__(self, arms: int, variances: Array) -> None:
        self.clock = 0
        self.active = 0
        self.left_at = [0.0] * arms
        """The common level when each arm last stopped being the active one."""
        self._columns = CANDIDATES if arms <= _MOST_ARMS_WITH_CANDIDATES else 1
        self._decay = np.tile(np.exp(-_ROW_RATES), CANDIDATES)
        self._resting_decay = self._for_each_arm(self._decay)
        self.tune(variances)
        self._joint = self._stationary.copy()
        self._joint[_ROWS.index((_MEAN, _MEAN))] = _UNKNOWN
        self._resting = self._for_each_arm(self._joint)
        self._factors = np.empty((3 * _SIZE, CANDIDATES))
        self._left, self._right, self._variance = self._factors.reshape(3, _SIZE, CANDIDATES)

    def tune(self, variances: Array) -> None:
        """Go on with these variances."""
        self._variances = variances
        self.noise: float = variances.item(-1, 0)
        self._noise = np.tile(variances[-1], (_SIZE, 1))
        # Not 0: a value that decays to a subnormal number slows every product that it enters.
        self._stationary = np.full((_SIZE, CANDIDATES), 1e-100)
        self._stationary[[_ROWS.index((part, part)) for part in _OWN + _COMMON]] = variances[:-1]
        self._inflow = self._stationary * (1 - self._decay)
        self._resting_inflow = self._for_each_arm(self._inflow)

    def expect(self, arm: int, step: int) -> tuple[float, float]:
        """Get ready for the reward of `arm` at `step`, and give its mean and variance."""
        if step > self.clock:
            self._advance(step - self.clock)
        if arm != self.active:
            self._activate(arm)
        self._read_factors(step)
        return self._right.item(_ESTIMATE_ROW, 0), self._variance.item(0)

    def start_at(self, offset: float, step: int) -> None:
        """Move the active arm's mean, so that its first reward is no surprise."""
        self._joint[_ESTIMATE_ROW] += offset
        self._read_factors(step)

    def doubt(self, variance: float, step: int) -> None:
        """Allow that the active arm has just jumped, by about the root of `variance`."""
        self._joint[_ROWS.index((_OWN[1], _OWN[1]))] += min(variance, _UNKNOWN)
        self._read_factors(step)

    def update(self, reward: float) -> Array:
        """Take the reward that `expect` was told of, and give each candidate's error on it."""
        self._right -= _IS_ESTIMATE * reward
        self._left *= self._right
        self._left /= self._variance
        self._joint -= self._left
        errors: Array = self._right[_ESTIMATE_ROW]
        return errors

    def outlook(self, step: int) -> tuple[list[list[float]], float, float]:
        """What is expected at `step`: a row for each arm, the common forecast and the common level.

        A row holds the arm's forecast less the common one; the variance of its mean; and, with
        deviations weighted by their worth, their covariance with the mean and their variance.
        """
        lead = step - self.clock
        if lead > 15:
            # Four leading bits are precise enough, and keep the cache small under uneven delays.
            lead &= -1 << lead.bit_length() - 4
        of_resting, of_joint = _readers(lead)
        rows: list[list[float]] = self._resting[:, :, 0].dot(of_resting).tolist()
        forecast, mean, both, own, mean_link, own_link, common, common_forecast, level = (
            of_joint.dot(self._joint[:, 0]).tolist()
        )
        # Playing on cannot tell the arm from the common level, so that doubt is no reason to stay.
        rows[self.active] = [
            forecast,
            mean - mean_link * mean_link / common,
            both - mean_link * own_link / common,
            own - own_link * own_link / common,
        ]
        return rows, common_forecast, level

    def long_run(self, arm: int) -> tuple[float, float]:
        """The estimate of the arm's long-run mean, and its variance."""
        belief = self._joint if arm == self.active else self._resting[arm]
        return belief.item(_ESTIMATE_ROW, 0), belief.item(0, 0)

    def save(self) -> FilterState:
        """All but the variances."""
        joint, resting = pack(self._joint), pack(self._resting)
        return FilterState(self.clock, self.active, joint, resting, self.left_at)

    def load(self, state: FilterState, moved: dict[int, int]) -> None:
        """Go on from `state`. `moved` gives the new number of each arm that stays."""
        self.clock = state.clock
        self._joint = unpack(state.joint, _SIZE, CANDIDATES)
        resting = unpack(state.resting, len(state.left_at), _ARM_SIZE, -1)
        for old, new in moved.items():
            self._resting[new] = resting[old, :, : self._columns]
            self.left_at[new] = state.left_at[old]
        if state.active in moved:
            self.active = moved[state.active]
        else:
            self._bring_in(0)

    def _for_each_arm(self, belief: Array) -> Array:
        return belief[None, :_ARM_SIZE, : self._columns].repeat(len(self.left_at), axis=0)

    def _advance(self, steps: int) -> None:
        self.clock += steps
        if steps == 1:
            decay, inflow = self._decay, self._inflow
            resting_decay, resting_inflow = self._resting_decay, self._resting_inflow
        else:
            decay = np.exp(-steps * _ROW_RATES)
            inflow = self._stationary * (1 - decay)
            resting_decay, resting_inflow = decay[:_ARM_SIZE], inflow[:_ARM_SIZE, : self._columns]
        self._joint *= decay
        self._joint += inflow
        self._resting *= resting_decay
        self._resting += resting_inflow

    def _activate(self, arm: int) -> None:
        self._resting[self.active] = self._joint[:_ARM_SIZE, : self._columns]
        self.left_at[self.active] = float(_COMMON_LEVEL.dot(self._joint[:, 0]))
        self._bring_in(arm)

    def _bring_in(self, arm: int) -> None:
        self.active = arm
        self._joint[:_ARM_SIZE] = self._resting[arm]
        self._joint[_ARM_SIZE : _ARM_SIZE + len(_LINK_ROWS)] = 0.0

    def _read_factors(self, step: int) -> None:
        _FACTORS.dot(self._joint, self._factors)
        self._variance += self._noise
        if step < self.clock:
            # An overtaken reward counts as one of now, blurred by how far things move in between.
            moved = -2 * np.expm1((step - self.clock) * _RATES[1:])
            self._variance += moved.dot(self._variances[:-1])
