"""Some recent contexts, which stand for all traffic. They hold no reward and no arm."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Trials

_GOLDEN = 0.6180339887498949


class Sample(Struct, array_like=True):
    contexts: list[Context] = []
    taken: int = 0

    def add(self, trials: Sequence[Trials], size: int) -> None:
        """Replace the oldest contexts, at most half of them, by those of some of these trials."""
        trials = [each for each in trials if each.context and each.count]
        ends = np.cumsum([each.count for each in trials], dtype=np.float64)
        if not trials or ends[-1] + len(self.contexts) <= size or ends[-1] <= size // 2:
            new = [each for each in trials for _ in range(each.count)]
        else:
            # Multiples of the golden ratio spread evenly, and fall in step with no cycle.
            count = max(size // 2, size - len(self.contexts))
            places = (np.arange(self.taken, self.taken + count) * _GOLDEN) % 1 * ends[-1]
            new = [trials[at] for at in np.searchsorted(ends, places, "right").tolist()]
            self.taken = (self.taken + count) % 2**30
        self.contexts = [*self.contexts, *(each.context or {} for each in new)][-size:]
