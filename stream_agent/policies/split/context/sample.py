"""Some recent contexts, which stand for all traffic. They hold no reward and no arm."""

import numpy as np
from msgspec import Struct

from stream_agent.policies.spaces import Context
from stream_agent.policies.split.context.batch import Batch

_GOLDEN = 0.6180339887498949


class Sample(Struct, array_like=True):
    contexts: list[Context] = []
    taken: int = 0

    def add(self, batch: Batch, size: int) -> None:
        """Replace the oldest contexts, at most half of them, by those of some of these trials."""
        contexts = batch.columns.contexts
        ends = np.cumsum(batch.counts * np.fromiter(map(bool, contexts), bool, len(contexts)))
        count = max(size // 2, size - len(self.contexts))
        if ends[-1] <= count:
            places = np.arange(ends[-1])
        else:
            # Multiples of the golden ratio spread evenly, and fall in step with no cycle.
            places = (np.arange(self.taken, self.taken + count) * _GOLDEN) % 1 * ends[-1]
            self.taken = (self.taken + count) % 2**30
        rows = np.searchsorted(ends, places, "right").tolist()
        self.contexts = [*self.contexts, *map(contexts.__getitem__, rows)][-size:]
