"""The Kalman filter behind `tracker`.

    reward = the arm's long-run mean + its own deviations + common deviations + noise

There is one own and one common AR(1) deviation for each of TIME_SCALES. The active arm, which gave
the latest reward, is filtered jointly with the common deviations. When another takes its place it
rests, and forgets its covariance with them, so time and memory are linear in the number of arms.

A belief is a matrix: a row for each estimate or covariance, and a column for each candidate set of
variances. Column 0 is the one in use; the others show the fit which way to move. All that an update
or a forecast needs is linear in the belief, so each takes one matrix product, which is what keeps a
step to microseconds. Variances are relative, so nothing here depends on the scale of the rewards.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, product

import numpy as np
from msgspec import Struct

from stream_agent.policies.doubles import Array, pack, unpack

TIME_SCALES = np.array([4.0, 60.0, 900.0])
"""In steps. Sums of these three come close to a deviation of any time scale between them."""

CANDIDATES = 1 + 2 * len(TIME_SCALES)

# The parts of a reward. Row (i, j) holds the covariance of two, and row (i, _VALUE) an estimate.
_MEAN, _OWN, _COMMON, _VALUE = 0, (1, 2, 3), (4, 5, 6), 7
_ARM = (_MEAN, *_OWN)
_ARM_ROWS = [*combinations_with_replacement(_ARM, 2), *product(_ARM, [_VALUE])]
_LINK_ROWS = list(product(_ARM, _COMMON))
_COMMON_ROWS = [*combinations_with_replacement(_COMMON, 2), *product(_COMMON, [_VALUE])]
_ROWS = _ARM_ROWS + _LINK_ROWS + _COMMON_ROWS
_ARM_SIZE, _SIZE = len(_ARM_ROWS), len(_ROWS)
_MEAN_ESTIMATE, _MEAN_VARIANCE = _ROWS.index((_MEAN, _VALUE)), _ROWS.index((_MEAN, _MEAN))
_DEVIATION_VARIANCES = np.array([_ROWS.index((part, part)) for part in _OWN + _COMMON])
_JUMP_VARIANCE = _ROWS.index((_OWN[1], _OWN[1]))

_RATES = np.tile(1 / TIME_SCALES, 2)
_ROW_RATES = np.array([0.0, *_RATES, 0.0])[_ROWS].sum(axis=1, keepdims=True)
_DECAY = np.tile(np.exp(-_ROW_RATES), CANDIDATES)

_UNKNOWN = 1e6
"""The variance of a mean before its first reward."""

_MOST_ARMS_WITH_CANDIDATES = 64
"""Past this a resting arm keeps column 0 alone: a rougher fit, for a seventh of the memory."""

_WORTH = np.sqrt(0.4 * np.log1p(0.3 * TIME_SCALES))
"""The bonus for each own deviation, in standard deviations: what lasts is worth more to know."""


def _sum_of(parts: Sequence[int], weights: Array | float = 1.0) -> Array:
    vector = np.zeros(_VALUE + 1)
    vector[list(parts)] = weights
    return vector


def _covariance(left: Array, right: Array) -> Array:
    """The vector that reads the covariance of two sums of parts from a belief."""
    first, second = np.transpose(_ROWS)
    reader: Array = left[first] * right[second] + (first != second) * left[second] * right[first]
    return reader


def _estimate(parts: Array) -> Array:
    """The vector that reads the estimate of a sum of parts from a belief."""
    return _covariance(parts, _sum_of([_VALUE]))


# Kalman's update takes g[i] · g[j] / s from row (i, j). Here g[i] is part i's covariance with the
# reward, g[_VALUE] is the forecast less the reward, and s is the reward's variance.
_SIGNAL = _sum_of(_ARM + _COMMON)
_TERMS = np.array([_covariance(each, _SIGNAL) for each in (*np.eye(_VALUE + 1), _SIGNAL)])
_TERMS_BY_ROW = np.transpose([(i, j, len(_TERMS) - 1) for i, j in _ROWS]).copy()
_COMMON_LEVEL = _estimate(_sum_of(_COMMON))


@lru_cache(maxsize=256)
def _outlook_readers(lead: int) -> tuple[Array, Array]:
    """What reads the outlook `lead` steps ahead: from a resting arm, and from the joint belief."""
    lasting = np.exp(-lead / TIME_SCALES)
    mean, own, common = _sum_of([_MEAN]), _sum_of(_OWN, _WORTH * lasting), _sum_of(_COMMON)
    of_arm = [
        _estimate(mean + _sum_of(_OWN, lasting)),
        *(_covariance(*pair) for pair in combinations_with_replacement((mean, own), 2)),
    ]
    links = [_covariance(each, common) for each in (mean, own, common)]
    of_common = [_estimate(_sum_of(_COMMON, lasting)), _COMMON_LEVEL]
    return np.array(of_arm).T[:_ARM_SIZE].copy(), np.array(of_arm + links + of_common)


class FilterState(Struct, array_like=True):
    """All of a `Filter` but its variances, which the fit keeps."""

    clock: int
    active: int
    joint: bytes
    resting: bytes
    left_at: list[float]


class Filter:
    """Beliefs about numbered arms as of `clock`, the newest step whose reward has come.

    `variances` has a column for each candidate. Its rows are the own deviations, the common
    deviations and the noise.
    """

    def __init__(self, arms: int, variances: Array) -> None:
        self.clock = 0
        self.active = 0
        self.left_at = [0.0] * arms
        """The common level when each arm was last active."""
        self._columns = CANDIDATES if arms <= _MOST_ARMS_WITH_CANDIDATES else 1
        self._decay = self._for_all(_DECAY)
        self.tune(variances)

        prior = self._stationary.copy()
        prior[_MEAN_VARIANCE] = _UNKNOWN
        # One buffer, so that two operations move every belief a step on. The rest are its views.
        self._beliefs = self._for_all(prior)
        self._joint = self._beliefs[: prior.size].reshape(prior.shape)
        self._resting = self._beliefs[prior.size :].reshape(arms, _ARM_SIZE, self._columns)
        self._joint_in_use, self._resting_in_use = self._joint[:, 0], self._resting[:, :, 0]

        self._terms = np.empty((len(_TERMS), CANDIDATES))
        self._errors, self._spreads = self._terms[-2:]
        self._terms_by_row = np.empty((3, _SIZE, CANDIDATES))
        self._first, self._second, self._divisor = self._terms_by_row

    def tune(self, variances: Array) -> None:
        """Go on with these variances."""
        self._deviations, self._noises = variances[:-1], variances[-1]
        self._fleeting = -np.expm1(-2 * _RATES).dot(self._deviations)
        self.noise: float = self._noises.item(0)
        # Not 0: a value that decays to a subnormal number slows every product that it enters.
        self._stationary = np.full((_SIZE, CANDIDATES), 1e-100)
        self._stationary[_DEVIATION_VARIANCES] = self._deviations
        self._inflow = self._for_all(self._stationary * (1 - _DECAY))

    def expect(self, arm: int, step: int, weight: float = 1.0) -> tuple[float, float]:
        """Get ready for the reward of `arm` at `step`, and give its mean and variance.

        `weight` is the step's number of rewards over the usual number.
        """
        gap = step - self.clock
        if gap == 1:
            self._beliefs *= self._decay
            self._beliefs += self._inflow
            self.clock = step
        elif gap > 1:
            decay = _DECAY**gap
            self._beliefs *= self._for_all(decay)
            self._beliefs += self._for_all(self._stationary * (1 - decay))
            self.clock = step
        if arm != self.active:
            self._resting[self.active] = self._joint[:_ARM_SIZE, : self._columns]
            self.left_at[self.active] = float(_COMMON_LEVEL.dot(self._joint_in_use))
            self._activate(arm)
        _TERMS.dot(self._joint, self._terms)
        self._spreads += self._noises if weight == 1 else self._noises / weight
        if weight < 1:
            # What is peculiar to a quiet step must not pass for a trend of the busy ones.
            self._spreads += (1 / weight - 1) * self._fleeting
        if gap < 0:
            # An overtaken reward counts as one of now, blurred by how far things move in between.
            self._spreads -= 2 * np.expm1(gap * _RATES).dot(self._deviations)
        return self._errors.item(0), self._spreads.item(0)

    def shift_mean(self, offset: float) -> None:
        """Move the active arm's long-run mean. `expect` must follow."""
        self._joint[_MEAN_ESTIMATE] += offset

    def allow_jump(self, variance: float) -> None:
        """Allow that the active arm has just jumped, with this variance. `expect` must follow."""
        self._joint[_JUMP_VARIANCE] += min(variance, _UNKNOWN)

    def update(self, reward: float) -> Array:
        """Take the reward that `expect` was asked for, and give each candidate's error on it."""
        self._errors -= reward
        self._terms.take(_TERMS_BY_ROW, 0, self._terms_by_row, "clip")
        self._first *= self._second
        self._first /= self._divisor
        self._joint -= self._first
        errors: Array = self._errors
        return errors

    def outlook(self, step: int) -> tuple[list[list[float]], float, float]:
        """For `step`: a row for each arm, the common forecast, and the common level at `clock`.

        A row holds the arm's forecast less the common one, and then the covariances of its mean m
        and its own deviations d, weighted by their worth: (m, m), (m, d) and (d, d).
        """
        lead = step - self.clock
        if lead > 15:
            # Four leading bits are precise enough, and keep the cache small under uneven delays.
            lead &= -1 << (lead.bit_length() - 4)
        of_resting, of_joint = _outlook_readers(lead)
        rows: list[list[float]] = self._resting_in_use.dot(of_resting).tolist()
        forecast, mean, both, own, mean_link, own_link, common, common_forecast, common_level = (
            of_joint.dot(self._joint_in_use).tolist()
        )
        # Playing on cannot tell the arm from the common level, so that doubt is no reason to stay.
        rows[self.active] = [
            forecast,
            mean - mean_link * mean_link / common,
            both - mean_link * own_link / common,
            own - own_link * own_link / common,
        ]
        return rows, common_forecast, common_level

    def own_wander(self, steps: int) -> Array:
        """By candidate, the variance of an arm's own deviations averaged over so many steps."""
        lasting = 2 * TIME_SCALES / (2 * TIME_SCALES + steps)
        wander: Array = lasting.dot(self._deviations[: len(_OWN)])
        return wander

    def loosen_means(self, variance: Array) -> None:
        """Add to the variance of every arm's long-run mean, by candidate."""
        self._joint[_MEAN_VARIANCE] += variance
        self._resting[:, _MEAN_VARIANCE] += variance[: self._columns]

    def save(self) -> FilterState:
        """What `load` takes."""
        joint, resting = pack(self._joint), pack(self._resting)
        return FilterState(self.clock, self.active, joint, resting, self.left_at)

    def load(self, state: FilterState, moved: dict[int, int]) -> None:
        """Go on from `state`. `moved` gives the new number of each arm that stays."""
        self.clock = state.clock
        self._joint[:] = unpack(state.joint, _SIZE, CANDIDATES)
        resting = unpack(state.resting, len(state.left_at), _ARM_SIZE, -1)
        for old, new in moved.items():
            self._resting[new] = resting[old, :, : self._columns]
            self.left_at[new] = state.left_at[old]
        if state.active in moved:
            self.active = moved[state.active]
        else:
            self._activate(0)

    def _activate(self, arm: int) -> None:
        self.active = arm
        self._joint[:_ARM_SIZE] = self._resting[arm]
        self._joint[_ARM_SIZE : _ARM_SIZE + len(_LINK_ROWS)] = 0.0

    def _for_all(self, rows: Array) -> Array:
        """Values by row, laid out as the buffer is: for the joint belief, then for each arm."""
        for_arms = rows[None, :_ARM_SIZE, : self._columns].repeat(len(self.left_at), axis=0)
        return np.concatenate((rows, for_arms), axis=None)
