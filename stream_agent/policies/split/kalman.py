"""The Kalman filter that follows each arm's level while it is in good order.

    an arm's mean reward in a step = its lasting mean + its own deviations + common deviations
                                     + a flicker that lasts one step + sampling noise

There is one own and one common AR(1) deviation for each of TIME_SCALES. All arms are filtered
jointly, so what the leader shows of the common level also moves the arms that were not played.
Past MOST_JOINT_ARMS that would cost too much, and each arm is filtered alone. The first axis of
every array counts these groups: one of all the arms, or one for each.

The estimates have several columns, which all pass through the same gains. Column 0 is the estimate
itself. The next ones hold how it would change with each fitted variance, and the last ones how it
would change with each arm's slope under load (the augmented filter of de Jong, 1991).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_agent.policies.doubles import Array, pack, unpack

TIME_SCALES = np.array([3.0, 20.0, 300.0])
"""In steps. Sums of these three come close to a deviation of any time scale between them."""

VARIANCES = 1 + 2 * len(TIME_SCALES)
"""How many are fitted: the flicker's, then the own deviations', then the common ones'."""

MOST_JOINT_ARMS = 24
UNSEEN = 1e12
"""The noise of an arm that has no reading."""

_PARTS = 1 + len(TIME_SCALES)
_SLOPES, _LOADS = slice(1, 1 + VARIANCES), slice(1 + VARIANCES, None)
_COMMON_PRIOR, _OWN_PRIOR = 0.1, 0.03
"""The variances of the lasting means before any reward: of all together, and of each."""

_JUMP = np.array([0.0, 0.35, 0.65, 0.06])
"""How a jump is shared among an arm's parts. Most jumps pass, and a few last."""

_LASTING = np.array([1.0, 0.0, 0.0, 0.0])

_WORTH = np.array([0.18, 0.3, 0.7])
"""The weight of each own deviation in an arm's doubt: what lasts is worth more to know."""

_TAIL = 15.0
"""The degrees of freedom of the errors in the fit, so that one wild error cannot throw it."""


class Clues(NamedTuple):
    """What a step's errors say of the model: slopes of the log likelihood, and their curvature."""

    variance_slopes: Array
    variance_curvature: Array
    load_slopes: list[float]
    load_curvatures: list[float]


class FilterState(Struct, array_like=True):
    """A `Filter`, stored. Of each covariance matrix it holds the upper half."""

    estimates: bytes
    covariances: bytes


class _Layout:
    """Where each part of each arm is, for a number of arms."""

    def __init__(self, arms: int) -> None:
        joint = arms <= MOST_JOINT_ARMS
        self.groups, self.members = (1, arms) if joint else (arms, 1)
        self.own = _PARTS * self.members
        kinds = [-1, 1, 2, 3] * self.members + [4, 5, 6] * joint
        self.size = len(kinds)
        self.kinds = (np.array(kinds)[:, None] == np.arange(VARIANCES)).astype(np.float64)
        """For each part, a 1 under the variance that drives it."""
        self.rates = self.kinds.dot([0.0, *(1 / TIME_SCALES), *(1 / TIME_SCALES)])
        self.levels = self.reader(np.ones(_PARTS), common=1.0)
        self.negated = -self.levels
        self.identity = np.eye(self.members)
        self.upper = np.triu_indices(self.size)
        # Flat places in arrays with a row for each arm, which are quicker than slices.
        rows, member = np.arange(arms), np.arange(arms) % self.members
        starts = rows * (1 + VARIANCES + self.members)
        self.data = np.concatenate((starts, starts + _LOADS.start + member))
        self.diagonal = rows * self.members + member

    def reader(self, own: Array, common: float) -> Array:
        """The matrix that sums each member's parts with these weights."""
        rows = np.full((self.members, self.size), common)
        rows[:, : self.own] = np.kron(np.eye(self.members), own)
        return rows

    def place(self, arm: int) -> tuple[int, int, slice]:
        """An arm's group, its number in the group, and its own parts."""
        group, member = divmod(arm, self.members)
        return group, member, slice(_PARTS * member, _PARTS * (member + 1))


_layout = lru_cache(maxsize=64)(_Layout)


@lru_cache(maxsize=256)
def _decays(layout: _Layout, elapsed: float) -> tuple[Array, Array, Array]:
    """What is left of the estimates and the covariances, and the share of each variance added."""
    left = np.exp(-elapsed * layout.rates)
    return left[:, None], np.outer(left, left), (1 - left * left)[:, None] * layout.kinds


@lru_cache(maxsize=256)
def _readers(layout: _Layout, lag: int, doublings: int) -> Array:
    """Rows for each member's level, for its parts by their worth, and for its fading over `lag`."""
    # As in UCB, doubt about the lasting mean counts for more as the run grows longer.
    worth = np.array([math.sqrt(0.12 + 0.02 * doublings), *_WORTH])
    fading = np.array([0.0, *np.expm1(-lag / TIME_SCALES)])
    return np.vstack([layout.levels, layout.reader(worth, 0.0), layout.reader(fading, 0.0)])


class Filter:
    """Beliefs about numbered arms. After any change, `look` brings the public lists up to date."""

    def __init__(self, arms: int) -> None:
        self._layout = layout = _layout(arms)
        self._estimates = np.zeros((layout.groups, layout.size, 1 + VARIANCES + layout.members))
        self._covariances = np.zeros((layout.groups, layout.size, layout.size))
        means = slice(0, layout.own, _PARTS)
        self._estimates[:, means, 0] = 0.5
        self._covariances[:, means, means] = _COMMON_PRIOR + _OWN_PRIOR * layout.identity
        self.look(0, 0)

    def look(self, lag: int, steps: int) -> None:
        """Read the beliefs. News comes `lag` steps late, and `steps` have had any."""
        members = self._layout.members
        readers = _readers(self._layout, lag, steps.bit_length())
        sums = self._estimates[:, :, 0].dot(readers.T)
        self._links = self._covariances @ readers[: 2 * members].T
        self._spreads = readers[: 2 * members] @ self._links
        variances = self._spreads.diagonal(0, 1, 2)
        self.levels: list[float] = sums[:, :members].ravel().tolist()
        """What each arm's next reading is expected to be."""
        self.fadings: list[float] = sums[:, 2 * members :].ravel().tolist()
        """How far each level will have moved by the time that today's weights are played."""
        self.variances: list[float] = np.abs(variances[:, :members]).ravel().tolist()
        self._doubts = variances[:, members:]

    def doubts(self, leader: int) -> list[float]:
        """The variance of each arm's difference from the leader, with its parts by their worth."""
        group, member, _ = self._layout.place(leader)
        members = self._layout.members
        doubts = self._doubts + self._doubts[group, member]
        doubts[group] -= 2 * self._spreads[group, members + member, members:]
        found: list[float] = doubts.ravel().tolist()
        return found

    def pass_time(self, elapsed: float, variances: Array, jumps: float) -> None:
        """Move on. `jumps` is the variance that unseen jumps add to each arm in a step."""
        layout = self._layout
        left, both_left, renewed = _decays(layout, elapsed)
        added = renewed.dot(variances)
        added[_PARTS - 1 : layout.own : _PARTS] += jumps * min(elapsed, TIME_SCALES.item(-1) / 2)
        self._estimates *= left
        # Rounding would let the halves drift apart, and only one of them is stored.
        covariances = self._covariances + self._covariances.swapaxes(1, 2)
        covariances *= 0.5 * both_left
        covariances.reshape(layout.groups, -1)[:, :: layout.size + 1] += added
        self._covariances = covariances

    def update(
        self,
        means: list[float],
        noises: list[float],
        shares: list[float],
        flicker: float,
        wants_clues: bool,
    ) -> Clues | None:
        """Take each arm's reading, with the variance of its noise and its share of the traffic."""
        layout, estimates = self._layout, self._estimates
        levels, members = layout.levels, layout.members
        errors, spreads = layout.negated @ estimates, self._spreads[:, :members, :members].copy()
        errors.ravel()[layout.data] += means + shares
        spreads.ravel()[layout.diagonal] += [noise + flicker for noise in noises]
        precisions = np.linalg.inv(spreads)
        links = self._links[:, :, :members]
        gains, scaled = links @ precisions, precisions @ errors
        moves, surprise = links @ scaled, scaled[:, :, :1]

        # A larger variance is taken to enlarge its own parts' share of each move. The true
        # derivative would need a covariance matrix for each variance, and has the same roots.
        nudges = layout.kinds * moves[:, :, :1]
        felt = levels @ nudges
        felt[:, :, :1] = flicker * surprise
        moves[:, :, _SLOPES] += nudges - gains @ felt
        estimates += moves
        self._covariances -= gains @ links.swapaxes(1, 2)
        if not wants_clues:
            return None

        own_precision = precisions.diagonal(axis1=1, axis2=2)[:, :, None]
        explained = (levels * gains.swapaxes(1, 2)) @ layout.kinds
        explained[:, :, :1] = flicker * own_precision
        explained = explained.reshape(-1, VARIANCES)
        tamed = surprise * ((_TAIL + 1) / (_TAIL + surprise * surprise / own_precision))
        tamed = tamed.swapaxes(1, 2)
        slopes = (tamed @ (0.5 * felt - errors[:, :, _SLOPES]))[:, 0].sum(axis=0)
        curvatures = errors.swapaxes(1, 2) @ scaled
        return Clues(
            slopes - 0.5 * explained.sum(axis=0),
            curvatures[:, _SLOPES, _SLOPES].sum(axis=0) + 0.5 * explained.T.dot(explained),
            (tamed @ errors[:, :, _LOADS]).ravel().tolist(),
            curvatures.diagonal(axis1=1, axis2=2)[:, _LOADS].ravel().tolist(),
        )

    def jump(
        self, arm: int, level: float, noise: float, share: float, lasts: bool = False
    ) -> float:
        """Take it that the arm has jumped to about this level. Returns the jump's square."""
        group, member, parts = self._layout.place(arm)
        reader = self._layout.levels[member]
        squared = float(level - reader.dot(self._estimates[group, :, 0])) ** 2
        self._covariances[group, parts, parts] += np.diag(squared * (_LASTING if lasts else _JUMP))
        self._take(arm, reader, level, noise, share)
        return squared

    def anchor(self, arm: int, mean: float, noise: float) -> None:
        """Take a reading of the arm's lasting mean alone, which says nothing of its deviations."""
        reader = np.zeros(self._layout.size)
        reader[self._layout.place(arm)[2].start] = 1.0
        self._take(arm, reader, mean, noise, 0.0)

    def move(self, arm: int, change: float) -> None:
        """Make it as if every past reading of the arm had been this much higher."""
        group, _, parts = self._layout.place(arm)
        self._estimates[group, parts.start, 0] += change

    def tilt(self, changes: Sequence[float]) -> None:
        """Make it as if every past reading had been raised by its share times its arm's change."""
        by_group = np.reshape(changes, (self._layout.groups, -1, 1))
        self._estimates[:, :, :1] += self._estimates[:, :, _LOADS] @ by_group

    def save(self) -> FilterState:
        """What `load` takes."""
        rows, columns = self._layout.upper
        return FilterState(pack(self._estimates), pack(self._covariances[:, rows, columns]))

    def load(self, state: FilterState, before: Sequence[str], now: Sequence[str]) -> None:
        """Go on from `state`, whose arms were `before`."""
        old = _layout(len(before))
        estimates = unpack(state.estimates, old.groups, old.size, -1)
        covariances = np.empty((old.groups, old.size, old.size))
        rows, columns = old.upper
        half = unpack(state.covariances, old.groups, -1)
        covariances[:, rows, columns] = covariances[:, columns, rows] = half
        if list(before) == list(now):
            self._estimates, self._covariances = estimates, covariances
            return
        numbers = {name: number for number, name in enumerate(before)}
        moved = {new: numbers[name] for new, name in enumerate(now) if name in numbers}
        if moved:
            self._adopt(old, estimates[:, :, 0], covariances, moved)

    def _adopt(
        self, old: _Layout, estimates: Array, covariances: Array, moved: dict[int, int]
    ) -> None:
        """Take over the arms that stay. A new arm starts at their average, with a wide doubt."""
        layout = self._layout
        means = slice(0, layout.own, _PARTS)
        self._estimates[:, means, 0] = estimates[:, : old.own : _PARTS].mean()
        self._covariances[:, means, means] = _OWN_PRIOR * layout.identity
        if old.size > old.own and layout.size > layout.own:
            own = np.arange(_PARTS)
            sources = [
                *(_PARTS * arm + own for arm in moved.values()),
                np.arange(old.own, old.size),
            ]
            targets = [*(_PARTS * arm + own for arm in moved), np.arange(layout.own, layout.size)]
            source, target = np.concatenate(sources), np.concatenate(targets)
            self._estimates[0, target, 0] = estimates[0, source]
            self._covariances[0, target[:, None], target] = covariances[0, source[:, None], source]
            return
        for new, arm in moved.items():
            (group, _, parts), (was, _, were) = layout.place(new), old.place(arm)
            self._estimates[group, parts, 0] = estimates[was, were]
            self._estimates[group, parts.stop - 1, 0] += estimates[was, old.own :].sum()
            self._covariances[group, parts, parts] = covariances[was, were, were]

    def _take(self, arm: int, reader: Array, value: float, noise: float, share: float) -> None:
        group, member, _ = self._layout.place(arm)
        estimates, covariances = self._estimates[group], self._covariances[group]
        errors = -reader.dot(estimates)
        errors[0] += value
        errors[_LOADS][member] += share
        links = covariances.dot(reader)
        variance = abs(reader.dot(links))
        gains = links / (variance + least_noise(noise, variance))
        estimates += np.outer(gains, errors)
        covariances -= np.outer(gains, links)


def least_noise(noise: float, variance: float) -> float:
    """The noise, raised so far that an update of a belief with this variance keeps some digits."""
    return max(noise, 1e-6 * variance, 1e-15)
