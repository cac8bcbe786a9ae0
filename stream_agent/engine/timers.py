"""The next deadline of each of many experiments, at no cost for those that are not due."""

import heapq


class Timers:
    """A deadline may fire early, after it was moved or dropped, so the caller checks it again."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, tuple[str, str]]] = []
        self._due: dict[tuple[str, str], int] = {}

    def schedule(self, name: str, purpose: str, due: int | None) -> None:
        """Deadlines of one purpose must seldom move earlier: each such move leaves an entry."""
        key = name, purpose
        if due is not None and due < self._due.get(key, due + 1):
            self._due[key] = due
            heapq.heappush(self._heap, (due, key))

    def earliest(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def pop_due(self, time: int) -> str | None:
        """The experiment that has been due for longest, if any is."""
        while self._heap and self._heap[0][0] <= time:
            due, key = heapq.heappop(self._heap)
            if self._due.get(key) == due:
                del self._due[key]
                return key[0]
        return None
