"""The best mixture of a few points under a few linear limits, by the simplex method."""

import numpy as np

from stream_agent.stats.arrays import Floats

_CRUMB = 1e-11
_MOST_PIVOTS = 200


def best_mixture(
    values: Floats, uses: Floats, bounds: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """The shares of the points that are worth the most, and the price of each limit.

    `uses` has a row for each limit and a column for each point. The shares `start` must keep the
    limits, so they stand in for the origin, and no first phase is needed.

    >>> best_mixture(np.array([1.0, 3.0]), np.array([[0.0, 4.0]]), np.ones(1), np.array([1.0, 0]))
    (array([0.75, 0.25]), array([0.5]))
    """
    limits, points = uses.shape
    used = uses @ start
    table = np.zeros((limits + 2, points + limits + 2))
    table[:limits, :points], table[limits, :points] = uses - used[:, None], 1
    table[:-1, points:-1] = np.eye(limits + 1)
    table[:-1, -1] = *np.maximum(0.0, bounds - used), 1
    table[-1, :points] = values @ start - values
    basis = np.arange(points, points + limits + 1)
    for _ in range(_MOST_PIVOTS):
        column = table[:, entering := table[-1, :-1].argmin()].copy()
        if column[-1] > -_CRUMB or not len(rows := np.flatnonzero(column[:-1] > _CRUMB)):
            break
        row = rows[(table[rows, -1] / column[rows]).argmin()]
        pivot = table[row] / column[row]
        table -= np.outer(column, pivot)
        table[row], basis[row] = pivot, entering
    solution = np.zeros(points + limits + 1)
    solution[basis] = np.maximum(0.0, table[:-1, -1])
    shares = solution[:points] + solution[-1] * start
    return shares / shares.sum(), np.maximum(0.0, table[-1, points:-2])
